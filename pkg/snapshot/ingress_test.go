package snapshot_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/xds"
)

func hostIngress(i int) string {
	return manifest(object.Ingress, fmt.Sprint("plum/host-", i),
		"spec: {ingressClassName: edge, rules: [{host: host-%d.test, http: {paths: [{path: /, pathType: Prefix, backend: %s}]}}]}",
		i, fmt.Sprintf("{service: {name: s%d, port: {number: 80}}}", i/3))
}

// gatewayWithHosts has a Service for every three hosts, and one to spare.
func gatewayWithHosts(t failer, hosts int) (*compiler, *subscriber) {
	c := newCompiler(t)
	objects := []string{
		manifest(object.IngressClass, "/edge, annotations: {fairlead.io/gateway-selector: app=edge}",
			"spec: {controller: fairlead.io/ingress-controller}"),
	}
	for i := range hosts/3 + 1 {
		objects = append(objects, service(fmt.Sprint("plum/s", i)))
	}
	for i := range hosts {
		objects = append(objects, hostIngress(i))
	}
	c.put(objects...)
	gateway := proxy(model.Gateway, "istio-system", "edge")
	gateway.Traits.VirtualHosts = true
	return c, c.subscribe(gateway)
}

func TestANewIngressHostCostsOneVirtualHost(t *testing.T) {
	t.Parallel()
	cost := func(hosts int) uint64 {
		c, s := gatewayWithHosts(t, hosts)
		before := s.resources()
		runs := c.put(hostIngress(hosts))
		want := []string{fmt.Sprintf("vhds http.80/host-%d.test:80", hosts)}
		if rebuilt := before.differing(s.resources(), samePointer); !slices.Equal(rebuilt, want) {
			t.Errorf("rebuilt %q, want %q", rebuilt, want)
		}
		return runs
	}
	if small, large := cost(4), cost(601); large > 2*small {
		t.Errorf("a new host ran %d memos among few, and %d among many", small, large)
	}
}

func TestIngressBackendsGetAutomaticMutualTLS(t *testing.T) {
	c, s := gatewayWithHosts(t, 1)
	c.put(strings.Replace(hostIngress(1), "name: host-1", "name: host-1, annotations: {nginx.ingress.kubernetes.io/proxy-connect-timeout: '1'}", 1))
	clusters := slices.Collect(s.snapshot[xds.Cluster].All())
	if len(clusters) != 2 {
		t.Fatalf("there are %d clusters, want the mesh's and one with the timeout", len(clusters))
	}
	for _, r := range clusters {
		if cluster := decode(t, xds.Cluster, r).(*clusterv3.Cluster); len(cluster.GetTransportSocketMatches()) == 0 {
			t.Errorf("%s is always plaintext", r.Name())
		}
	}
}

func BenchmarkIngressHostAmong3000(b *testing.B) {
	c, _ := gatewayWithHosts(b, 3000)
	added := load(b, hostIngress(3000))
	removed := added
	removed.Object = nil
	for b.Loop() {
		c.apply(added)
		added, removed = removed, added
	}
}
