package snapshot_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	tcpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/xds"
	"fairlead/test/adsclient"
)

func TestAVirtualServiceWithNoRuleForACallYieldsToTheNext(t *testing.T) {
	routes := func(name, match string) string {
		return manifest(object.VirtualService, "plum/"+name,
			"spec: {hosts: [cart], http: [{match: [%s], route: [{destination: {host: cart, subset: %s}}]}]}", match, name)
	}
	c := newCompiler(t)
	c.put(manifest(object.Service, "plum/cart", "spec: {ports: [{name: http-a, port: 80}, {name: http-b, port: 81}]}"),
		routes("a", "{port: 80}"), routes("b", "{sourceLabels: {app: tester}}"), routes("c", "{port: 81}"))
	for _, test := range []struct{ app, port, subset string }{{"client", "80", "a"}, {"client", "81", "c"}, {"tester", "81", "b"}} {
		s := c.subscribe(proxy(model.Sidecar, "plum", test.app))
		host := decode(t, xds.Route, s.resources()["rds "+test.port]).(*routev3.RouteConfiguration).GetVirtualHosts()[0]
		want := fmt.Sprintf("outbound|%s|%s|cart.plum.svc.cluster.local", test.port, test.subset)
		if got := adsclient.ClustersOf(host); !slices.Equal(got, []string{want}) {
			t.Errorf("%s is routed to %s, want %s", test.app, got, want)
		}
	}
}

func (s *subscriber) listener(t *testing.T, name string) *listenerv3.Listener {
	t.Helper()
	return decode(t, xds.Listener, s.resources()["lds "+name]).(*listenerv3.Listener)
}

func tcpProxyOf(t *testing.T, chain *listenerv3.FilterChain) *tcpv3.TcpProxy {
	t.Helper()
	forwarding := &tcpv3.TcpProxy{}
	filters := chain.GetFilters()
	if err := filters[len(filters)-1].GetTypedConfig().UnmarshalTo(forwarding); err != nil {
		t.Fatal(err)
	}
	return forwarding
}

func serverNames(listener *listenerv3.Listener) (names []string) {
	for _, chain := range listener.GetFilterChains() {
		names = append(names, chain.GetFilterChainMatch().GetServerNames()...)
	}
	slices.Sort(names)
	return names
}

func TestTLSHostsThatShareARangeAreToldApartByServerName(t *testing.T) {
	for _, address := range []string{"10.9.0.0/16", "0.0.0.0/0", "0.0.0.0"} {
		c := newCompiler(t)
		c.put(manifest(object.ServiceEntry, "plum/apis",
			"spec: {hosts: [a.test, b.test], addresses: [%s], ports: [{name: tls, number: 443, protocol: TLS}]}", address))
		s := c.subscribe(proxy(model.Sidecar, "plum", "client"))
		requireWellFormed(t, s)
		if names := serverNames(s.listener(t, "0.0.0.0_443")); !slices.Equal(names, []string{"a.test", "b.test"}) {
			t.Errorf("at %s, the chains match the names %q", address, names)
		}
	}
}

func TestATLSRuleMayRouteOneNameOfAWildcardService(t *testing.T) {
	c := newCompiler(t)
	s := c.subscribe(proxy(model.Sidecar, "plum", "client"))
	c.put(service("plum/egress"),
		manifest(object.ServiceEntry, "plum/all", "spec: {hosts: ['*.example.test'], ports: [{name: tls, number: 443, protocol: TLS}]}"))
	c.put(manifest(object.VirtualService, "plum/one",
		"spec: {hosts: [a.example.test], tls: [{match: [{sniHosts: [a.example.test]}], route: [{destination: {host: egress}}]}]}"))
	requireWellFormed(t, s)
	got := map[string]string{}
	for _, chain := range s.listener(t, "0.0.0.0_443").GetFilterChains() {
		got[chain.GetFilterChainMatch().GetServerNames()[0]] = tcpProxyOf(t, chain).GetCluster()
	}
	want := map[string]string{"a.example.test": "outbound|80||egress.plum.svc.cluster.local", "*.example.test": "outbound|443||*.example.test"}
	if !maps.Equal(got, want) {
		t.Errorf("the names go to %v, want %v", got, want)
	}
}

func TestAnEgressListenerOnAUnixSocketLeavesOtherPortsAlone(t *testing.T) {
	const tcp = "{port: {name: tcp, number: 9000, protocol: TCP}, hosts: [./*]}"
	const socket = "{port: {name: http, number: 0, protocol: HTTP}, bind: 'unix:///run/a', captureMode: NONE, hosts: ['*/*']}"
	c := newCompiler(t)
	c.put(service("plum/cart"), manifest(object.Sidecar, "plum/default", "spec: {egress: [%s]}", tcp))
	s := c.subscribe(proxy(model.Sidecar, "plum", "client"))
	before := s.resources()
	c.put(manifest(object.Sidecar, "plum/default", "spec: {egress: [%s, %s]}", socket, tcp))
	if keys := before.differing(s.resources(), sameBytes); len(keys) > 0 {
		t.Errorf("the listener changed %q", keys)
	}
}

func TestAnInboundListenerKeepsItsAddressFromOutboundOnes(t *testing.T) {
	c := newCompiler(t)
	c.put(service("plum/cart"), slice("plum/peers", "10.1.0.1"),
		manifest(object.Service, "plum/peers", "spec: {clusterIP: None, ports: [{name: http, port: 8080, appProtocol: tcp}]}"),
		manifest(object.Sidecar, "plum/default", `spec: {ingress: [
  {port: {name: http, number: 80, protocol: HTTP}, bind: 0.0.0.0, captureMode: NONE, defaultEndpoint: '127.0.0.1:81'},
  {port: {name: tcp, number: 8080, protocol: TCP}, captureMode: NONE, defaultEndpoint: '127.0.0.1:8081'}]}`))
	s := c.subscribe(proxy(model.Sidecar, "plum", "client"))
	requireWellFormed(t, s)
	for _, name := range []string{"0.0.0.0_80", "10.1.0.1_8080"} {
		if direction := s.listener(t, name).GetTrafficDirection().String(); direction != "INBOUND" {
			t.Errorf("%s is %s", name, direction)
		}
	}
}

func TestTheLimitOnAConnectionsAgeHoldsForTCP(t *testing.T) {
	c := newCompiler(t)
	c.put(manifest(object.Service, "plum/db", "spec: {clusterIP: 10.96.0.1, ports: [{name: tcp, port: 9000}]}"),
		manifest(object.DestinationRule, "plum/db", "spec: {host: db, trafficPolicy: {connectionPool: {tcp: {maxConnectionDuration: 60s}}}}"))
	chain := c.subscribe(proxy(model.Sidecar, "plum", "client")).listener(t, "10.96.0.1_9000").GetDefaultFilterChain()
	if age := tcpProxyOf(t, chain).GetMaxDownstreamConnectionDuration(); age.GetSeconds() != 60 {
		t.Errorf("connections may last %v", age)
	}
}
