package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"testing"
)

const isolatedVariable = "FAIRLEAD_RIG_ISOLATED"

// Main is the body of a TestMain that runs the package's tests under [Isolate].
func Main(m *testing.M) {
	os.Exit(Isolate(m.Run))
}

// Isolated reports whether this process runs under [Isolate].
func Isolated() bool {
	return os.Getenv(isolatedVariable) != ""
}

// Isolate starts this program again as root of new user, network, mount and PID namespaces, calls run there, and
// returns its exit code. Every port is free inside and there is no route out. The program is the namespace's first
// process, so however it ends, the kernel ends all that it started. Its temporary files are removed as well.
func Isolate(run func() int) int {
	code, err := isolate(run)
	if err != nil {
		fmt.Fprintln(os.Stderr, "rig: cannot set up namespaces (see docs/testing.md):", err)
		return 1
	}
	return code
}

func isolate(run func() int) (int, error) {
	if !Isolated() {
		return restartIsolated()
	}
	// A process that was started from inside, such as a fuzzing worker, finds everything in place.
	if os.Getpid() == 1 {
		if err := syscall.Mount("proc", "/proc", "proc", syscall.MS_NOSUID|syscall.MS_NODEV|syscall.MS_NOEXEC, ""); err != nil {
			return 0, fmt.Errorf("mount /proc: %w", err)
		}
		if err := setUpNetwork(); err != nil {
			return 0, err
		}
	}
	return run(), nil
}

func restartIsolated() (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	temp, err := os.MkdirTemp("", "rig")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(temp)

	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), isolatedVariable+"=1", "TMPDIR="+temp,
		"PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin", // ip and iptables
		"NO_PROXY=*", "no_proxy=*") // no proxy can be reached from inside
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}

	// The death signal follows the thread that started the child, not the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s)
		}
	}()
	err = cmd.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return max(exit.ExitCode(), 1), nil
	}
	return 0, err
}
