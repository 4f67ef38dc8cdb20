package dir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"syscall"
	"time"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

// definition is an object as a file gives it, with the findings of Check among its problems. It is never modified.
type definition = object.Document

func sameDefinition(a, b *definition) bool { return a != nil && b != nil && a.Digest == b.Digest }

// contents is the outcome of one reading of a file. The zero value stands for a file that is gone.
type contents struct {
	digest      [sha256.Size]byte
	definitions map[model.Ref]*definition
	// problems are the errors, and the warnings about kinds that are not read.
	problems []model.Problem
}

func unreadable(path string, err error) contents {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return contents{problems: []model.Problem{{Severity: model.Error, File: path, Message: "cannot be read: " + err.Error()}}}
}

func parse(path string, data []byte, check source.Check, previous map[model.Ref]*definition) contents {
	docs, problems := object.Reparse(path, data, slices.Collect(maps.Values(previous)))
	c := contents{definitions: make(map[model.Ref]*definition, len(docs)), problems: problems}
	for _, doc := range docs {
		var findings []model.Problem
		if old := previous[doc.Ref]; sameDefinition(old, &doc) {
			// Readers still hold the old object, so a new one would double the memory.
			doc.Object, findings = old.Object, old.Problems
		} else if doc.Object != nil {
			findings = check(doc.Object, doc.Problems)
		}
		for _, problem := range findings {
			problem.Object = doc.Ref
			doc.Problems = append(doc.Problems, doc.Locate(problem))
		}
		for _, problem := range doc.Problems {
			if problem.Severity == model.Error {
				c.problems = append(c.problems, problem)
			}
		}
		if warning, ok := doc.Unsupported(); ok {
			c.problems = append(c.problems, warning)
		}
		if first := c.definitions[doc.Ref]; first != nil {
			c.problems = append(c.problems, duplicate(&doc, first))
		} else if doc.Kind != nil && doc.Ref.Name != "" {
			c.definitions[doc.Ref] = &doc
		}
	}
	return c
}

func duplicate(second, first *definition) model.Problem {
	return model.Problem{
		Severity: model.Error, Object: second.Ref, File: second.File, Line: second.Line,
		Message: fmt.Sprintf("already defined at %s:%d", first.File, first.Line),
	}
}

// snapshot is a file's bytes at one moment.
type snapshot struct {
	data []byte
	info fs.FileInfo
	// torn is set if the file changed while it was read.
	torn    bool
	writers writers
}

// writers says whether any process has a file open for writing.
type writers int

const (
	writersUnknown writers = iota
	writersNone
	writersSome
)

func readSnapshot(path string) (snapshot, error) {
	// Without O_NONBLOCK, opening a named pipe would wait for ever.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return snapshot{}, err
	}
	defer file.Close()
	var s snapshot
	if s.info, err = file.Stat(); err != nil {
		return s, err
	}
	if !s.info.Mode().IsRegular() {
		return s, fs.ErrNotExist
	}
	s.writers = probeWriters(file)
	if s.data, err = object.ReadAll(file); err != nil {
		return s, err
	}
	after, err := file.Stat()
	s.torn = err == nil && (!sameVersion(s.info, after) || int64(len(s.data)) != after.Size())
	return s, err
}

func sameVersion(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

const (
	// writerPatience bounds the wait for a writer that keeps the file open and writes nothing.
	writerPatience = 10 * time.Second
	// writeSettle is how long a file written in place must rest where its writers cannot be seen.
	writeSettle = 100 * time.Millisecond
)

// unfinished reports whether more of the file may be on its way.
func (s *snapshot) unfinished(writtenInPlace time.Time) bool {
	switch {
	case s.torn:
		return true
	case s.writers == writersSome:
		return time.Since(s.info.ModTime()).Abs() < writerPatience
	default:
		return s.writers == writersUnknown && time.Since(writtenInPlace) < writeSettle
	}
}
