package snapshot_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/xds"
	"fairlead/test/adsclient"
)

// wantAddresses checks the endpoints of a subset of the Service plum/cart.
func (s *subscriber) wantAddresses(t *testing.T, subset string, want string) {
	t.Helper()
	assignment := decode(t, xds.Endpoint, s.resources()["eds outbound|80|"+subset+"|cart.plum.svc.cluster.local"])
	if got := strings.Join(adsclient.AddressesOf(assignment.(*endpointv3.ClusterLoadAssignment)), " "); got != want {
		t.Errorf("the endpoints of subset %q are %q, want %q", subset, got, want)
	}
}

func permutations(items []string) (all [][]string) {
	if len(items) <= 1 {
		return [][]string{items}
	}
	for i, first := range items {
		for _, rest := range permutations(slices.Concat(items[:i], items[i+1:])) {
			all = append(all, append([]string{first}, rest...))
		}
	}
	return all
}

func TestSlicesAndPodsMayArriveInAnyOrder(t *testing.T) {
	t.Parallel()
	pod := func(name, address, phase string) string {
		return manifest(object.Pod, "plum/"+name+", labels: {app: cart, version: "+name+", security.istio.io/tlsMode: istio}",
			"spec: {serviceAccountName: %s, containers: [{name: main}]}\nstatus: {phase: %s, podIP: %s}", name, phase, address)
	}
	var first resources
	for _, order := range permutations([]string{
		service("plum/cart"), slice("plum/cart", "10.2.0.1=old", "10.2.0.2=new", "10.2.0.3=failed"),
		pod("old", "10.2.0.1", "Running"), pod("new", "10.2.0.2", "Running"), pod("failed", "10.2.0.3", "Failed"),
	}) {
		c := newCompiler(t)
		c.put(manifest(object.DestinationRule, "plum/cart", "spec: {host: cart, subsets: [{name: new, labels: {version: new}}]}"))
		s := c.subscribe(proxy(model.Sidecar, "fig", "client"))
		for _, change := range order {
			c.put(change)
		}
		if first == nil {
			first = s.resources()
			s.wantAddresses(t, "", "10.2.0.1:8080 10.2.0.2:8080")
			s.wantAddresses(t, "new", "10.2.0.2:8080")
			if cluster := first["cds outbound|80||cart.plum.svc.cluster.local"]; !strings.Contains(string(cluster.Bytes()), "/ns/plum/sa/new") {
				t.Error("the cluster does not expect the Pod's identity")
			}
		}
		if keys := first.differing(s.resources(), sameBytes); len(keys) > 0 {
			t.Fatalf("%q differ after the order %q", keys, order)
		}
	}
}

func TestNoAddressOutlivesItsObjects(t *testing.T) {
	c := newCompiler(t)
	s := c.subscribe(proxy(model.Sidecar, "fig", "client"))
	var hundred []string
	for i := range 100 {
		hundred = append(hundred, fmt.Sprint("10.2.0.", i+1))
	}
	c.put(service("plum/cart"), slice("plum/cart", hundred...))
	c.put(slice("plum/cart", "10.2.0.7"))
	s.wantAddresses(t, "", "10.2.0.7:8080")

	c.remove(service("plum/cart"))
	c.remove(slice("plum/cart"))
	c.put(service("plum/cart"))
	s.wantAddresses(t, "", "")

	entry := func(name string) string {
		return manifest(object.WorkloadEntry, "plum/"+name, "spec: {address: 10.3.0.1, labels: {app: cart}}")
	}
	c.put(entry("one"), entry("two"))
	s.wantAddresses(t, "", "10.3.0.1:80")
	c.remove(entry("one"))
	s.wantAddresses(t, "", "10.3.0.1:80")
	c.remove(entry("two"))
	s.wantAddresses(t, "", "")
}

func TestAnAddressWithLeadingZerosIsNotSent(t *testing.T) {
	c := newCompiler(t)
	c.put(service("plum/cart"), slice("plum/cart", "10.2.0.1", "10.2.0.010"))
	c.subscribe(proxy(model.Sidecar, "fig", "client")).wantAddresses(t, "", "10.2.0.1:8080")
}

func TestAServiceEntryFindsAPodsPortByName(t *testing.T) {
	c := newCompiler(t)
	c.put(manifest(object.ServiceEntry, "plum/cart", `spec: {hosts: [cart.plum.svc.cluster.local], resolution: STATIC,
  workloadSelector: {labels: {app: cart}}, ports: [{name: web, number: 80, protocol: HTTP}]}`),
		manifest(object.Pod, "plum/one, labels: {app: cart}", `spec: {containers: [{name: main, ports: [{name: web, containerPort: 8000}]}]}
status: {podIP: 10.2.0.1, conditions: [{type: Ready, status: "True"}]}`))
	c.subscribe(proxy(model.Sidecar, "fig", "client")).wantAddresses(t, "", "10.2.0.1:8000")
}
