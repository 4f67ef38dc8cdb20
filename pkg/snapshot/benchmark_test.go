package snapshot_test

import (
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"time"

	"fairlead/pkg/mesh"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/snapshot"
	"fairlead/pkg/source"
	"fairlead/pkg/xds"
)

// meshShape is a mesh in which one thing is unusually large.
type meshShape struct {
	name                                 string
	namespaces, services, ports, proxies int
	// endpoints and rules are those of the service that changes.
	endpoints, rules int
	protocol         string
	scoped, gateway  bool
}

// BenchmarkChange times translation alone, from a change to the last proxy's snapshot. test/bench adds the network.
func BenchmarkChange(b *testing.B) {
	usual := meshShape{namespaces: 50, services: 1000, ports: 1, proxies: 2000, endpoints: 2, rules: 1, protocol: "http"}
	with := func(name string, edit func(*meshShape)) meshShape {
		shape := usual
		shape.name = name
		edit(&shape)
		return shape
	}
	for _, shape := range []meshShape{
		with("usual", func(*meshShape) {}),
		with("10000 services", func(s *meshShape) { s.services, s.namespaces = 10_000, 500 }),
		with("1000 namespaces", func(s *meshShape) { s.namespaces = 1000 }),
		with("1000 Sidecars", func(s *meshShape) { s.namespaces, s.scoped = 1000, true }),
		with("20 ports", func(s *meshShape) { s.ports = 20 }),
		with("sniffed ports", func(s *meshShape) { s.protocol = "web" }),
		with("5000 endpoints", func(s *meshShape) { s.endpoints = 5000 }),
		with("2000 rules", func(s *meshShape) { s.rules = 2000 }),
		with("gateway of 3000 hosts", func(s *meshShape) { s.services, s.gateway, s.proxies = 3000, true, 2 }),
	} {
		b.Run(shape.name, func(b *testing.B) {
			compiler, delivered := shape.start(b)
			for _, change := range []struct {
				name     string
				manifest func(variant int) string
			}{
				{"endpoint", func(variant int) string { return shape.slice(0, shape.endpoints+variant) }},
				{"route", func(variant int) string { return shape.routes(0, shape.rules, variant) }},
				{"service", func(variant int) string { return shape.service(0, variant) }},
			} {
				variants := [][]source.Change{changesIn(b, change.manifest(1)), changesIn(b, change.manifest(0))}
				b.Run(change.name, func(b *testing.B) {
					before := *delivered
					for b.Loop() {
						compiler.Apply(variants[0])
						variants[0], variants[1] = variants[1], variants[0]
					}
					if *delivered == before {
						b.Fatal("the change reached no proxy")
					}
				})
			}
		})
	}
}

func (s meshShape) start(b *testing.B) (_ *snapshot.Compiler, delivered *int) {
	compiler := snapshot.New(snapshot.Options{
		Options:   mesh.Options{Domain: "cluster.local", Namespace: "istio-system"},
		OnProblem: func(model.Problem, bool) {}, OnSecret: func(model.Ref, bool) {}, Log: slog.New(slog.DiscardHandler),
	})
	manifests := []string{s.slice(0, s.endpoints), s.routes(0, s.rules, 0)}
	for i := range s.services {
		if manifests = append(manifests, s.service(i, 0)); i > 0 {
			manifests = append(manifests, s.slice(i, 2))
		}
		if i > 0 && (s.gateway || i%10 == 0) {
			manifests = append(manifests, s.routes(i, 1, 0))
		}
	}
	manifests = append(manifests, `{apiVersion: networking.istio.io/v1, kind: Gateway, metadata: {name: front, namespace: n0},
  spec: {servers: [{port: {name: http, number: 80, protocol: HTTP}, hosts: ["*"]}]}}`)
	if s.scoped {
		manifests = append(manifests, `{apiVersion: networking.istio.io/v1, kind: Sidecar, metadata: {name: default, namespace: istio-system},
  spec: {egress: [{hosts: ["./*", "n0/*"]}]}}`)
	}
	compiler.Apply(changesIn(b, strings.Join(manifests, "\n---\n")))

	delivered = new(int)
	for i := range s.proxies {
		proxy := model.Proxy{
			Name: fmt.Sprint("p", i), Namespace: fmt.Sprint("n", i%s.services%s.namespaces), IPs: model.ListOf(numberedAddress(20, i)),
			Labels: model.LabelsOf(map[string]string{"app": fmt.Sprint("s", i%s.services)}),
			Traits: model.Traits{IPv4: true, VirtualHosts: true, Credentials: model.AgentCredentials},
		}
		if s.gateway {
			proxy.Role = model.Gateway
		}
		compiler.Subscribe(proxy, nil, func(*xds.Snapshot, *time.Time) { *delivered++ })
	}
	return compiler, delivered
}

func (s meshShape) service(i, variant int) string {
	var list strings.Builder
	for port := range s.ports {
		fmt.Fprintf(&list, "{name: %s-%d, port: %d, appProtocol: %s},", s.protocol, port, 80+port, []string{s.protocol, "http2"}[variant])
	}
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: s%d, namespace: n%d}, "+
		"spec: {clusterIP: %s, selector: {app: s%[1]d}, ports: [%[4]s]}}",
		i, i%s.namespaces, numberedAddress(96, i), &list)
}

func (s meshShape) slice(i, endpoints int) string {
	var list strings.Builder
	for n := range endpoints {
		fmt.Fprintf(&list, "{addresses: [%s]},", numberedAddress(30, 2*i+n))
	}
	return fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [{name: %s-0, port: 80}], endpoints: [%s],
  metadata: {name: s%d, namespace: n%d,
    labels: {kubernetes.io/service-name: s%[3]d, endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io}}}`,
		s.protocol, &list, i, i%s.namespaces)
}

func (s meshShape) routes(i, rules, variant int) string {
	var list strings.Builder
	for rule := range rules {
		fmt.Fprintf(&list, "{match: [{uri: {prefix: /r%d/}}], timeout: %ds, route: [{destination: {host: s%d, port: {number: 80}}}]},",
			rule, 1+variant/(rule+1), i)
	}
	return fmt.Sprintf("{apiVersion: networking.istio.io/v1, kind: VirtualService, metadata: {name: s%d, namespace: n%d}, "+
		"spec: {hosts: [s%[1]d], gateways: [mesh, n0/front], http: [%[3]s]}}",
		i, i%s.namespaces, &list)
}

func numberedAddress(network byte, n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, network, byte(n >> 8), byte(n)})
}

func changesIn(b *testing.B, manifest string) (changes []source.Change) {
	documents, problems := object.Parse("mesh.yaml", []byte(manifest))
	for _, document := range documents {
		changes, problems = append(changes, source.Change{Ref: document.Ref, Object: document.Object}), append(problems, document.Problems...)
	}
	if len(problems) > 0 {
		b.Fatal(problems[0])
	}
	return changes
}
