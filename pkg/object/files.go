package object

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// File is a configuration file.
type File struct {
	// Path is the name that the user knows it by.
	Path string
	// Target is where its contents lie: an absolute path with no symbolic link in it.
	Target string
}

// IsConfigName reports whether a file of this name is read when it is found in a folder.
func IsConfigName(name string) bool {
	extension := strings.ToLower(filepath.Ext(name))
	return !hidden(name) && (extension == ".yaml" || extension == ".yml" || extension == ".json")
}

func hidden(name string) bool { return strings.HasPrefix(name, ".") || strings.HasPrefix(name, "#") }

// Files lists the configuration files under a folder, in order of name; a path that is no folder is
// its own list. It passes over hidden names and dangling links, and follows other links, into each
// folder once. It lists what it can, and joins an [fs.PathError] for each path that it cannot read.
func Files(path string) ([]File, error) { return WalkFiles(path, func(File) {}) }

// WalkFiles is [Files], and calls enter before it reads each folder.
func WalkFiles(path string, enter func(folder File)) ([]File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	target, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []File{{path, target}}, nil
	}
	w := walker{enter: enter, entered: make(map[string]bool)}
	w.link(File{filepath.Clean(path), target})
	return w.files, errors.Join(w.errs...)
}

type walker struct {
	enter   func(File)
	entered map[string]bool
	files   []File
	errs    []error
}

func (w *walker) fail(path string, err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if !errors.Is(err, fs.ErrNotExist) {
		w.errs = append(w.errs, &fs.PathError{Op: "read", Path: path, Err: err})
	}
}

func (w *walker) visit(file File, mode fs.FileMode) {
	switch {
	case mode&fs.ModeSymlink != 0:
		w.link(file)
	case mode.IsDir():
		w.folder(file)
	case mode.IsRegular() && IsConfigName(filepath.Base(file.Path)):
		w.files = append(w.files, file)
	}
}

func (w *walker) link(file File) {
	target, err := filepath.EvalSymlinks(file.Target)
	var info fs.FileInfo
	if err == nil {
		info, err = os.Stat(target)
	}
	if err == nil {
		w.visit(File{file.Path, target}, info.Mode())
	} else if errors.Is(err, fs.ErrPermission) {
		w.fail(file.Path, err)
	}
}

func (w *walker) folder(folder File) {
	if w.entered[folder.Target] {
		return
	}
	w.entered[folder.Target] = true
	w.enter(folder)

	type entry struct {
		folder string
		mode   fs.FileMode
	}
	entries := make(map[string]entry)
	read := func(target string) {
		found, err := os.ReadDir(target)
		if err != nil {
			w.fail(folder.Path, err)
		}
		for _, e := range found {
			entries[e.Name()] = entry{target, e.Type()}
		}
	}
	read(folder.Target)
	// The kubelet swaps a volume's "..data" link, and only then adds links for new keys.
	// Reading through that one link sees a single version of the volume, whole.
	if data, err := filepath.EvalSymlinks(filepath.Join(folder.Target, "..data")); err == nil {
		read(data)
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if e := entries[name]; !hidden(name) {
			w.visit(File{filepath.Join(folder.Path, name), filepath.Join(e.folder, name)}, e.mode)
		}
	}
}

// ReadAll reads a file or stream for [Parse], and stops with an error at [MaxFileSize].
func ReadAll(r io.Reader) ([]byte, error) {
	var data bytes.Buffer
	if file, ok := r.(fs.File); ok {
		if info, err := file.Stat(); err == nil {
			if info.Size() > MaxFileSize {
				return nil, errFileTooLarge
			}
			data.Grow(int(info.Size()) + bytes.MinRead)
		}
	}
	if _, err := data.ReadFrom(io.LimitReader(r, MaxFileSize+1)); err != nil {
		return nil, err
	}
	if data.Len() > MaxFileSize {
		return nil, errFileTooLarge
	}
	return data.Bytes(), nil
}
