package traffic

import (
	"fmt"
	"testing"

	"fairlead/test/rig"
)

func testEndpoints(t *testing.T, m *mesh) {
	vip := freshVIP()
	rest := routes("stock", "[{%s}]", to("stock", "")) + `---
{apiVersion: v1, kind: Node, metadata: {name: node-v1, labels: {topology.kubernetes.io/region: north, topology.kubernetes.io/zone: north-1}}}
`
	for _, step := range []struct {
		workloads []*workload
		want      string
	}{
		{[]*workload{m.v1.notReady(), m.v2}, "v2"},
		{[]*workload{m.v1.notReady()}, "503"},
		{[]*workload{m.v2}, "v2"},
		{nil, "503"},
		{[]*workload{m.v1}, "v1"},
	} {
		m.put(t, "endpoints", service("shop/stock", vip, step.workloads...), rest)
		expect(t, m.envoys, probe{host: fqdn("stock"), want: step.want})
	}
	for _, p := range m.envoys {
		p.shows(t, "/clusters", fmt.Sprintf("outbound|80||%s::%s:8080::zone::north-1", fqdn("stock"), m.v1.ip))
	}

	m.put(t, "endpoints")
	expect(t, m.sidecars, probe{host: fqdn("stock"), want: "outside"})
	m.gateway.expect(t, probe{host: fqdn("stock"), want: "404"})
}

func testServiceKinds(t *testing.T, m *mesh) {
	near, far, sniffed := freshVIP(), freshVIP(), freshVIP()
	const unnamed = "[{name: web, port: 8080}, {name: raw, port: 9000}]"
	m.put(t, "kinds", service("shop/near", near, m.v1), service("fig/far", far, m.v2),
		manifest("v1", "Service", "shop/alias", "", "spec: {type: ExternalName, externalName: far.fig.svc.cluster.local}"),
		manifest("v1", "Service", "shop/sniffed", "", fmt.Sprintf("spec: {clusterIP: %s, ports: %s}", sniffed, unnamed)),
		slice("shop/sniffed", unnamed, m.v2),
		istio("VirtualService", "shop/sniffed", "{hosts: [sniffed], http: [{headers: {request: {set: {x-seen: http}}}, route: [{destination: {host: sniffed}}]}]}"),
		manifest("v1", "Service", "shop/peers", "", "spec: {clusterIP: None, ports: [{name: http, port: 8080}, {name: tcp, port: 9000}]}"),
		slice("shop/peers", "[{name: http, port: 8080}, {name: tcp, port: 9000}]", m.v1, m.v2),
		istio("VirtualService", "shop/doors", `
  hosts: [doors.test]
  gateways: [front]
  http:
  - {match: [{uri: {prefix: /alias}}], %s}
  - {match: [{uri: {prefix: /sniffed}}], route: [{destination: {host: sniffed, port: {number: 8080}}}]}
  - route: [{destination: {host: peers, port: {number: 8080}}}]`, to("alias", "")))
	expect(t, m.sidecars,
		probe{host: "near", want: "v1"}, probe{host: "near:80", want: "v1"}, probe{host: "near.shop", want: "v1"},
		probe{host: "near.shop.svc", want: "v1"}, probe{host: fqdn("near") + ".", want: "v1"}, probe{address: near + ":80", want: "v1"},
		probe{host: "far.fig", want: "v2"}, probe{host: "far", want: "outside"}, probe{host: "near.fig", want: "outside"},
		probe{address: near + ":9000", tcp: true, want: "v1"}, probe{address: far + ":9000", tcp: true, want: "v2"},
		probe{address: near + ":7070", host: "near", want: "415", got: []string{"application/grpc"}}, // gRPC's answer, so HTTP/2 was used.
		probe{host: "alias", want: "v2"}, probe{host: fqdn("alias"), want: "v2"},
		probe{address: sniffed + ":8080", host: "any.test", want: "v2", sent: []string{"x-seen: http"}},
		probe{address: sniffed + ":8080", http2: true, want: "v2", sent: []string{"HTTP/2.0", "x-seen: http"}},
		probe{address: sniffed + ":9000", tcp: true, want: "v2"},
		probe{address: m.v1.ip + ":8080", host: "v1." + fqdn("peers"), want: "v1"}, probe{address: m.v2.ip + ":8080", host: "peers", want: "v2"},
		probe{address: m.v1.ip + ":9000", tcp: true, want: "v1"}, probe{address: m.v2.ip + ":9000", tcp: true, want: "v2"},
	)
	m.gateway.expect(t, probe{host: "doors.test", path: "/sniffed", http2: true, want: "v2", sent: []string{"/sniffed HTTP/1.1"}})
	// Passing through would have had the same result, so the clusters must show that they were used.
	for _, p := range m.sidecars {
		for _, port := range []string{"8080", "9000"} {
			if p.stat(t, `^cluster\.outbound.`+port+`..peers.*upstream_cx_total$`) == 0 {
				t.Errorf("%s did not use the headless Service's cluster for port %s", p.name, port)
			}
		}
	}
	m.gateway.expect(t, probe{host: "doors.test", path: "/alias", want: "v2"})
	expectSplit(t, 10, 90, func(int) string { return m.gateway.send(probe{host: "doors.test"}).outcome })
}

func testServiceEntries(t *testing.T, m *mesh) {
	for _, p := range m.sidecars {
		listener, err := p.pod.Listen("127.0.0.1:8090")
		rig.Check(t, err)
		t.Cleanup(rig.ServeHTTP("local", listener).Close)
	}
	const http = "ports: [{name: http, number: 80, targetPort: %d, protocol: HTTP}]"
	objects := entry("shop/static", "static.test", m.v1) +
		istio("ServiceEntry", "shop/dns", "{hosts: [dns.test], resolution: DNS, endpoints: [{address: localhost}], "+http+"}", 8090) +
		istio("ServiceEntry", "shop/logical", "{hosts: [logical.test], resolution: DNS_ROUND_ROBIN, endpoints: [{address: localhost}], "+http+"}", 8090) +
		istio("ServiceEntry", "shop/none", `{hosts: ["*.none.test"], resolution: NONE, `+http+"}", 8080) +
		istio("ServiceEntry", "shop/pods", "{hosts: [pods.test], resolution: STATIC, workloadSelector: {labels: {version: v2}}, "+http+"}", 8080) +
		istio("ServiceEntry", "shop/vms", "{hosts: [vms.test], resolution: STATIC, workloadSelector: {labels: {app: vm}}, "+http+"}", 1) +
		istio("ServiceEntry", "shop/range", `
  hosts: [range.test]
  addresses: [10.97.0.0/24]
  resolution: STATIC
  ports: [{name: tcp, number: 9000, protocol: TCP}]
  endpoints: [{address: %s}]`, m.v2.ip) +
		manifest("v1", "Service", "shop/vms", "", fmt.Sprintf("spec: {clusterIP: %s, selector: {app: vm}, ports: [{name: http, port: 80}]}", freshVIP()))
	for _, vm := range []*workload{m.v1, m.v2} {
		m.put(t, "entries", objects, istio("WorkloadEntry", "shop/vm", "{address: %s, labels: {app: vm}, ports: {http: 8080}}", vm.ip),
			istio("WorkloadEntry", "fig/vm", "{address: %s, labels: {app: vm}, ports: {http: 8080}}", m.outside.ip))
		expect(t, m.sidecars,
			probe{host: "static.test", want: "v1"}, probe{host: "dns.test", want: "local"}, probe{host: "logical.test", want: "local"},
			probe{address: m.v2.ip + ":80", host: "a.none.test", want: "v2"}, probe{address: m.v2.ip + ":80", host: "a.other.test", want: "503"},
			probe{host: "pods.test", want: "v2"}, probe{host: "vms.test", want: vm.name}, probe{host: "vms", want: vm.name},
			probe{address: "10.97.0.5:9000", tcp: true, want: "v2"}, probe{address: m.outside.ip + ":9000", tcp: true, want: "outside"},
		)
	}
}

func testRegistryOnly(t *testing.T, m *mesh) {
	vip := freshVIP()
	for _, step := range []struct{ mode, http, tcp string }{{"REGISTRY_ONLY", "502", closed}, {"ALLOW_ANY", "outside", "outside"}} {
		m.put(t, "settings", service("shop/known", vip, m.v1),
			manifest("v1", "ConfigMap", "istio-system/istio", "", fmt.Sprintf(`data: {mesh: "outboundTrafficPolicy: {mode: %s}"}`, step.mode)))
		expect(t, m.sidecars,
			probe{host: "known", want: "v1"}, probe{address: vip + ":9000", tcp: true, want: "v1"},
			probe{host: "unknown.test", want: step.http}, probe{address: m.outside.ip + ":9000", tcp: true, want: step.tcp},
		)
	}
}
