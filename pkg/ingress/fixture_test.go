package ingress

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/registry"
	"fairlead/pkg/source"
	"fairlead/pkg/store"
)

// failer is what testing and rapid have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func load(t failer, manifests ...string) (changes []source.Change) {
	t.Helper()
	documents, problems := object.Parse("test.yaml", []byte("---\n"+strings.Join(manifests, "\n---\n")))
	for _, d := range documents {
		problems, changes = append(problems, d.Problems...), append(changes, source.Change{Ref: d.Ref, Object: d.Object})
	}
	if len(problems) > 0 {
		t.Fatalf("%v", problems)
	}
	return changes
}

// ingressOf writes an Ingress called "namespace/name". Annotations are pairs of a name after nginx's prefix and a value.
func ingressOf(id, spec string, annotations ...string) string {
	namespace, name, _ := strings.Cut(id, "/")
	values := map[string]string{}
	for pair := range slices.Chunk(annotations, 2) {
		if !strings.Contains(pair[0], "/") {
			pair[0] = nginxPrefix + pair[0]
		}
		values[pair[0]] = pair[1]
	}
	encoded, _ := json.Marshal(values)
	return fmt.Sprintf("{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {namespace: %s, name: %s, annotations: %s}, spec: {%s}}",
		namespace, name, encoded, spec)
}

func ruleOf(host, path, pathType, service string) string {
	return fmt.Sprintf("{host: %q, http: {paths: [{path: %q, pathType: %s, backend: {service: {name: %s, port: {number: 80}}}}]}}", host, path, pathType, service)
}

func classOf(name, controller, annotations string) string {
	return fmt.Sprintf("{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: %s, annotations: {%s}}, spec: {controller: %s}}",
		name, annotations, controller)
}

// fixture is a converter for which every Service exists.
type fixture struct {
	*Converter
	t     failer
	graph incremental.Graph
}

func newFixture(t failer, manifests ...string) *fixture {
	f := &fixture{t: t}
	inputs, services := store.New(&f.graph, object.ConfigMap.Ref("istio-system", "istio")), registry.New(&f.graph, "cluster.local")
	f.Converter = New(&f.graph, inputs, services, Options{
		Domain: "cluster.local", Namespace: "istio-system", Problems: incremental.NewTally[model.Problem](),
		Discovered: func(_ incremental.Reader, namespace string) bool { return namespace != "hidden" },
	})
	f.partial = true
	for _, change := range load(t, manifests...) {
		inputs.Apply(change)
		services.Apply(change)
		f.Apply(change)
	}
	return f
}

// convert returns a host as a gateway with the label istio=<label> gets it.
func (f *fixture) convert(label string, host model.Host) (converted model.Frontage) {
	incremental.NewWatch(&f.graph, func(r incremental.Reader) model.Frontage {
		g := f.Gateway(r, Proxy{Matches: model.LabelsOf(map[string]string{"istio": label}).Match, Settings: Settings{HTTPPort: 80, HTTPSPort: 443}})
		if g.trusted = g.classes; !slices.Contains(f.Hosts(r, g, host.Shard()), host) {
			return model.Frontage{}
		}
		return f.Host(r, g, anyBackends{}, host)
	}, func(value model.Frontage, failure *incremental.Failure) {
		if converted = value; failure != nil {
			f.t.Fatalf("%v\n%s", failure, failure.Stack)
		}
	})
	return converted
}
