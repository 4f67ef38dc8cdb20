package registry

import (
	"fmt"
	"strings"
	"testing"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

const cart = `{apiVersion: v1, kind: Service, metadata: {name: cart}, spec: {selector: {app: cart}, clusterIPs: [10.96.0.1, "fd00::1"],
  ports: [{name: http, port: 80, targetPort: web}]}}`

func endpointSlice(name, family, endpoints string) string {
	return fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: %s, labels: {kubernetes.io/service-name: cart}},
  addressType: %s, ports: [{name: http, port: 8080}], endpoints: [%s]}`, name, family, endpoints)
}

func networkingObject(kind, name, spec string) string {
	return fmt.Sprintf("{apiVersion: networking.istio.io/v1, kind: %s, metadata: {name: %s}, spec: {%s}}", kind, name, spec)
}

func serviceEntry(name, spec string) string {
	return networkingObject("ServiceEntry", name, "hosts: [cart.default.svc.cluster.local], ports: [{name: http, number: 80, protocol: HTTP}], "+spec)
}

// instancesOf describes what serves port 80 of the host cart, once the objects have been applied.
func instancesOf(t *testing.T, manifests []string) (described string) {
	t.Helper()
	var graph incremental.Graph
	reg := New(&graph, "cluster.local")
	documents, problems := object.Parse("test.yaml", []byte(strings.Join(manifests, "\n---\n")))
	for _, d := range documents {
		problems = append(problems, d.Problems...)
		reg.Apply(source.Change{Ref: d.Ref, Object: d.Object})
	}
	if len(problems) > 0 {
		t.Fatal(problems)
	}
	incremental.NewWatch(&graph, func(r incremental.Reader) string {
		var words []string
		for _, i := range reg.Instances(r, ServicePort{Host: "cart.default.svc.cluster.local", Namespace: "default", Port: 80}) {
			word := fmt.Sprintf("%s:%d", i.Address, i.Port)
			if i.Locality != (model.Locality{}) {
				word += "@" + i.Locality.Region + "/" + i.Locality.Zone
			}
			if !i.Healthy {
				word += "(unready)"
			}
			words = append(words, word)
		}
		return strings.Join(words, " ")
	}, func(result string, failure *incremental.Failure) {
		if described = result; failure != nil {
			t.Error(failure)
		}
	})
	graph.Settle()
	return described
}

func TestInstances(t *testing.T) {
	const node = "{apiVersion: v1, kind: Node, metadata: {name: n1, labels: {topology.kubernetes.io/region: north, topology.kubernetes.io/zone: a}}}"
	for name, test := range map[string]struct {
		objects []string
		want    string
	}{
		"an unset condition is ready, and one that terminates is left out": {
			[]string{cart, endpointSlice("a", "IPv4", `{addresses: [10.0.0.1]}, {addresses: [10.0.0.2], conditions: {ready: false}},
  {addresses: [10.0.0.3], conditions: {ready: false, terminating: true}}`)},
			"10.0.0.1:8080 10.0.0.2:8080(unready)",
		},
		"of overlapping slices, the ready one counts": {
			[]string{cart, endpointSlice("a", "IPv4", "{addresses: [10.0.0.1], conditions: {ready: false}}"),
				endpointSlice("b", "IPv4", "{addresses: [10.0.0.1]}")},
			"10.0.0.1:8080",
		},
		"a dual-stack Service uses its first family": {
			[]string{cart, endpointSlice("a", "IPv4", "{addresses: [10.0.0.1]}"), endpointSlice("b", "IPv6", `{addresses: ["fd00::2"]}`)},
			"10.0.0.1:8080",
		},
		"an address waits for its Pod": {
			[]string{cart, endpointSlice("a", "IPv4", "{addresses: [10.0.0.1], targetRef: {kind: Pod, name: absent}}")},
			"",
		},
		"locality is the Node's, or else the slice's zone": {
			[]string{cart, node, endpointSlice("a", "IPv4",
				"{addresses: [10.0.0.1], nodeName: n1, zone: z}, {addresses: [10.0.0.2], nodeName: n2, zone: z}")},
			"10.0.0.1:8080@north/a 10.0.0.2:8080@/z",
		},
		"a Service selects WorkloadEntries that have an IP address": {
			[]string{
				cart, networkingObject("WorkloadEntry", "vm", "address: 10.0.0.1, labels: {app: cart}, ports: {web: 81}, locality: south/b"),
				networkingObject("WorkloadEntry", "named", "address: vm.test, labels: {app: cart}, ports: {web: 81}"),
				networkingObject("WorkloadEntry", "other", "address: 10.0.0.2, labels: {app: other}, ports: {web: 81}"),
			},
			"10.0.0.1:81@south/b",
		},
		"a ServiceEntry adds nothing to a Service": {
			[]string{cart, serviceEntry("a", "resolution: STATIC, endpoints: [{address: 10.0.0.9}]")},
			"",
		},
		"ServiceEntries of one resolution merge": {
			[]string{
				serviceEntry("a", "resolution: STATIC, endpoints: [{address: 10.0.0.1}]"), serviceEntry("b", "resolution: DNS"),
				serviceEntry("c", "resolution: STATIC, endpoints: [{address: 10.0.0.2, ports: {http: 82}}]"),
			},
			"10.0.0.1:80 10.0.0.2:82",
		},
		"without endpoints, DNS resolves the host": {[]string{serviceEntry("a", "resolution: DNS")}, "cart.default.svc.cluster.local:80"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := instancesOf(t, test.objects); got != test.want {
				t.Errorf("instances = %q, want %q", got, test.want)
			}
		})
	}
}
