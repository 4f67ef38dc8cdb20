package traffic

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"fairlead/test/rig"
	"fairlead/test/site"
)

// mesh is a control plane with one client of each kind, all in the namespace shop, and some workloads.
type mesh struct {
	*site.Site
	// v1 and v2 have Pods. Nothing names outside, which gets what a sidecar passes through.
	v1, v2, outside *workload

	gateway *proxy
	// sidecars has one for each form of the protocol, delta first. Envoys has the gateway too.
	sidecars, envoys []*proxy
}

func newMesh(t *testing.T, s *site.Site) *mesh {
	m := &mesh{Site: s, v1: startWorkload(t, "v1"), v2: startWorkload(t, "v2"), outside: startWorkload(t, "outside")}
	rig.HTTPBackend(t, "outside", m.outside.ip+":80")
	// A connection that a sidecar passes through to a VIP is then refused at once, rather than left to time out.
	_, err := (*rig.Pod)(nil).Run("ip", "route", "replace", "local", "10.96.0.0/15", "dev", "lo")
	rig.Check(t, err)
	var objects []string
	for _, namespace := range []string{"shop", "fig", "plum"} {
		objects = append(objects, "---\n{apiVersion: v1, kind: Namespace, metadata: {name: "+namespace+"}}\n")
	}
	m.put(t, "base", append(objects, pod("v1", m.v1.ip, "version: v1"), pod("v2", m.v2.ip, "version: v2"))...)
	return m
}

func startMesh(t *testing.T, s *site.Site) *mesh {
	m := newMesh(t, s)
	m.gateway = m.startGateway(t)
	m.sidecars = []*proxy{m.startSidecar(t, "delta"), m.startSidecar(t, "sotw")}
	m.envoys = append([]*proxy{m.gateway}, m.sidecars...)
	return m
}

// put makes a name stand for some objects until the test ends.
func (m *mesh) put(t *testing.T, name string, objects ...string) {
	t.Helper()
	m.Put(t, name, strings.Join(objects, ""))
	if m.Cluster == nil {
		t.Cleanup(func() { _ = os.Remove(filepath.Join(m.ConfigDir, name+".yaml")) })
	}
}

// proxy is an Envoy in a pod of its own.
type proxy struct {
	*rig.Envoy
	name string
	pod  *rig.Pod
	// address is dialled by a probe that names none.
	address string
}

func (m *mesh) startProxy(t *testing.T, name, iptables string, flags ...string) *proxy {
	p := &proxy{name: name, pod: rig.RunPod(t)}
	// The rules come first, since they break connections that are already open.
	for rule := range strings.Lines(iptables) {
		_, err := p.pod.Run("iptables", append([]string{"--wait", "-t", "nat"}, strings.Fields(rule)...)...)
		rig.Check(t, err)
	}
	bootstrap := m.Bootstrap(t, "envoy", append([]string{"--namespace", "shop", "--name", name, "--ip", p.pod.IP}, flags...)...)
	p.Envoy = rig.RunEnvoy(t, rig.EnvoyOptions{Bootstrap: bootstrap, Pod: p.pod, Args: []string{"--drain-time-s", "1", "--drain-strategy", "immediate"}})
	rig.Check(t, p.Await(p.Ready))
	return p
}

func (m *mesh) startGateway(t *testing.T) *proxy {
	p := m.startProxy(t, "gateway", "", "--role", "gateway", "--label", "istio=ingressgateway")
	p.address = p.pod.IP + ":80"
	return p
}

// captureRules are those of docs/clients.md, but for the second. A user namespace has only one user,
// so the workload's sockets carry a mark where in production the proxy's have an owner.
const captureRules = `-A PREROUTING -p tcp -j REDIRECT --to-ports 15006
-A OUTPUT -m mark ! --mark 1 -j RETURN
-A OUTPUT -o lo -j RETURN
-A OUTPUT -p tcp -j REDIRECT --to-ports 15001`

func (m *mesh) startSidecar(t *testing.T, protocol string, flags ...string) *proxy {
	p := m.startProxy(t, protocol, captureRules, append(flags, "--protocol", protocol, "--label", "app="+protocol)...)
	p.address = m.outside.ip + ":80"
	return p
}

// dial connects as the proxy's workload.
func (p *proxy) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		if failed := raw.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_MARK, 1) }); failed != nil {
			return failed
		}
		return err
	}}
	err = p.pod.Do(func() (err error) {
		conn, err = dialer.DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// stat returns the sum of the proxy's statistics whose names match a regular expression.
func (p *proxy) stat(t *testing.T, pattern string) (sum int) {
	t.Helper()
	stats, err := p.Stats(pattern)
	rig.Check(t, err)
	if len(stats) == 0 {
		t.Fatalf("%s has no statistic like %s", p.name, pattern)
	}
	for _, value := range stats {
		sum += value
	}
	return sum
}

// shows waits until a page of the admin interface has a text.
func (p *proxy) shows(t *testing.T, path, text string) {
	t.Helper()
	eventually(t, func() error {
		page, err := p.Admin(path)
		if err != nil {
			return err
		}
		return contains(page, text)
	})
}
