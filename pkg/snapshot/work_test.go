package snapshot_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/xds"
)

func service(id string) string {
	return manifest(object.Service, id, "spec: {selector: {app: cart}, ports: [{name: http, port: 80}]}")
}

// slice lists the endpoints of a Service. Each is an address, perhaps with "=" and the name of its Pod.
func slice(id string, members ...string) string {
	endpoints := make([]string, len(members))
	for i, member := range members {
		address, pod, hasPod := strings.Cut(member, "=")
		if endpoints[i] = "{addresses: [" + address + "]}"; hasPod {
			endpoints[i] = "{addresses: [" + address + "], targetRef: {kind: Pod, name: " + pod + "}}"
		}
	}
	_, name, _ := strings.Cut(id, "/")
	return manifest(object.EndpointSlice, id+", labels: {kubernetes.io/service-name: "+name+"}",
		"addressType: IPv4\nports: [{name: http, port: 8080}]\nendpoints: [%s]", strings.Join(endpoints, ", "))
}

func route(id, host, timeout string) string {
	return manifest(object.VirtualService, id, "spec: {hosts: [%s], http: [{timeout: %s, route: [{destination: {host: %[1]s}}]}]}", host, timeout)
}

// largeMesh has a Service, its slice and its route under each of the names n<i>/s<j>.
func largeMesh(namespaces, each int, metadata string) (objects []string) {
	for i := range namespaces * each {
		name := fmt.Sprint("s", i%each)
		id := fmt.Sprint("n", i/each, "/", name)
		objects = append(objects, service(id+metadata), slice(id, "10.2.0.1"), route(id+metadata, name, "1s"))
	}
	return objects
}

func TestChangesThatMeanNothingCostNothing(t *testing.T) {
	t.Parallel()
	c := newCompiler(t)
	c.put(largeMesh(10, 34, "")...)
	s := c.subscribe(proxy(model.Sidecar, "n0", "cart"))
	runs := c.put(largeMesh(10, 34, ", resourceVersion: '2', generation: 2, annotations: {synced: today}")...)
	runs += c.put(route("n0/s0", "s0", "1s") + "status: {observedGeneration: 2}")
	if runs != 0 || s.deliveries != 1 {
		t.Errorf("%d memos ran, and there were %d deliveries after the first", runs, s.deliveries-1)
	}
}

func TestAChangeCostsTheSameInALargerMesh(t *testing.T) {
	t.Parallel()
	changes := []struct{ manifest, rebuilt string }{
		{slice("n0/s0", "10.2.0.2"), "eds outbound|80||s0.n0.svc.cluster.local"},
		{slice("n0/s0"), "eds outbound|80||s0.n0.svc.cluster.local"},
		{route("n0/s0", "s0", "2s"), "vhds 80/s0.n0.svc.cluster.local:80"},
	}
	cost := func(namespaces, each, replicas int) (runs []uint64) {
		c := newCompiler(t)
		c.put(largeMesh(namespaces, each, "")...)
		var s *subscriber
		for i := range replicas {
			who := proxy(model.Sidecar, "n1", "client")
			who.Name, who.Traits.VirtualHosts = fmt.Sprint("client-", i), true
			s = c.subscribe(who)
		}
		for _, change := range changes {
			before := s.resources()
			runs = append(runs, c.put(change.manifest))
			if rebuilt := before.differing(s.resources(), samePointer); !slices.Equal(rebuilt, []string{change.rebuilt}) {
				t.Errorf("rebuilt %q, want only %s", rebuilt, change.rebuilt)
			}
		}
		return runs
	}
	// Which namespaces a scope is narrowed by rests on a seeded filter, and a false entry repeats a few steps.
	small, large := cost(2, 2, 1), cost(20, 10, 50)
	for i := range changes {
		if large[i] > 2*small[i] {
			t.Errorf("the changes ran %v memos in a small mesh, and %v in a large one", small, large)
		}
	}
}

func TestANamespaceThatIsNotImportedChangesNothing(t *testing.T) {
	c := newCompiler(t)
	c.put(service("fig/pay"), slice("fig/pay", "10.2.0.1"), manifest(object.Sidecar, "fig/default", "spec: {egress: [{hosts: ['./*']}]}"))
	scoped, open := c.subscribe(proxy(model.Sidecar, "fig", "client")), c.subscribe(proxy(model.Sidecar, "pear", "client"))
	for _, change := range []string{
		service("plum/cart"), slice("plum/cart", "10.2.0.2"),
		route("plum/capture", "pay.fig.svc.cluster.local", "9s"),
		manifest(object.ServiceEntry, "plum/capture", "spec: {hosts: [pay.fig], resolution: DNS, ports: [{name: http, number: 80, protocol: HTTP}]}"),
		manifest(object.DestinationRule, "plum/capture",
			"spec: {host: '*.svc.cluster.local', trafficPolicy: {tls: {mode: DISABLE}, loadBalancer: {simple: RANDOM}}}"),
	} {
		before, openBefore := scoped.resources(), open.resources()
		c.put(change)
		if changed := before.differing(scoped.resources(), sameBytes); len(changed) > 0 {
			t.Errorf("%s changed %q", change, changed)
		}
		if len(openBefore.differing(open.resources(), sameBytes)) == 0 {
			t.Errorf("%s changed nothing for a proxy that sees it", change)
		}
	}
}

func TestRollingAHeadlessServiceLeavesRoutesAlone(t *testing.T) {
	c := newCompiler(t)
	c.put(manifest(object.Service, "plum/logs", "spec: {clusterIP: None, ports: [{name: http, port: 80}]}"), slice("plum/logs", "10.2.0.1"),
		manifest(object.Gateway, "plum/edge",
			"spec: {selector: {app: edge}, servers: [{port: {name: http, number: 80, protocol: HTTP}, hosts: ['*']}]}"),
		manifest(object.VirtualService, "plum/logs", "spec: {hosts: ['*'], gateways: [edge], http: [{route: [{destination: {host: logs}}]}]}"))
	for i, role := range []model.Role{model.Gateway, model.Sidecar} {
		s := c.subscribe(proxy(role, "plum", "edge"))
		before := s.resources()
		c.put(slice("plum/logs", fmt.Sprint("10.2.1.", i)))
		for _, key := range before.differing(s.resources(), sameBytes) {
			if !strings.HasPrefix(key, "eds ") {
				t.Errorf("%s changed", key)
			}
		}
	}
}

func TestChurnLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	c := newCompiler(t)
	entry := func(i int) string {
		return manifest(object.WorkloadEntry, "plum/vm", "spec: {address: 10.3.%d.%d, labels: {app: cart}}", i/250, i%250+1)
	}
	empty := c.Stats().Results
	c.put(service("plum/cart"), entry(0))
	resident := c.subscribe(proxy(model.Sidecar, "plum", "client"))
	baseline := c.Stats().Results
	for i := range 200 {
		visitor := c.subscribe(proxy(model.Role(i%3), "plum", fmt.Sprint("visitor-", i)))
		c.put(entry(i + 1))
		visitor.Close()
	}
	if held := c.Stats().Results; held != baseline || resident.deliveries != 201 {
		t.Errorf("%d results are held after %d deliveries, and %d were at first", held, resident.deliveries, baseline)
	}
	resident.Close()
	c.remove(service("plum/cart"))
	if held := c.Stats().Results; held != empty {
		t.Errorf("%d results are held with nothing left to serve, and %d were at first", held, empty)
	}
}

func TestAFailingTranslationHarmsNoOtherAndIsNotRetried(t *testing.T) {
	c := newCompiler(t)
	healthy := c.subscribe(proxy(model.Sidecar, "plum", "client"))
	// The server never passes on a proxy without an address, and looking for its workload panics.
	broken := c.Subscribe(model.Proxy{Name: "broken", Namespace: "plum"}, nil, func(*xds.Snapshot, *time.Time) {
		t.Error("a failed translation was delivered")
	})
	defer broken.Close()
	if strings.Count(c.log.String(), "translation failed") != 1 {
		t.Fatalf("the log is %q", c.log.String())
	}
	c.log.Reset()
	c.put(service("plum/cart"))
	c.put(slice("plum/cart", "10.2.0.1"))
	if healthy.deliveries != 3 {
		t.Errorf("the other proxy had %d deliveries, want 3", healthy.deliveries)
	}
}
