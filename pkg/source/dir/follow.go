package dir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"

	"fairlead/pkg/object"
)

const (
	// scanInterval bounds the delay of a change that raises no event, as on a network file system.
	scanInterval = 10 * time.Second
	eventBuffer  = 1024
)

// follower turns the file system's events into updates of the tree.
type follower struct {
	tree    *tree
	watcher *fsnotify.Watcher
	// folders maps the real path of each folder in the tree to the user's name for it.
	folders map[string]string
	// landmarks are the real paths whose change calls for a scan: folders, links to them, and the targets of links.
	landmarks map[string]bool

	changed  map[*file]bool
	mustScan bool
}

func follow(ctx context.Context, t *tree) error {
	f := &follower{tree: t, changed: make(map[*file]bool)}
	if err := f.scan(); err != nil {
		return err
	}
	defer func() { f.watcher.Close() }()
	scans := time.NewTicker(scanInterval)
	defer scans.Stop()
	for {
		var wake <-chan time.Time
		if len(t.due) > 0 {
			wake = time.After(time.Until(slices.MinFunc(slices.Collect(maps.Values(t.due)), time.Time.Compare)))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-wake:
			f.noteDue()
		case <-scans.C:
			f.mustScan = true
		case err := <-f.watcher.Errors:
			t.Log.Warn("file events were lost; reading the folder again", "error", err)
			f.mustScan = true
		case event := <-f.watcher.Events:
			f.note(event)
		}
		for range len(f.watcher.Events) {
			f.note(<-f.watcher.Events)
		}
		if f.mustScan {
			if err := f.scan(); err != nil {
				t.Log.Error("cannot follow the config folder", "error", err)
			}
		}
		f.flush()
	}
}

// noteDue takes up the files whose wait is over.
func (f *follower) noteDue() {
	now := time.Now()
	for file, due := range f.tree.due {
		if due.After(now) {
			continue
		}
		f.changed[file] = true
		if file.Target == "" {
			// The file may be back before its event is.
			_, err := os.Stat(file.Path)
			f.mustScan = f.mustScan || err == nil
		}
	}
}

func (f *follower) note(event fsnotify.Event) {
	path := filepath.Clean(event.Name)
	folder, inTree := f.folders[filepath.Dir(path)]
	if f.landmarks[path] {
		f.mustScan = true
	}
	if !inTree {
		return
	}
	name := filepath.Base(path)
	found := object.File{Path: filepath.Join(folder, name), Target: path}
	known := f.tree.files[found.Path]
	info, err := os.Lstat(path)
	switch {
	case err == nil && (info.IsDir() || info.Mode()&fs.ModeSymlink != 0), known != nil && known.Target != "" && known.Target != path:
		f.mustScan = true
	case object.IsConfigName(name):
		file := f.tree.file(found)
		if event.Has(fsnotify.Write) {
			file.writtenInPlace = time.Now()
		}
		f.changed[file] = true
	}
}

func (f *follower) flush() {
	f.tree.update(slices.Collect(maps.Keys(f.changed)))
	clear(f.changed)
}

// scan lists the whole folder under a new watcher. Watches follow inodes, so an old watcher cannot be trusted
// once folders have been renamed or replaced. Each folder is watched before it is read, and no change is missed.
func (f *follower) scan() error {
	f.mustScan = false
	watcher, err := fsnotify.NewBufferedWatcher(eventBuffer)
	if err != nil {
		return fmt.Errorf("watch %s: %w", f.tree.ConfigDir, err)
	}
	watched := make(map[string]bool)
	watch := func(folder string) {
		if watched[folder] {
			return
		}
		watched[folder] = true
		if err := watcher.Add(folder); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			f.tree.Log.Warn("cannot watch a folder, so its changes will be late", "path", folder, "error", err)
		}
	}
	f.folders, f.landmarks = make(map[string]string), make(map[string]bool)
	mark := func(path string) {
		f.landmarks[path] = true
		watch(filepath.Dir(path))
	}
	if root, err := filepath.Abs(f.tree.ConfigDir); err == nil {
		if parent, err := filepath.EvalSymlinks(filepath.Dir(root)); err == nil {
			mark(filepath.Join(parent, filepath.Base(root)))
		}
	}
	targets := make(map[string]string)
	listing, err := object.WalkFiles(f.tree.ConfigDir, func(folder object.File) {
		f.folders[folder.Target], targets[folder.Path] = folder.Path, folder.Target
		f.landmarks[folder.Target] = true
		f.landmarks[filepath.Join(targets[filepath.Dir(folder.Path)], filepath.Base(folder.Path))] = true
		watch(folder.Target)
	})
	for _, found := range listing {
		if filepath.Join(f.folders[filepath.Dir(found.Target)], filepath.Base(found.Target)) != found.Path {
			mark(found.Target)
		}
	}
	for _, file := range f.tree.scan(listing, err) {
		f.changed[file] = true
	}
	f.flush()

	// Closing takes the kernel some milliseconds, so it comes after the update.
	if f.watcher != nil {
		f.watcher.Close()
	}
	f.watcher = watcher
	return nil
}
