package traffic

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"syscall"
	"testing"
	"time"

	"fairlead/test/rig"
	"fairlead/test/site"
)

// pushes returns the number of responses that the server has sent of each type but virtual hosts.
func (m *mesh) pushes(t *testing.T) map[string]float64 {
	counts := map[string]float64{}
	for _, kind := range []string{"cds", "eds", "lds", "rds"} {
		counts[kind] = m.Metric(t, fmt.Sprintf("pilot_xds_pushes{type=%q}", kind))
	}
	return counts
}

// restart stops the server, calls a function while it is down, and waits until the proxies are back.
func (m *mesh) restart(t *testing.T, meanwhile func()) {
	m.RequireNoNACK(t)
	m.Stop(syscall.SIGTERM)
	meanwhile()
	m.Restart(t)
	eventually(t, func() error {
		if connected := int(m.Metric(t, "pilot_xds ")); connected != len(m.envoys) {
			return fmt.Errorf("%d proxies are back", connected)
		}
		return nil
	})
}

// table writes a port of the gateway and of sidecars, and so a route table of each, on which hosts go to a workload.
func table(name string, port int, hosts string, w *workload) string {
	return istio("ServiceEntry", "shop/"+name, `
  hosts: [%s]
  resolution: STATIC
  ports: [{name: http, number: %d, targetPort: 8080, protocol: HTTP}]
  endpoints: [{address: %s}]`, hosts+", "+name+".backend.test", port, w.ip) +
		istio("Gateway", "shop/"+name, "{selector: {istio: ingressgateway}, servers: [{port: {name: http, number: %d, protocol: HTTP}, hosts: [%s]}]}", port, hosts) +
		istio("VirtualService", "shop/"+name, `
  hosts: [%s]
  gateways: [mesh, %s]
  http: [{retries: {attempts: 0}, route: [{destination: {host: %[2]s.backend.test}}]}]`, hosts, name)
}

// on sends a probe to a port of the gateway's own address, or for a sidecar, of the workload that nothing names.
func (p *proxy) on(port int, host, want string) probe {
	ip, _, _ := net.SplitHostPort(p.address)
	return probe{address: fmt.Sprintf("%s:%d", ip, port), host: host, want: want}
}

func TestVirtualHostsChangeOneByOne(t *testing.T) {
	t.Parallel()
	m := newMesh(t, site.Directory(t))
	m.gateway = m.startGateway(t)
	m.envoys = []*proxy{m.gateway, m.startSidecar(t, "delta")}
	goes := func(port int, host, want string) {
		t.Helper()
		for _, p := range m.envoys {
			pr := p.on(port, host, want)
			if want == "outside" && p == m.gateway {
				pr.want = map[bool]string{true: "404", false: closed}[port == 80]
			}
			p.expect(t, pr)
		}
	}
	rig.HTTPBackend(t, "outside", m.outside.ip+":82")
	m.put(t, "steady", table("steady", 80, "steady.test", m.v1), table("second", 81, "second.test", m.v1))
	goes(80, "steady.test", "v1")
	goes(81, "second.test", "v1")
	var loads []*load
	for _, p := range m.envoys {
		loads = append(loads, p.startLoad(t, p.on(80, "steady.test", "")), p.startLoad(t, p.on(81, "second.test", "")))
	}

	t.Log("a host is added, and an edit of its route sends nothing but virtual hosts")
	edited := func(subset string) {
		m.put(t, "edited", front, service("shop/edited", "10.96.0.9", m.v1, m.v2), versions("edited"),
			routes("edited", "[{match: [{uri: {exact: /other}}], %s}, {%s}]", to("edited", map[string]string{"v1": "v2", "v2": "v1"}[subset]), to("edited", subset)))
	}
	edited("v1")
	goes(80, fqdn("edited"), "v1")
	before := m.pushes(t)
	edited("v2")
	goes(80, fqdn("edited"), "v2")
	if after := m.pushes(t); !maps.Equal(before, after) {
		t.Errorf("the counts of responses went from %v to %v", before, after)
	}

	t.Log("a table is added, removed and added again")
	for _, w := range []*workload{m.v2, m.v2, m.v1} {
		m.put(t, "late", table("late", 82, "late.test", w))
		goes(82, "late.test", w.name)
		m.put(t, "late")
		goes(82, "late.test", "outside")
	}

	t.Log("a domain moves from one host to another, and back")
	for _, w := range []*workload{m.v1, m.v2, m.v1} {
		if w == m.v1 {
			m.put(t, "rival", entry("shop/rival", "edited.shop", w))
		} else {
			m.put(t, "rival")
		}
		m.envoys[1].expect(t, probe{host: "edited.shop", want: w.name})
	}

	t.Log("the server restarts")
	m.restart(t, func() {})
	edited("v1")
	goes(80, fqdn("edited"), "v1")

	t.Log("hosts and tables come, change and go while the server is down")
	m.put(t, "doomed", table("doomed", 80, "doomed.test", m.v1))
	goes(80, "doomed.test", "v1")
	m.restart(t, func() {
		edited("v2")
		m.put(t, "doomed")
		m.put(t, "rival")
		m.put(t, "late", table("late", 82, "late.test", m.v2), table("new", 80, "new.test", m.v2))
	})
	goes(80, fqdn("edited"), "v2")
	goes(80, "doomed.test", "outside")
	goes(80, "new.test", "v2")
	goes(82, "late.test", "v2")
	m.envoys[1].expect(t, probe{host: "edited.shop", want: "v2"})

	for _, l := range loads {
		l.finish(t, "v1")
	}
	m.RequireNoNACK(t)
}

// startSocketServer starts a backend that accepts a WebSocket's handshake, and then answers lines.
func startSocketServer(t *testing.T) *workload {
	w := &workload{ip: rig.FreshIP()}
	server := &http.Server{ReadHeaderTimeout: patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "websocket" {
			w.WriteHeader(http.StatusUpgradeRequired)
			return
		}
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		for lines := bufio.NewScanner(buffered); lines.Scan(); {
			_, _ = fmt.Fprintln(conn, "socket", lines.Text())
		}
	})}
	listener := listen(t, w.ip+":8080")
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return w
}

func (p *proxy) open(t *testing.T, address string) net.Conn {
	conn, err := p.dial(t.Context(), "tcp", address)
	rig.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestOpenConnectionsOutliveChanges(t *testing.T) {
	t.Parallel()
	m := startMesh(t, site.Directory(t))
	vip := freshVIP()
	m.put(t, "chat", front, service("shop/chat", vip, m.v1), entry("shop/socket", "socket.test", startSocketServer(t)),
		istio("Gateway", "shop/tcp", `{selector: {istio: ingressgateway}, servers: [{port: {name: tcp, number: 9000, protocol: TCP}, hosts: ["*"]}]}`),
		istio("VirtualService", "shop/tcp", "{hosts: [chat], gateways: [tcp], tcp: [{route: [{destination: {host: chat}}]}]}"))
	m.put(t, "routes", routes("chat", "[{%s}]", to("socket.test", "")))
	expect(t, m.envoys, probe{host: fqdn("chat"), want: "426"})

	answers := map[net.Conn]string{}
	for _, p := range m.envoys {
		socket := p.open(t, p.address)
		fmt.Fprintf(socket, "GET / HTTP/1.1\r\nHost: %s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", fqdn("chat"))
		response, err := http.ReadResponse(bufio.NewReader(socket), nil)
		rig.Check(t, err)
		rig.Check(t, response.Body.Close())
		address := vip + ":9000"
		if p == m.gateway {
			address = p.pod.IP + ":9000"
		}
		p.expect(t, probe{address: address, tcp: true, want: "v1"})
		answers[socket], answers[p.open(t, address)] = "socket", "v1"
	}
	const drains = `^listener_manager\.listener_(modified|removed|in_place_updated)$`
	before := map[*proxy]int{}
	for _, p := range m.envoys {
		before[p] = p.stat(t, drains)
	}

	m.restart(t, func() {})
	m.put(t, "unrelated", service("shop/unrelated", freshVIP(), m.v2))
	m.put(t, "routes", routes("chat", "[{match: [{uri: {exact: /new}}], %s}, {%s}]", to("unrelated", ""), to("socket.test", "")))
	expect(t, m.envoys, probe{host: fqdn("chat"), path: "/new", want: "v2"})
	time.Sleep(1500 * time.Millisecond) // A listener that drains closes its connections after a second.

	for conn, want := range answers {
		if got := ask(conn); got != want {
			t.Errorf("the connection to %s at %s gave %s", want, conn.RemoteAddr(), got)
		}
	}
	for _, p := range m.envoys {
		if changed := p.stat(t, drains) - before[p]; changed != 0 {
			t.Errorf("%s replaced %d listeners", p.name, changed)
		}
	}
	m.RequireNoNACK(t)
}
