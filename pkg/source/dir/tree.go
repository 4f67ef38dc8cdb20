package dir

import (
	"crypto/sha256"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

const (
	// writerPoll is how often a file that is being written is tried again.
	writerPoll = 10 * time.Millisecond
	// timestampSlack is the coarsest clock of a file system. Within it a file can change and keep its timestamp.
	timestampSlack = 2 * time.Second
)

// file is what is known of one configuration file.
type file struct {
	object.File
	// info describes the version last read, and is nil if that cannot be told from the next.
	info           fs.FileInfo
	writtenInPlace time.Time
	latest         contents
	// inForce is the definitions that readers see. It lags behind latest while that is refused or held.
	inForce map[model.Ref]*definition
	// missingSince says when each object in force was first seen to be gone from the file.
	missingSince map[model.Ref]time.Time
	// duplicates are the errors about objects that another file has.
	duplicates []model.Problem
}

func (f *file) valid() bool { return !model.HasError(f.latest.problems) }

// tree mirrors the configuration folder, and decides which definitions are in force.
// It belongs to [Open], and then to the goroutine of [Source.Run].
type tree struct {
	Options
	define func(map[model.Ref]*definition) error
	grace  time.Duration

	files  map[string]*file
	owners map[model.Ref]*file
	// due holds the files that must be read again, and when.
	due map[*file]time.Time
	// contested holds the files that are refused only because another has one of their objects.
	contested map[*file]bool
	// unlisted holds the paths that the last scan could not read.
	unlisted []string
	reported map[string][]model.Problem
	running  bool
}

func newTree(options Options, define func(map[model.Ref]*definition) error) *tree {
	options.ConfigDir = filepath.Clean(options.ConfigDir)
	return &tree{
		Options: options, define: define, grace: removalGrace,
		files: make(map[string]*file), owners: make(map[model.Ref]*file), due: make(map[*file]time.Time),
		contested: make(map[*file]bool), reported: make(map[string][]model.Problem),
	}
}

// load reads the folder for the first time, and returns the errors in it.
func (t *tree) load() []model.Problem {
	t.update(t.scan(object.Files(t.ConfigDir)))
	t.running = true
	var errs []model.Problem
	for _, path := range slices.Sorted(maps.Keys(t.reported)) {
		for _, problem := range t.reported[path] {
			if problem.Severity == model.Error {
				errs = append(errs, problem)
			}
		}
	}
	return errs
}

func (t *tree) file(found object.File) *file {
	f := t.files[found.Path]
	if f == nil {
		f = &file{inForce: make(map[model.Ref]*definition)}
		t.files[found.Path] = f
	}
	f.File = found
	return f
}

// scan takes a listing of the folder, and returns the files that may have changed.
func (t *tree) scan(listing []object.File, err error) []*file {
	t.noteUnlisted(err)
	var changed []*file
	listed := make(map[*file]bool, len(listing))
	for _, found := range listing {
		f := t.file(found)
		listed[f] = true
		if info, err := os.Stat(f.Target); err != nil || f.info == nil || !sameVersion(info, f.info) {
			changed = append(changed, f)
		}
	}
	for _, f := range t.files {
		if !listed[f] && !t.beyondReach(f) {
			f.Target = ""
			changed = append(changed, f)
		}
	}
	return changed
}

func (t *tree) noteUnlisted(err error) {
	errs := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		errs = joined.Unwrap()
	}
	before := t.unlisted
	t.unlisted = nil
	for _, err := range errs {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			t.unlisted = append(t.unlisted, pathErr.Path)
			t.report(pathErr.Path, unreadable(pathErr.Path, err).problems)
		}
	}
	for _, path := range before {
		if !slices.Contains(t.unlisted, path) {
			t.report(path, nil)
		}
	}
}

// beyondReach reports whether the file lies in a folder that cannot be read. That is no proof that it is gone.
func (t *tree) beyondReach(f *file) bool {
	return slices.ContainsFunc(t.unlisted, func(path string) bool {
		return path == t.ConfigDir || path == f.Path || strings.HasPrefix(f.Path, path+string(filepath.Separator))
	})
}

// update reads files that changed together, and puts them in force together.
func (t *tree) update(changed []*file) {
	var batch []*file
	for _, f := range changed {
		waiting := t.waiting(f)
		delete(t.due, f)
		if t.beyondReach(f) {
			f.info, f.missingSince = nil, nil
			f.latest = contents{definitions: maps.Clone(f.inForce)}
			delete(t.contested, f)
		} else if fresh, finished := t.read(f); !finished {
			t.due[f] = time.Now().Add(writerPoll)
		} else if fresh || waiting || f.Target == "" {
			batch = append(batch, f)
		}
	}
	if until := t.holdUntil(batch); time.Now().Before(until) {
		for _, f := range batch {
			t.due[f] = until
		}
		return
	}
	t.commit(batch)
}

// read brings f.latest up to date, unless the file is still being written, and reports whether it differs.
func (t *tree) read(f *file) (fresh, finished bool) {
	s, err := readSnapshot(f.Target)
	f.info = nil
	switch {
	case errors.Is(err, fs.ErrNotExist):
		f.Target, f.latest = "", contents{}
		return true, true
	case err != nil:
		f.latest = unreadable(f.Path, err)
		return true, true
	case t.running && s.unfinished(f.writtenInPlace):
		return false, false
	}
	if time.Since(s.info.ModTime()).Abs() > timestampSlack {
		f.info = s.info
	}
	digest := sha256.Sum256(s.data)
	if digest == f.latest.digest {
		return false, true
	}
	f.latest = parse(f.Path, s.data, t.Check, f.inForce)
	f.latest.digest = digest
	return true, true
}

func (t *tree) waiting(f *file) bool {
	_, ok := t.due[f]
	return ok
}

func (t *tree) report(path string, problems []model.Problem) {
	if slices.Equal(problems, t.reported[path]) {
		return
	}
	if len(problems) == 0 {
		delete(t.reported, path)
	} else {
		t.reported[path] = problems
	}
	if t.running && model.HasError(problems) {
		t.Log.Warn("refused a file; its last good contents stay in force", "path", path)
	}
	t.Report(path, problems)
}
