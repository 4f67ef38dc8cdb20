package ingress_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"fairlead/test/rig"
)

func (w *world) specification(t *testing.T) []scenario {
	outside, _, _ := strings.Cut(echoBackend(t, "outside"), ":")
	return []scenario{{
		name: "path types",
		objects: objects(ingress{name: "paths", rules: []string{
			"exact.test/foo Exact a", "slash.test/foo/ Exact a", "slash.test/aaa/bbb/ b",
			"prefix.test/foo a", "prefix.test/aaa/bbb b", "prefix.test/aaa c",
			"specific.test/one ImplementationSpecific a", "specific.test/all/* ImplementationSpecific b",
		}}),
		probes: []probe{
			{url: "exact.test/foo?x=1", want: "a", uri: "/foo?x=1", sees: texts{"Host": "exact.test"}},
			{url: "exact.test/foo/", want: "404"}, {url: "exact.test/FOO", want: "404"}, {url: "exact.test/bar", want: "404"},
			{url: "slash.test/foo/", want: "a"}, {url: "slash.test/foo", want: "404"},
			{url: "slash.test/aaa/bbb", want: "b"}, {url: "slash.test/aaa/bbb/", want: "b"},
			{url: "prefix.test/foo", want: "a"}, {url: "prefix.test/foo/", want: "a"}, {url: "prefix.test/FOO", want: "404"},
			{url: "prefix.test/aaa/bbb", want: "b"}, {url: "prefix.test/aaa/bbb/ccc", want: "b"},
			{url: "prefix.test/aaa/ccc", want: "c"}, {url: "prefix.test/aaa/bbbxyz", want: "c"}, {url: "prefix.test/aaaccc", want: "404"},
			{url: "specific.test/one", want: "a"}, {url: "specific.test/one/x", want: "404"},
			{url: "specific.test/all/x", want: "b"}, {url: "specific.test/allx", want: "404"},
		},
	}, {
		name: "precedence across Ingresses",
		objects: objects(
			ingress{name: "order-1", rules: []string{"order.test a", "order.test/api/ b"}},
			ingress{name: "order-2", rules: []string{"order.test/api Exact c", "order.test c"}}),
		probes: []probe{
			{url: "order.test/api", want: "c"}, {url: "order.test/api/", want: "b"}, {url: "order.test/api/x", want: "b"},
			{url: "order.test/apix", want: "a"},
		},
		reports: [][]string{{"plum/order-2", "spec.rules[1]", "plum/order-1 already routes"}},
	}, {
		name:    "a wildcard stands for one label",
		objects: objects(ingress{name: "wild", rules: []string{"*.wild.test a", "own.wild.test/only b"}}),
		probes: []probe{
			{url: "x.wild.test", want: "a", sees: texts{"Host": "x.wild.test"}}, {url: "X.Wild.Test:80", want: "a"},
			{url: "x.y.wild.test", want: "404"}, {url: "wild.test", want: "404"},
			{url: "own.wild.test/only", want: "b"}, {url: "own.wild.test", want: "404"},
		},
	}, {
		name:    "a default backend beside rules",
		objects: objects(ingress{name: "own-default", class: "nginx", rules: []string{"own-default.test/x a"}, fallback: "b"}),
		probes:  []probe{{url: "own-default.test/x", want: "a"}, {url: "own-default.test/y", want: "b"}, {url: "nobody.test", want: "404"}},
	}, {
		name: "what is missing answers 503",
		objects: objects(
			ingress{name: "fig/missing-1", rules: []string{"missing.test f"}},
			ingress{name: "missing-2", rules: []string{"missing.test/service f", "missing.test/port a:81", "missing.test/bucket x:resource"}}),
		probes: []probe{
			{url: "missing.test", want: "f"},
			{url: "missing.test/service", want: "503"}, {url: "missing.test/port", want: "503"}, {url: "missing.test/bucket", want: "503"},
		},
		reports: [][]string{{"missing-2", "Service plum/f does not exist"}, {"missing-2", "no TCP port 81"}, {"missing-2", "only a Service"}},
	}, {
		name:    "a named port follows its Service",
		objects: objects(ingress{name: "named", rules: []string{"named.test late:web"}}),
		probes:  []probe{{url: "named.test", want: "503"}},
		reports: [][]string{{"plum/named", "Service plum/late does not exist"}},
		then: func(t *testing.T) {
			for port, name := range map[int]string{80: "early", 8080: "renumbered"} {
				w.Put(t, "late", service("late", "web", port, echoBackend(t, name)))
				w.expect(t, probe{url: "named.test", want: name})
			}
			w.Put(t, "late", service("late", "other", 80, echoBackend(t, "other")))
			w.expect(t, probe{url: "named.test", want: "503"})
		},
	}, {
		name: "ExternalName",
		objects: objects(externalName("outside", outside), externalName("neighbour", "f.fig.svc.cluster.local"),
			ingress{name: "external", rules: []string{"external.test/outside outside:8080", "external.test/neighbour neighbour"}}),
		probes: []probe{{url: "external.test/outside", want: "outside"}, {url: "external.test/neighbour", want: "f"}},
	}, {
		name:    "requests reach every endpoint",
		objects: objects(pool(t, "ten", 10), annotated("ten", "ten", nil)),
		then: func(t *testing.T) {
			rig.Eventually(t, func() error {
				if counts := w.tally(probe{url: "ten.test"}, 100); len(counts) != 10 || counts["ten0"] == 0 {
					return fmt.Errorf("outcomes are %v", counts)
				}
				return nil
			})
		},
	}, {
		name: "a DestinationRule applies",
		objects: objects(pool(t, "hashed", 5), annotated("hashed", "hashed", nil),
			istio("DestinationRule", "hashed", "{host: hashed, trafficPolicy: {loadBalancer: {consistentHash: {httpHeaderName: user}}}}")),
		then: func(t *testing.T) { w.awaitOneBackend(t, probe{url: "hashed.test", header: texts{"User": "7"}}) },
	}, {
		name: "WebSockets, with and without a limit on bodies",
		objects: objects(service("socket", "web", 80, serve(t, nil, upgrading)),
			annotated("socket", "socket", nil), annotated("small-socket", "socket", texts{"proxy-body-size": "1k"})),
		then: func(t *testing.T) {
			rig.Eventually(t, func() error { return w.useWebSocket("socket.test") })
			rig.Eventually(t, func() error { return w.useWebSocket("small-socket.test") })
		},
	}, {
		name:    "gRPC",
		objects: objects(service("rpc", "grpc", 80, serveGRPC(t, nil)), annotated("rpc", "rpc", nil)),
		then:    func(t *testing.T) { w.expectGRPC(t, "rpc.test") },
	}, {
		name: "beside an Istio Gateway",
		objects: objects(w.tlsSecret(t, "istio-system/beside", "*.beside.test"), w.tlsSecret(t, "beside", "*.beside.test"),
			istio("Gateway", "beside", `{selector: {istio: ingressgateway}, servers: [`+
				`{port: {number: 80, name: http, protocol: HTTP}, hosts: [istio.beside.test, both.beside.test]},`+
				`{port: {number: 443, name: https, protocol: HTTPS}, hosts: [istio.beside.test], tls: {mode: SIMPLE, credentialName: beside}}]}`),
			istio("VirtualService", "beside", `{hosts: ["*.beside.test"], gateways: [beside], http: [{route: [{destination: {host: a}}]}]}`),
			ingress{name: "beside", rules: []string{"ingress.beside.test b", "both.beside.test/ingress b"}, tls: []string{"beside ingress.beside.test"}}),
		probes: []probe{
			{url: "istio.beside.test", want: "a"}, {url: "ingress.beside.test", want: "b"},
			{url: "both.beside.test", want: "a"}, {url: "both.beside.test/ingress", want: "b"},
			{url: "https://ingress.beside.test", want: "b", certificate: "beside"},
			{url: "https://istio.beside.test", serverName: "ingress.beside.test", want: "421"},
			{url: "https://ingress.beside.test", serverName: "istio.beside.test", want: "421", certificate: "istio-system/beside"},
		},
		reports: [][]string{{"Ingress plum/beside", "both.beside.test", "already has routes"}},
	}}
}

func (g *gateway) awaitOneBackend(t *testing.T, p probe) {
	t.Helper()
	rig.Eventually(t, func() error {
		if counts := g.tally(p, 20); len(counts) != 1 || counts["404"]+counts["503"]+counts[refused] > 0 {
			return fmt.Errorf("%s: outcomes are %v, want one backend", p.url, counts)
		}
		return nil
	})
}

func (g *gateway) useWebSocket(host string) error {
	request, err := http.NewRequest(http.MethodGet, "http://"+host, http.NoBody)
	if err != nil {
		return err
	}
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	response, err := g.transport(probe{}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	socket, upgraded := response.Body.(io.ReadWriter)
	if !upgraded {
		return fmt.Errorf("%s answered %s", host, response.Status)
	}
	sent, received := bytes.Repeat([]byte("frame"), 1000), make([]byte, 5000)
	if _, err := socket.Write(sent); err != nil {
		return err
	}
	if _, err := io.ReadFull(socket, received); err != nil || !bytes.Equal(sent, received) {
		return fmt.Errorf("%s did not send the frames back: %w", host, err)
	}
	return nil
}

func (g *gateway) expectGRPC(t *testing.T, host string) {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+host+":80", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return g.dial(ctx, "", address) }))
	rig.Check(t, err)
	defer conn.Close()
	rig.Eventually(t, func() error {
		_, err := healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{})
		return err
	})
}
