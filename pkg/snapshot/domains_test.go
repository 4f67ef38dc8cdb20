package snapshot_test

import (
	"slices"
	"strings"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/xds"
)

func TestADomainHasOneOwnerAndTheLoserIsTold(t *testing.T) {
	entry := func(name, host, resolution string) string {
		return manifest(object.ServiceEntry, "plum/"+name,
			"spec: {hosts: [%s], resolution: %s, ports: [{name: http, number: 80, protocol: HTTP}]}", host, resolution)
	}
	for _, test := range []struct{ winner, loser, domain, host string }{
		{entry("short", "cart.plum", "DNS"), service("plum/cart"), "cart.plum", "cart.plum:80"},
		{entry("first", "API.example.test", "DNS"), entry("second", "api.example.test", "NONE"), "api.example.test", "api.example.test:80"},
	} {
		for _, order := range permutations([]string{test.winner, test.loser}) {
			c := newCompiler(t)
			s := c.subscribe(proxy(model.Sidecar, "plum", "client"))
			c.put(order[0])
			c.put(order[1])
			requireWellFormed(t, s)

			var owners []string
			for _, host := range decode(t, xds.Route, s.resources()["rds 80"]).(*routev3.RouteConfiguration).GetVirtualHosts() {
				if slices.Contains(host.GetDomains(), test.domain) {
					owners = append(owners, host.GetName())
				}
			}
			if !slices.Equal(owners, []string{test.host}) {
				t.Errorf("%s belongs to %q, want %s", test.domain, owners, test.host)
			}
			told := false
			for problem := range c.problems {
				told = told || problem.Object == load(t, test.loser).Ref && strings.Contains(problem.Message, test.domain)
			}
			if !told {
				t.Errorf("the loser of %s is not among %v", test.domain, c.problems)
			}
			if c.remove(test.winner); len(c.problems) > 0 {
				t.Errorf("without the conflict, the problems are %v", c.problems)
			}
		}
	}
}
