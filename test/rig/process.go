package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Process is a running program whose output is kept. It does not outlive this process.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	exited  context.Context // its cause says how the program ended
}

// StartProcess starts cmd, with its standard output and error going to [Process.Log].
func StartProcess(cmd *exec.Cmd) (*Process, error) {
	// A file, unlike a pipe, never makes the program wait for us.
	log, err := os.CreateTemp("", filepath.Base(cmd.Path)+"-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	if err := cmd.Start(); err != nil {
		_ = os.Remove(log.Name())
		return nil, err
	}
	exited, exit := context.WithCancelCause(context.Background())
	go func() {
		_ = cmd.Wait()
		exit(fmt.Errorf("%s ended with %s", filepath.Base(cmd.Path), cmd.ProcessState))
	}()
	return &Process{cmd: cmd, logPath: log.Name(), exited: exited}, nil
}

// RunProcess is [StartProcess] for a test, which shows the log if it fails.
func RunProcess(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p, err := StartProcess(cmd)
	Check(t, err)
	p.closeAfter(t)
	return p
}

func (p *Process) closeAfter(t testing.TB) {
	t.Cleanup(func() {
		if strings.Contains(p.Log(), "WARNING: DATA RACE") {
			t.Errorf("%s has a data race", p.cmd.Path)
		}
		if t.Failed() {
			t.Logf("log of %s:\n%s", p.cmd, p.Tail())
		}
		p.Close()
	})
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns all that the program has printed.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(log)
}

// Tail returns the end of the log.
func (p *Process) Tail() string {
	log := p.Log()
	return log[max(0, len(log)-16<<10):]
}

// Await is [Poll], but gives up as soon as the program ends, and adds its log to the error.
func (p *Process) Await(check func() error) error {
	if err := Poll(p.exited, check); err != nil {
		return fmt.Errorf("%w\n%s", err, p.Tail())
	}
	return nil
}

// WhileRunning returns a context that also ends when the program does.
func (p *Process) WhileRunning(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(p.exited, func() { cancel(context.Cause(p.exited)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Wait returns the exit code, or -1 if a signal ended the program. It kills one that takes longer than [Patience].
func (p *Process) Wait() int {
	defer time.AfterFunc(Patience, func() { _ = p.cmd.Process.Kill() }).Stop()
	<-p.exited.Done()
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends a signal and then waits as [Process.Wait] does.
func (p *Process) Stop(signal os.Signal) int {
	_ = p.cmd.Process.Signal(signal) // it may have ended already
	return p.Wait()
}

// Close kills the program and discards its log.
func (p *Process) Close() {
	p.Stop(os.Kill)
	_ = os.Remove(p.logPath)
}
