package object_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fairlead/pkg/object"
	"fairlead/test/rig"
)

func TestFilesListsConfigurationOnly(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"b.YML", "a/c.json", "a/c.json~", ".git/x.yaml", "#b.yaml", "README.md"} {
		rig.Check(t, os.MkdirAll(filepath.Dir(name), 0o700))
		rig.Check(t, os.WriteFile(name, nil, 0o600))
	}
	rig.Check(t, os.Symlink("..", "a/loop"))
	for path, want := range map[string][]string{".": {"a/c.json", "b.YML"}, "README.md": {"README.md"}} {
		files, err := object.Files(path)
		rig.Check(t, err)
		if !slices.EqualFunc(files, want, func(file object.File, path string) bool { return file.Path == path }) {
			t.Errorf("%s: got %v, want %v", path, files, want)
		}
	}
	if _, err := object.Files("absent"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestReadAllRefusesALargeFile(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "large.yaml"))
	rig.Check(t, err)
	defer file.Close()
	rig.Check(t, file.Truncate(object.MaxFileSize+1))
	if _, err := object.ReadAll(file); !strings.Contains(fmt.Sprint(err), "limit of 64 MiB") {
		t.Errorf("got %v", err)
	}
}
