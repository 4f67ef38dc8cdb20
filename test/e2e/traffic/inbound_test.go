package traffic

import (
	"fmt"
	"net"
	"testing"

	"fairlead/test/rig"
)

// serve starts a backend, named like the proxy, in its pod.
func (p *proxy) serve(t *testing.T, address string, protocol func(string, net.Listener) *rig.Backend) {
	listener, err := p.pod.Listen(address)
	rig.Check(t, err)
	t.Cleanup(protocol(p.name, listener).Close)
}

func testInbound(t *testing.T, m *mesh) {
	for i, server := range m.sidecars {
		client, vip, ip := m.sidecars[1-i], freshVIP(), server.pod.IP
		server.serve(t, ip+":8080", rig.ServeHTTP)
		server.serve(t, ip+":9000", rig.ServeTCP)
		server.serve(t, ip+":9001", rig.ServeTCP)
		server.serve(t, "127.0.0.1:9002", rig.ServeTCP)
		name := "app-" + server.name
		m.put(t, name, pod(server.name, ip, "app: "+server.name), service("shop/"+name, vip, &workload{name: server.name, ip: ip}))
		client.expect(t,
			probe{host: name, want: server.name}, probe{address: vip + ":9000", tcp: true, want: server.name},
			probe{address: ip + ":9001", tcp: true, want: server.name},
			probe{address: ip + ":9002", tcp: true, want: closed}, probe{address: ip + ":15006", tcp: true, want: closed},
		)
		server.shows(t, "/clusters", "inbound|8080||")
		server.expect(t, probe{host: name, want: server.name})
		eventually(t, func() error {
			client.send(probe{host: name})
			if server.stat(t, `^cluster\.inbound.8080.*upstream_rq_total$`) == 0 {
				return fmt.Errorf("%s has not handled its workload's port as HTTP", server.name)
			}
			return nil
		})
	}
}

func testNoInterception(t *testing.T, m *mesh) {
	m.put(t, "none", service("shop/basket", freshVIP(), m.v1), service("fig/store", freshVIP(), m.v2), istio("Sidecar", "shop/bare", `
  workloadSelector: {labels: {app: bare}}
  ingress:
  - {port: {name: http, number: 8000, protocol: HTTP}, defaultEndpoint: "127.0.0.1:8001"}
  - {port: {name: tcp, number: 8002, protocol: TCP}, defaultEndpoint: "127.0.0.1:8003"}
  - {port: {name: own-tls, number: 8004, protocol: TLS}, defaultEndpoint: "127.0.0.1:8003", tls: {mode: SIMPLE, serverCertificate: /c, privateKey: /k}}
  egress:
  - {port: {name: tcp, number: 9000, protocol: TCP}, bind: 127.0.0.2, hosts: [fig/store.fig.svc.cluster.local]}
  - hosts: [./*]`))
	for _, protocol := range []string{"delta", "sotw"} {
		p := m.startProxy(t, "bare-"+protocol, "", "--interception", "none", "--protocol", protocol, "--label", "app=bare")
		p.address = "127.0.0.1:80"
		p.serve(t, "127.0.0.1:8001", rig.ServeHTTP)
		p.serve(t, "127.0.0.1:8003", rig.ServeTCP)
		p.expect(t,
			probe{host: "basket", want: "v1"}, probe{host: "store.fig", want: "502"},
			probe{address: "127.0.0.2:9000", tcp: true, want: "v2"}, probe{address: "127.0.0.1:9000", tcp: true, want: closed},
			probe{address: "127.0.0.1:15001", tcp: true, want: closed},
		)
		m.gateway.expect(t,
			probe{address: p.pod.IP + ":8000", want: p.name}, probe{address: p.pod.IP + ":8002", tcp: true, want: p.name},
			probe{address: p.pod.IP + ":80", host: "basket", want: closed}, probe{address: p.pod.IP + ":8004", tcp: true, want: closed},
		)
	}
}
