package snapshot_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/xds"
)

func (c *compiler) reports(parts ...string) bool {
	for problem := range c.problems {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(problem.String(), part) }) {
			return true
		}
	}
	return false
}

func TestAPolicyEditCostsOnlyTheWorkloadsThatItSelects(t *testing.T) {
	t.Parallel()
	policy := func(app, caller string) string {
		return manifest(object.AuthorizationPolicy, "plum/"+app,
			"spec: {selector: {matchLabels: {app: %s}}, rules: [{from: [{source: {namespaces: [%s]}}]}]}", app, caller)
	}
	cost := func(apps int) uint64 {
		c := newCompiler(t)
		var subscribers []*subscriber
		for i := range apps {
			c.put(policy(fmt.Sprint("app", i), "fig"))
			subscribers = append(subscribers, c.subscribe(proxy(model.Sidecar, "plum", fmt.Sprint("app", i))))
		}
		before := subscribers[0].resources()
		runs := c.put(policy("app0", "pear"))
		if rebuilt := before.differing(subscribers[0].resources(), samePointer); !slices.Equal(rebuilt, []string{"lds virtualInbound"}) {
			t.Errorf("the edit rebuilt %q", rebuilt)
		}
		if slices.ContainsFunc(subscribers[1:], func(s *subscriber) bool { return s.deliveries != 1 }) {
			t.Error("a workload that the policy does not select was woken")
		}
		return runs
	}
	if few, many := cost(2), cost(200); few != many {
		t.Errorf("the edit ran %d memos among 2 workloads, and %d among 200", few, many)
	}
}

func TestPoliciesThatCannotBeFollowedAreReportedWithoutAProxy(t *testing.T) {
	for want, text := range map[string]string{
		`no usable authorizer "gone"`: manifest(object.AuthorizationPolicy, "plum/a", "spec: {action: CUSTOM, provider: {name: gone}, rules: [{}]}"),
		"more than 1024 bytes": manifest(object.AuthorizationPolicy, "plum/a",
			"spec: {rules: [{to: [{operation: {paths: [%s]}}]}]}", strings.Repeat("/a", 513)),
		"OpenID discovery": manifest(object.RequestAuthentication, "plum/a", "spec: {jwtRules: [{issuer: a}]}"),
		"no waypoints":     manifest(object.RequestAuthentication, "plum/a", "spec: {targetRefs: [{kind: Service, name: a}]}"),
	} {
		c := newCompiler(t)
		if c.put(text); !c.reports("plum/a", want) {
			t.Errorf("%q is not among %v", want, c.problems)
		}
		if c.remove(text); len(c.problems) > 0 {
			t.Errorf("without the policy, the problems are %v", c.problems)
		}
	}
}

func TestWhatAGRPCClientCannotHonourIsReported(t *testing.T) {
	c := newCompiler(t)
	c.put(service("plum/cart"),
		manifest(object.VirtualService, "plum/cart",
			"spec: {hosts: [cart], http: [{timeout: 1s, rewrite: {uri: /a}, route: [{destination: {host: cart}}]}]}"),
		manifest(object.DestinationRule, "plum/cart", `spec: {host: cart, trafficPolicy: {loadBalancer: {simple: RANDOM},
  connectionPool: {http: {http2MaxRequests: 9}}, outlierDetection: {interval: 1s, minHealthPercent: 5}}}`))
	if c.subscribe(proxy(model.Sidecar, "plum", "web")); len(c.problems) > 0 {
		t.Fatalf("without a gRPC client, the problems are %v", c.problems)
	}
	caller := proxy(model.GRPC, "plum", "client")
	caller.demand = map[xds.Type][]string{xds.Listener: {"cart:80"}}
	c.subscribe(caller)
	if len(c.problems) != 3 || !c.reports("spec.http[0].rewrite") || !c.reports("outlierDetection.minHealthPercent") || !c.reports("RANDOM") {
		t.Errorf("the problems are %v", c.problems)
	}
}

func TestEveryAdmittedSpellingOfADryRunIsOne(t *testing.T) {
	listener := func(value string) *xds.Resource {
		c := newCompiler(t)
		c.put(manifest(object.AuthorizationPolicy, "plum/a, annotations: {istio.io/dry-run: '"+value+"'}", "spec: {action: DENY, rules: [{}]}"))
		return c.subscribe(proxy(model.Sidecar, "plum", "web")).resources()["lds virtualInbound"]
	}
	for value, dry := range map[string]bool{"True": true, "1": true, "false": false} {
		if sameBytes(listener(value), listener("true")) != dry {
			t.Errorf("%q: want a dry run: %v", value, dry)
		}
	}
}

func TestAnotherNamespaceCannotSayWhereKeysComeFrom(t *testing.T) {
	for _, host := range []string{"login.test", "alias.plum.svc.cluster.local"} {
		for namespace, trusted := range map[string]bool{"plum": true, "istio-system": true, "fig": false} {
			c := newCompiler(t)
			c.put(manifest(object.RequestAuthentication, "plum/a", "spec: {jwtRules: [{issuer: a, jwksUri: 'https://%s/keys'}]}", host),
				manifest(object.Service, "plum/alias", "spec: {type: ExternalName, externalName: login.test}"))
			s, key := c.subscribe(proxy(model.Sidecar, "plum", "web")), "cds jwks|443|https|"+host
			byDNS := s.resources()[key]
			c.put(manifest(object.DestinationRule, namespace+"/login", "spec: {host: login.test, trafficPolicy: {tls: {mode: SIMPLE, insecureSkipVerify: true}}}"),
				manifest(object.ServiceEntry, namespace+"/login",
					"spec: {hosts: [login.test], ports: [{name: tls, number: 443}], resolution: STATIC, endpoints: [{address: 10.2.0.1}]}"))
			if moved := !sameBytes(byDNS, s.resources()[key]); moved != trusted || c.reports("plum/a", "by DNS") == trusted {
				t.Errorf("%s moved the keys of %s: %v; the problems are %v", namespace, host, moved, c.problems)
			}
		}
	}
}
