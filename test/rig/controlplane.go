package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"testing"
)

// ControlPlanePath builds cmd/controlplane, once, and returns the binary's path. It has the race detector if this
// program has.
func ControlPlanePath() (string, error) { return buildControlPlane() }

var buildControlPlane = sync.OnceValues(func() (string, error) {
	root, err := ModuleDir("fairlead")
	if err != nil {
		return "", err
	}
	dir, race := filepath.Join(root, "bin", "test"), "-race=false"
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		dir, race = filepath.Join(root, "bin", "test-race"), "-race"
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return "", err
	}
	// Test packages take turns at one path, so the first links the binary and the others find it up to date.
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "controlplane")
	build := exec.Command("go", "build", race, "-buildvcs=false", "-o", path, "./cmd/controlplane")
	build.Dir = root
	_, err = output(build)
	return path, err
})

// ControlPlaneCommand returns the command `controlplane args...`, not yet started.
func ControlPlaneCommand(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	path, err := ControlPlanePath()
	Check(t, err)
	return exec.Command(path, args...)
}

// RunControlPlane starts `controlplane args...` for a test. To wait until it serves, pass [Get] of its /ready to
// [Process.Await].
func RunControlPlane(t testing.TB, args ...string) *Process {
	t.Helper()
	return RunProcess(t, ControlPlaneCommand(t, args...))
}
