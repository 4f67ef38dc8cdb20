package validation

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"pgregory.net/rapid"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// manifest writes an object named "namespace/name", whose spec is the inside of a YAML flow mapping.
func manifest(kind *object.Kind, name, spec string) string {
	namespace, name, _ := strings.Cut(name, "/")
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {namespace: %s, name: %s}\nspec: {%s}\n",
		kind.APIVersion("v1"), kind.Name, namespace, name, spec)
}

func parse(t testing.TB, text string) []object.Document {
	t.Helper()
	docs, problems := object.Parse("test.yaml", []byte(text))
	for _, doc := range docs {
		problems = append(problems, doc.Problems...)
	}
	if len(problems) > 0 {
		t.Fatalf("%v in:\n%s", problems, text)
	}
	return docs
}

// expectFields compares problems with a list of fields under prefix. "?" marks a warning, and "." the prefix itself.
func expectFields(t *testing.T, input string, problems []model.Problem, prefix, want string) {
	t.Helper()
	var got []string
	for _, problem := range problems {
		path := strings.TrimPrefix(strings.TrimPrefix(problem.Field, prefix), ".")
		if path == "" {
			path = "."
		}
		if problem.Severity == model.Warning {
			path = "?" + path
		}
		got = append(got, path)
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(strings.Fields(want)))) {
		t.Errorf("%.300s\nwant problems at: %s\ngot: %v", input, want, problems)
	}
}

// verdicts maps part of a spec to the fields at which it has problems.
type verdicts map[string]string

// check puts each part in place of the %s in template, where its path is prefix.
func (v verdicts) check(t *testing.T, kind *object.Kind, template, prefix string) {
	t.Helper()
	for part, want := range sorted(v) {
		doc := parse(t, manifest(kind, "plum/subject", fmt.Sprintf(template, part)))[0]
		problems := withoutUnsupported(Check(doc.Object))
		expectFields(t, part, problems, prefix, want)
		if len(problems) > 0 && problems[0].Object != doc.Ref {
			t.Errorf("%s: the problem is about %v", part, problems[0].Object)
		}
	}
}

// withoutUnsupported lets a test speak of a field's validity, whether or not Fairlead acts on the field.
func withoutUnsupported(problems []model.Problem) []model.Problem {
	return slices.DeleteFunc(problems, func(p model.Problem) bool { return strings.Contains(p.Message, "does not act on") })
}

func TestMetadata(t *testing.T) {
	const policy = "{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {%s}, spec: {%s}}"
	for _, c := range []struct{ metadata, spec, want string }{
		{"name: a.b, labels: {example.com/tier: ''}", "", ""},
		{"name: Plum, namespace: a.b", "", "name namespace"},
		{"name: a, labels: {a b: c, d: e f}", "", "labels.a b labels.d"},
		{"name: a, annotations: {istio.io/dry-run: 'true'}", "", ""},
		{"name: a, annotations: {istio.io/dry-run: perhaps}", "", "annotations.istio.io/dry-run"},
		{"name: a, annotations: {istio.io/dry-run: 'true'}", "action: AUDIT", "annotations.istio.io/dry-run"},
		{"name: a, annotations: {internal.istio.io/parents: x}", "", "annotations.internal.istio.io/parents"},
	} {
		var got []string
		for _, problem := range Check(parse(t, fmt.Sprintf(policy, c.metadata, c.spec))[0].Object) {
			got = append(got, strings.TrimPrefix(problem.Field, "metadata."))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: problems at %q, want %q", c.metadata, got, c.want)
		}
	}
}

func TestKubernetesKinds(t *testing.T) {
	verdicts{
		"ports: [{name: dns, port: 53, protocol: UDP}, {name: tcp, port: 53, targetPort: dns}], clusterIP: 127.0.0.9": "",
		"clusterIP: None, internalTrafficPolicy: Cluster, sessionAffinity: None":                                      "",
		"internalTrafficPolicy: Local, trafficDistribution: PreferSameZone, sessionAffinity: ClientIP":                "?internalTrafficPolicy ?trafficDistribution ?sessionAffinity",
		"type: ExternalName, externalName: db.example.test.":                                                          "",
		"type: ExternalName":                                     "externalName",
		"externalIPs: [010.0.0.1, nowhere]":                      "?externalIPs[0] externalIPs[1]",
		"ports: [{name: a, port: 80}, {name: a, port: 80}]":      "ports[1].name ports[1].port",
		"ports: [{port: 0}, {name: b, port: 1, protocol: HTTP}]": "ports[0].name ports[0].port ports[1].protocol",
		"ports: [{port: 80, targetPort: 65536}]":                 "ports[0].targetPort",
	}.check(t, object.Service, "%s", "spec")
	verdicts{
		"ports: [{containerPort: 80}, {containerPort: 80}]": "",
		"ports: [{containerPort: 70000}]":                   "ports[0].containerPort",
	}.check(t, object.Pod, "containers: [{name: app, %s}]", "spec.containers[0]")
	for slice, want := range map[string]string{
		"addressType: IPv4, endpoints: [{addresses: [127.0.0.1]}], ports: [{}]":         "",
		"addressType: FQDN, endpoints: [{addresses: [db.example.test]}]":                "",
		"addressType: IPv4, endpoints: [{addresses: [db.example.test]}, {}]":            "endpoints[0].addresses[0] endpoints[1].addresses",
		"addressType: IPv6, endpoints: [{addresses: ['fe80::1%eth0']}]":                 "endpoints[0].addresses[0]",
		"addressType: IPv4, ports: [{name: web, port: 65536}, {name: web, port: 8080}]": "ports[0].port ports[1].name",
	} {
		doc := parse(t, "{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: a}, "+slice+"}")[0]
		expectFields(t, slice, Check(doc.Object), "", want)
	}
}

func TestFaultsOfDecodingAreNotReportedTwice(t *testing.T) {
	docs, _ := object.Parse("a.yaml", []byte(manifest(object.VirtualService, "plum/a", `hosts: [a], http: [
  {mach: [{uri: {prefix: /a}}], route: [{destination: {hots: a}}]},
  {timeout: 30, retries: {attempts: -1}, route: [{destination: {host: a}}]}]`)))
	problems := CheckDocument(&docs[0])
	expectFields(t, "", problems, "spec", "http[0].mach http[0].route[0].destination.hots http[1].timeout http[1].retries.attempts")
	if last := problems[len(problems)-1]; last.File != "a.yaml" || last.Line != 7 {
		t.Errorf("%v is not placed at a.yaml:7", last)
	}
}

// specOf describes the spec of one of Istio's kinds.
func specOf(t testing.TB, kind model.Kind) protoreflect.MessageDescriptor {
	for _, prefix := range []string{"istio.networking.v1alpha3.", "istio.security.v1beta1."} {
		if found, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName(prefix + string(kind))); err == nil {
			return found.Descriptor()
		}
	}
	t.Fatalf("%s is not one of Istio's kinds", kind)
	return nil
}

func TestUnsupportedPathsExist(t *testing.T) {
	var walk func(message protoreflect.MessageDescriptor, path string) bool
	walk = func(message protoreflect.MessageDescriptor, path string) bool {
		step, rest, _ := strings.Cut(path, ".")
		name, optional := strings.CutSuffix(step, "?")
		field := message.Fields().ByJSONName(name)
		return field != nil && (rest == "" || !field.IsMap() && field.Message() != nil && walk(field.Message(), rest)) &&
			(!optional || walk(message, rest))
	}
	for kind, paths := range unsupported {
		for _, path := range paths {
			if !walk(specOf(t, kind), path) {
				t.Errorf("%s has no field %s", kind, path)
			}
		}
	}
}

func TestUnsupportedFieldIsFoundWhereverItStands(t *testing.T) {
	rule := parse(t, manifest(object.DestinationRule, "plum/a", `host: a, trafficPolicy: {tls: {}},
  subsets: [{name: a}, {name: b, trafficPolicy: {portLevelSettings: [{port: {number: 1}}, {tls: {}}]}}]`))[0].Object
	root := rootField(rule)
	warnIfSet(root, istioSpecOf(rule).ProtoReflect(), "subsets?.trafficPolicy.portLevelSettings?.tls", "is set")
	expectFields(t, "", root.report.problems, "", "?trafficPolicy.tls ?subsets[1].trafficPolicy.portLevelSettings[1].tls")
}

func TestCheckIsRepeatableAndChangesNothing(t *testing.T) {
	kinds := slices.DeleteFunc(slices.Clone(object.Kinds), func(kind *object.Kind) bool { return istioSpecOf(kind.New()) == nil })
	rapid.Check(t, func(t *rapid.T) {
		o := rapid.SampledFrom(kinds).Draw(t, "kind").New()
		o.SetName("subject")
		fill(t, istioSpecOf(o).ProtoReflect())
		before := proto.Clone(istioSpecOf(o))
		first := Check(o)
		if second := Check(o); !slices.Equal(first, second) {
			t.Fatalf("first %v, then %v", first, second)
		}
		if !proto.Equal(before, istioSpecOf(o)) {
			t.Fatal("the object was modified")
		}
		for _, problem := range first {
			if !strings.HasPrefix(problem.Field, "spec") || strings.Contains(problem.Message, "%!") {
				t.Fatalf("malformed problem %v", problem)
			}
		}
	})
}

// fill sets some of a message's text, message and list fields.
func fill(t *rapid.T, message protoreflect.Message) {
	text := rapid.SampledFrom([]string{"", "a", "*", "/", "~", "a.b", "*.b", "./*", "unix://", "[", "%", "{*}", "\n", "1.2.3.4"})
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case field.IsMap() || !rapid.Bool().Draw(t, field.JSONName()):
		case field.IsList() && field.Message() != nil:
			fill(t, message.Mutable(field).List().AppendMutable().Message())
		case field.Message() != nil:
			fill(t, message.Mutable(field).Message())
		case field.IsList() && field.Kind() == protoreflect.StringKind:
			message.Mutable(field).List().Append(protoreflect.ValueOfString(text.Draw(t, "item")))
		case field.Kind() == protoreflect.StringKind:
			message.Set(field, protoreflect.ValueOfString(text.Draw(t, "text")))
		}
	}
}

func BenchmarkCheck(b *testing.B) {
	service := parse(b, manifest(object.VirtualService, "plum/cart", `hosts: [cart], http: [
  {match: [{uri: {prefix: /api}, headers: {x-user: {exact: a}}}], route: [{destination: {host: cart, subset: new}}]},
  {timeout: 5s, route: [{destination: {host: cart, subset: old}, weight: 9}, {destination: {host: cart, subset: new}, weight: 1}]}]`))[0].Object
	for b.Loop() {
		Check(service)
	}
}
