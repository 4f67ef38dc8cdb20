package snapshot_test

import (
	"maps"
	"slices"
	"testing"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

func TestAWildcardTLSRuleTakesEachOfAGatewaysHosts(t *testing.T) {
	c := newCompiler(t)
	c.put(service("plum/cart"),
		manifest(object.Gateway, "plum/edge", `spec: {selector: {app: edge}, servers: [
  {port: {name: tls, number: 443, protocol: TLS}, tls: {mode: PASSTHROUGH}, hosts: [a.example.test, b.example.test]}]}`),
		manifest(object.VirtualService, "plum/all", `spec: {hosts: ['*.example.test'], gateways: [edge],
  tls: [{match: [{sniHosts: ['*.example.test']}], route: [{destination: {host: cart}}]}]}`))
	s := c.subscribe(proxy(model.Gateway, "plum", "edge"))
	if names := serverNames(s.listener(t, "0.0.0.0_443")); !slices.Equal(names, []string{"a.example.test", "b.example.test"}) {
		t.Errorf("the chains match the names %q", names)
	}
}

func TestServersThatAGatewayCannotOpenAreLeftOut(t *testing.T) {
	c := newCompiler(t)
	c.put(service("plum/cart"),
		manifest(object.Gateway, "plum/edge", `spec: {selector: {app: edge}, servers: [
  {port: {name: udp, number: 53, protocol: UDP}, hosts: ['*']}, {port: {name: tcp, number: 53, protocol: HTTP}, hosts: ['*']},
  {port: {name: status, number: 15021, protocol: HTTP}, hosts: ['*']}]}`))
	all := c.subscribe(proxy(model.Gateway, "plum", "edge")).resources()
	if all["lds 0.0.0.0_53"] == nil || all["lds 0.0.0.0_15021"] != nil || len(c.problems) != 1 {
		t.Errorf("the gateway has %q, and the problems are %v", slices.Sorted(maps.Keys(all)), c.problems)
	}
}
