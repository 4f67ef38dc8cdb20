package traffic

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"fairlead/test/rig"
)

type header = map[string]string

func withHost(host string, probes ...probe) []probe {
	for i := range probes {
		probes[i].host = host
	}
	return probes
}

func testMatches(t *testing.T, m *mesh) {
	objects := service("shop/cart", freshVIP(), m.v1, m.v2) + versions("cart")
	m.put(t, "matches", objects, routes("cart", `
  - match:
    - uri: {exact: /exact}
    - uri: {prefix: /prefix}
    - uri: {regex: "/item/[0-9]+"}
    - {uri: {prefix: /case}, ignoreUriCase: true}
    - {uri: {prefix: /both}, headers: {x-user: {exact: ann}}}
    - headers: {x-tier: {regex: "gold|silver"}}
    - headers: {x-present: {}}
    - {uri: {prefix: /without}, withoutHeaders: {x-user: {prefix: a}}}
    - queryParams: {canary: {exact: "1"}}
    - method: {exact: DELETE}
    - {uri: {prefix: /other-port}, port: 81}
    - {uri: {prefix: /edge}, gateways: [front]}
    - {uri: {prefix: /labels}, sourceLabels: {app: delta}}
    - {uri: {prefix: /from-fig}, sourceNamespace: fig}
    %s
  - match: [{uri: {prefix: /lost}}]
    %s
  - %s`, to("cart", "v2"), to("cart", "absent"), to("cart", "v1")))
	expect(t, m.envoys, withHost(fqdn("cart"),
		probe{path: "/", want: "v1"},
		probe{path: "/exact", want: "v2"}, probe{path: "/exact/more", want: "v1"},
		probe{path: "/prefixed", want: "v2"}, probe{path: "/PREFIX", want: "v1"}, probe{path: "/CASE", want: "v2"},
		probe{path: "/item/12", want: "v2"}, probe{path: "/item/12x", want: "v1"},
		probe{path: "/both", header: header{"x-user": "ann"}, want: "v2"}, probe{path: "/both", want: "v1"},
		probe{header: header{"x-tier": "gold"}, want: "v2"}, probe{header: header{"x-tier": "golden"}, want: "v1"},
		probe{header: header{"x-present": "any"}, want: "v2"},
		probe{path: "/without", want: "v2"}, probe{path: "/without", header: header{"x-user": "ann"}, want: "v1"},
		probe{path: "/?canary=1", want: "v2"}, probe{path: "/?canary=2", want: "v1"},
		probe{method: http.MethodDelete, want: "v2"},
		probe{path: "/other-port", want: "v1"}, probe{path: "/from-fig", want: "v1"},
		probe{path: "/lost", want: "503"},
	)...)
	m.gateway.expect(t, append(withHost(fqdn("cart"), probe{path: "/edge", want: "v2"}, probe{path: "/labels", want: "v1"}),
		probe{host: "unknown.test", want: "404"})...)
	m.sidecars[0].expect(t, withHost("cart", probe{path: "/edge", want: "v1"}, probe{path: "/labels", want: "v2"})...)
	m.sidecars[1].expect(t, withHost("cart", probe{path: "/edge", want: "v1"}, probe{path: "/labels", want: "v1"})...)

	m.put(t, "matches", objects, routes("cart", "[{match: [{uri: {exact: /only}}], %s}]", to("cart", "v2")))
	expect(t, m.envoys, withHost(fqdn("cart"), probe{path: "/only", want: "v2"}, probe{path: "/exact", want: "404"})...)
}

// startMoody starts a backend that never answers /hang, and fails the first two tries of every other request.
func startMoody(t *testing.T) *workload {
	w := &workload{ip: rig.FreshIP()}
	var lock sync.Mutex
	tries := map[string]int{}
	server := &http.Server{ReadHeaderTimeout: patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hang" {
			<-r.Context().Done()
			return
		}
		lock.Lock()
		defer lock.Unlock()
		id := r.Header.Get("X-Request-Id")
		if tries[id]++; tries[id] < 3 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintf(w, "try %d", tries[id])
	})}
	listener := listen(t, w.ip+":8080")
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return w
}

func testActions(t *testing.T, m *mesh) {
	shadow := startWorkload(t, "shadow")
	m.put(t, "actions", service("shop/till", freshVIP(), m.v1), entry("shop/shadow", "shadow.test", shadow),
		entry("shop/moody", "moody.test", startMoody(t)), routes("till", `
  - {match: [{uri: {prefix: /old/}}], rewrite: {uri: /new/, authority: inner.test}, %[1]s}
  - {match: [{uri: {prefix: /swap}}], rewrite: {uriRegexRewrite: {match: "^/swap/(.*)/(.*)$", rewrite: '/\2/\1'}}, %[1]s}
  - {match: [{uri: {prefix: /moved}}], redirect: {uri: /here, authority: there.test, scheme: https, redirectCode: 308}}
  - {match: [{uri: {prefix: /direct}}], directResponse: {status: 418, body: {string: "100%% tea"}}}
  - match: [{uri: {prefix: /headers}}]
    headers:
      request: {set: {x-set: new}, add: {x-add: second}, remove: [x-drop]}
      response: {set: {x-answer: given}, remove: [content-type]}
    route: [{destination: {host: till, port: {number: 80}}, headers: {request: {set: {x-leg: one}}}}]
  - {match: [{uri: {prefix: /abort}}], fault: {abort: {httpStatus: 429, percentage: {value: 100}}}, %[1]s}
  - {match: [{uri: {prefix: /spared}}], fault: {abort: {httpStatus: 429, percentage: {value: 0}}}, %[1]s}
  - {match: [{uri: {prefix: /delay}}], fault: {delay: {fixedDelay: 0.1s, percentage: {value: 100}}}, %[1]s}
  - {match: [{uri: {prefix: /mirror}}], mirror: {host: shadow.test}, %[1]s}
  - match: [{uri: {prefix: /cors}}]
    corsPolicy: {allowOrigins: [{exact: "https://a.test"}], allowMethods: [PUT], maxAge: 60s}
    %[1]s
  - {match: [{uri: {prefix: /hang}}], timeout: 0.02s, %[2]s}
  - {match: [{uri: {prefix: /twice}}], retries: {attempts: 2, retryOn: "503", backoff: 0.001s}, %[2]s}
  - {match: [{uri: {prefix: /once}}], retries: {attempts: 1, retryOn: 5xx, backoff: 0.001s}, %[2]s}
  - {match: [{uri: {prefix: /default}}], %[2]s}`, to("till", ""), to("moody.test", "")))
	host := fqdn("till")
	expect(t, m.envoys, withHost(host,
		probe{path: "/old/a?b", want: "v1", sent: []string{"GET inner.test/new/a?b "}},
		probe{path: "/swap/a/b", want: "v1", sent: []string{host + "/b/a "}},
		probe{path: "/moved", want: "308", got: []string{"location: https://there.test/here\n"}},
		probe{path: "/direct", want: "418", got: []string{"100% tea"}},
		probe{
			path: "/headers", header: header{"x-set": "old", "x-add": "first", "x-drop": "1"}, want: "v1",
			sent: []string{"x-set: new\n", "x-add: first,second\n", "x-leg: one\n"}, got: []string{"x-answer: given\n"}, lacks: "x-drop",
		},
		probe{path: "/headers", want: "v1", lacks: "application/json"},
		probe{path: "/abort", want: "429"}, probe{path: "/spared", want: "v1"},
		probe{
			path: "/cors", method: http.MethodOptions, header: header{"origin": "https://a.test", "access-control-request-method": "PUT"},
			want: "200", got: []string{"access-control-allow-methods: PUT\n", "access-control-max-age: 60\n"},
		},
		probe{path: "/cors", header: header{"origin": "https://b.test"}, want: "v1", lacks: "access-control-allow-origin"},
		probe{path: "/hang", want: "504"},
		probe{path: "/twice", want: "200", got: []string{"try 3"}},
		probe{path: "/once", want: "503", got: []string{"try 2"}},
		probe{path: "/default", want: "503", got: []string{"try 1"}},
	)...)

	for i, p := range m.envoys {
		start := time.Now()
		if r := p.send(probe{host: host, path: "/delay"}); r.outcome != "v1" || time.Since(start) < 90*time.Millisecond {
			t.Errorf("%s: a delayed request went to %s after %s", p.name, r.outcome, time.Since(start))
		}
		if r := p.send(probe{host: host, path: "/mirror"}); r.outcome != "v1" {
			t.Errorf("%s: a mirrored request went to %s", p.name, r.outcome)
		}
		eventually(t, func() error {
			if hits := shadow.http.Hits(); hits != i+1 {
				return fmt.Errorf("%s: the mirror has had %d requests, want %d", p.name, hits, i+1)
			}
			return nil
		})
	}
}

func testBalancing(t *testing.T, m *mesh) {
	pool := service("shop/pool", freshVIP(), m.v1, m.v2)
	balanced := func(balancer string) {
		m.put(t, "balancing", pool, routes("pool", "[{%s}]", to("pool", "")),
			istio("DestinationRule", "shop/pool", "{host: pool, trafficPolicy: {loadBalancer: %s}}", balancer))
	}
	call := func(p *proxy, user int) string {
		return p.send(probe{host: fqdn("pool"), header: header{"x-user": strconv.Itoa(user)}}).outcome
	}

	m.put(t, "balancing", pool, versions("pool"), routes("pool", `
  - route:
    - {destination: {host: pool, subset: v1}, weight: 85}
    - {destination: {host: pool, subset: v2}, weight: 15}`))
	for _, p := range m.envoys {
		expectSplit(t, 72, 97, func(i int) string { return call(p, i) })
	}

	balanced("{consistentHash: {httpHeaderName: x-user}}")
	for _, p := range m.envoys {
		expectSplit(t, 20, 80, func(user int) string {
			if first := call(p, user); user > 15 || call(p, user) == first {
				return first
			}
			return "both"
		})
	}

	balanced("{simple: ROUND_ROBIN}")
	for _, p := range m.envoys {
		eventually(t, func() error {
			var turns strings.Builder
			for range 13 {
				turns.WriteString(call(p, 0))
			}
			return contains(turns.String(), strings.Repeat("v1v2", 6))
		})
	}
}

func testAPIVersions(t *testing.T, m *mesh) {
	for _, version := range []string{"v1alpha3", "v1beta1"} {
		objects := istio("ServiceEntry", "shop/old", `
  hosts: [%[1]s.test]
  resolution: STATIC
  ports: [{name: http, number: 80, targetPort: 8080, protocol: HTTP}]
  workloadSelector: {labels: {app: old}}`, version) +
			istio("WorkloadEntry", "shop/old-1", "{address: %s, labels: {app: old, version: v1}}", m.v1.ip) +
			istio("WorkloadEntry", "shop/old-2", "{address: %s, labels: {app: old, version: v2}}", m.v2.ip) +
			istio("DestinationRule", "shop/old", "{host: %s.test, subsets: [{name: v2, labels: {version: v2}}]}", version) +
			istio("Gateway", "shop/old", "{selector: {istio: ingressgateway}, servers: [{port: {name: http, number: 80, protocol: HTTP}, hosts: [%s.test]}]}", version) +
			istio("VirtualService", "shop/old", "{hosts: [%s.test], gateways: [mesh, old], http: [{%s}]}", version, to(version+".test", "v2"))
		m.put(t, "versions", strings.ReplaceAll(objects, "istio.io/v1", "istio.io/"+version))
		expect(t, m.envoys, probe{host: version + ".test", want: "v2"})
	}
}

func testStreams(t *testing.T, m *mesh) {
	vip := freshVIP()
	objects := service("shop/db", vip, m.v1, m.v2) + versions("db") + istio("ServiceEntry", "shop/vault", `
  hosts: [a.vault.test, b.vault.test]
  resolution: STATIC
  ports: [{name: tls, number: 8443, protocol: TLS}]
  endpoints: [{address: %s}]`, m.v1.ip) + istio("ServiceEntry", "shop/safe", `
  hosts: [safe.test]
  resolution: STATIC
  ports: [{name: tls, number: 8443, protocol: TLS}]
  endpoints: [{address: %s}]`, m.v2.ip) + istio("Gateway", "shop/streams", `
  selector: {istio: ingressgateway}
  servers:
  - {port: {name: tcp, number: 9000, protocol: TCP}, hosts: ["*"]}
  - {port: {name: tls, number: 8443, protocol: TLS}, tls: {mode: PASSTHROUGH}, hosts: ["*.vault.test"]}`) + istio("VirtualService", "shop/vault", `
  hosts: [b.vault.test]
  gateways: [mesh, streams]
  tls: [{match: [{sniHosts: [b.vault.test]}], route: [{destination: {host: safe.test}}]}]`)
	for _, subset := range []string{"v2", "v1"} {
		m.put(t, "streams", objects, istio("VirtualService", "shop/db", `
  hosts: [db]
  gateways: [mesh, streams]
  tcp: [{match: [{port: 9000}], route: [{destination: {host: db, subset: %s}}]}]`, subset))
		elsewhere, edge := m.outside.ip+":8443", m.gateway.pod.IP+":8443"
		expect(t, m.sidecars,
			probe{address: vip + ":9000", tcp: true, want: subset},
			probe{address: m.outside.ip + ":9000", tcp: true, want: "outside"},
			probe{address: elsewhere, serverName: "a.vault.test", want: "v1"},
			probe{address: elsewhere, serverName: "b.vault.test", want: "v2"},
			probe{address: elsewhere, serverName: "c.vault.test", want: "outside"},
		)
		m.gateway.expect(t,
			probe{address: m.gateway.pod.IP + ":9000", tcp: true, want: subset},
			probe{address: edge, serverName: "b.vault.test", want: "v2"},
			probe{address: edge, serverName: "a.vault.test", want: closed},
		)
	}
}

func testGatewayPorts(t *testing.T, m *mesh) {
	server := "{selector: {istio: %s}, servers: [{port: {name: http, number: %d, protocol: HTTP}, hosts: [shop/*.door.test]}]}"
	route := "{hosts: [%s], gateways: [shop/door, shop/other], http: [{%s}]}"
	m.put(t, "ports", entry("shop/hall", "hall.test", m.v1),
		manifest("v1", "Service", "shop/ingress", "", fmt.Sprintf(
			"spec: {clusterIP: %s, selector: {istio: ingressgateway}, ports: [{name: http, port: 81, targetPort: 8081}]}", freshVIP())),
		istio("VirtualService", "fig/door", route, "fig.door.test", to("hall.test", "")),
		istio("VirtualService", "shop/door", route, "a.door.test, window.test", to("hall.test", "")),
		istio("Gateway", "shop/other", server, "another", 82), istio("Gateway", "shop/door", server, "ingressgateway", 81))
	ip := m.gateway.pod.IP
	m.gateway.expect(t,
		probe{address: ip + ":8081", host: "a.door.test", want: "v1"},
		probe{address: ip + ":8081", host: "A.door.test:81", want: "v1"},
		probe{address: ip + ":8081", host: "window.test", want: "404"},
		probe{address: ip + ":8081", host: "fig.door.test", want: "404"},
		probe{host: "a.door.test", want: "404"},
		probe{address: ip + ":81", want: closed}, probe{address: ip + ":82", want: closed},
	)
	expect(t, m.sidecars, probe{host: "hall.test", want: "v1"}, probe{host: "a.door.test", want: "outside"})
}
