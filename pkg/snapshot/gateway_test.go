package snapshot_test

import (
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
