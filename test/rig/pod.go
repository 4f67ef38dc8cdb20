package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	podGateway      = "10.241.0.1"
	threadNamespace = "/proc/thread-self/ns/net"
)

// Pod is a further network namespace with its own ports and iptables rules. Its default route leads through a veth
// pair to the isolated namespace, and from there to other pods. The nil Pod stands for the isolated namespace itself.
type Pod struct {
	IP        string
	namespace *os.File
}

// NewPod makes a pod with an address from 10.241.0.0/16.
func NewPod() (*Pod, error) {
	if !Isolated() {
		return nil, ErrNotIsolated
	}
	high, low := nextHost()
	pod := &Pod{IP: fmt.Sprintf("10.241.%d.%d", high, low)}
	err := switchNamespace(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		pod.namespace, err = os.Open(threadNamespace)
		return err
	})
	if err != nil {
		return nil, err
	}
	link := fmt.Sprintf("pod%d-%d", high, low)
	err = ip(
		fmt.Sprintf("link add name %s type veth peer name eth0 netns /proc/%d/fd/%d", link, os.Getpid(), pod.namespace.Fd()),
		"address add "+podGateway+"/32 dev "+link,
		"link set "+link+" up",
		"route add "+pod.IP+" dev "+link)
	if err == nil {
		err = pod.Do(func() error {
			return ip("link set lo up", "address add "+pod.IP+"/32 dev eth0", "link set eth0 up",
				"route add default via "+podGateway+" dev eth0 onlink")
		})
	}
	if err != nil {
		return nil, errors.Join(err, pod.Close())
	}
	return pod, nil
}

// RunPod is [NewPod] for a test.
func RunPod(t testing.TB) *Pod {
	t.Helper()
	pod, err := NewPod()
	Check(t, err)
	t.Cleanup(func() { Check(t, pod.Close()) })
	return pod
}

// Close lets the namespace go once its last process and socket have.
func (p *Pod) Close() error {
	return p.namespace.Close()
}

// Do calls f inside the pod. Sockets and processes that f opens stay there; goroutines that it starts are outside.
func (p *Pod) Do(f func() error) error {
	if p == nil {
		return f()
	}
	return switchNamespace(func() error { return enter(p.namespace) }, f)
}

// Run runs a command, such as iptables, inside the pod and returns its output.
func (p *Pod) Run(program string, args ...string) (out string, err error) {
	err = p.Do(func() error {
		out, err = output(exec.Command(program, args...))
		return err
	})
	return out, err
}

// Listen opens a TCP listener inside the pod.
func (p *Pod) Listen(address string) (listener net.Listener, err error) {
	err = p.Do(func() error {
		listener, err = net.Listen("tcp", address)
		return err
	})
	return listener, err
}

// DialContext connects from inside the pod. The address must hold an IP, not a name.
func (p *Pod) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = p.Do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Client returns an HTTP client that opens a connection from inside the pod for each request and follows no redirect.
func (p *Pod) Client() *http.Client {
	return &http.Client{
		Transport:     &http.Transport{DialContext: p.DialContext, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       Patience,
	}
}

// switchNamespace moves this thread with leave, calls f, and moves it back. Letting the thread end instead would
// send the death signal to every process that it ever started.
func switchNamespace(leave, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := leave(); err != nil {
		return fmt.Errorf("switch network namespace: %w", err)
	}
	defer func() {
		if err := enter(home); err != nil {
			panic(fmt.Sprintf("a thread is stuck in a pod: %v", err))
		}
	}()
	return f()
}

func enter(namespace *os.File) error {
	return unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
}
