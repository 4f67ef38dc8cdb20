package object_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	networking "istio.io/client-go/pkg/apis/networking/v1"
	core "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

const (
	routeHead = "apiVersion: networking.istio.io/v1\nkind: VirtualService\nmetadata: {name: web}\n"
	route     = routeHead + `spec:
  hosts: [web]
  http:
  - match:
    - uri: {prefix: /v2}
    timeout: 1m30s
    route:
    - destination: {host: web, subset: v1}
      weight: 90
    - destination: {host: web, subset: v2}
      weight: 10
`
	serviceHead = "apiVersion: v1\nkind: Service\nmetadata: {name: web}\n"
)

func parse(text string) ([]object.Document, []string) {
	docs, problems := object.Parse("f.yaml", []byte(text))
	for _, doc := range docs {
		problems = append(problems, doc.Problems...)
	}
	var messages []string
	for _, problem := range problems {
		messages = append(messages, problem.String())
	}
	return docs, messages
}

func parseOne(t *testing.T, text string) object.Document {
	t.Helper()
	docs, problems := parse(text)
	if len(docs) != 1 || len(problems) > 0 {
		t.Fatalf("got %d documents and the problems %q", len(docs), problems)
	}
	return docs[0]
}

func toJSON(t *testing.T, text string) string {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestErrorsNameFileLineAndField(t *testing.T) {
	const vs, svc = "VirtualService default/web: ", "Service default/web: "
	for name, c := range map[string]struct {
		text string
		want []string
	}{
		"misspelt field": {strings.Replace(route, "match", "mach", 1), []string{
			`f.yaml:7: ` + vs + `spec.http[0].mach: unknown field "mach"; did you mean "match"?`}},
		"several at once": {strings.NewReplacer("1m30s", "5", "weight: 10", "weight: ten", "[web]", "web").Replace(route), []string{
			`f.yaml:5: ` + vs + `spec.hosts: must be a list, not a string`,
			`f.yaml:9: ` + vs + `spec.http[0].timeout: must be a duration such as "500ms", "30s" or "1h", not the number 5`,
			`f.yaml:14: ` + vs + `spec.http[0].route[1].weight: must be a number, not a string`}},
		"duplicate key": {route + "  hosts: [other]\n", []string{
			`f.yaml:15: ` + vs + `spec.hosts: duplicate key "hosts", first set on line 5`}},
		"two of a oneof": {strings.Replace(route, "prefix: /v2", "prefix: /v2, exact: /", 1), []string{
			`f.yaml:8: ` + vs + `spec.http[0].match[0].uri.exact: cannot be set together with "prefix"`}},
		"empty item": {routeHead + "spec:\n  http:\n  -\n", []string{
			`f.yaml:6: ` + vs + `spec.http[0]: must be a map, not nothing`}},
		"enum": {"apiVersion: security.istio.io/v1\nkind: PeerAuthentication\nmetadata: {name: p}\nspec:\n  portLevelMtls:\n    80: {mode: strict}\n", []string{
			`f.yaml:6: PeerAuthentication default/p: spec.portLevelMtls.80.mode: must be one of UNSET, DISABLE, PERMISSIVE, STRICT, not "strict"; did you mean "STRICT"?`}},
		"built-in kind": {serviceHead + "spec:\n  selector: {canary: yes}\n  ports: [{port: 4294967296, targetport: 1}]\nstatus: {novel: 1}\n", []string{
			`f.yaml:5: ` + svc + `spec.selector.canary: must be a string, not the boolean true; put it in quotes`,
			`f.yaml:6: ` + svc + `spec.ports[0].port: must be a whole number from -2147483648 to 2147483647, not 4294967296`,
			`f.yaml:6: ` + svc + `spec.ports[0].targetport: unknown field "targetport"; did you mean "targetPort"?`}},
		"version": {strings.Replace(route, "io/v1", "io/v2", 1), []string{
			`f.yaml:1: ` + vs + `apiVersion: VirtualService does not exist in "networking.istio.io/v2"; use "networking.istio.io/v1"`}},
		"group": {strings.Replace(route, "networking.istio.io/v1", "v1", 1), []string{
			`f.yaml:1: ` + vs + `apiVersion: VirtualService does not exist in "v1"; use "networking.istio.io/v1"`}},
		"kind": {strings.Replace(serviceHead, "Service", "Servce", 1), []string{
			`f.yaml:2: Servce web: kind: unknown kind "Servce"; did you mean "Service"?`}},
		"look-alike kind": {"apiVersion: v1\nkind: Ｐｏｄ\n", []string{`f.yaml:2: Ｐｏｄ : kind: unknown kind "\uff30\uff4f\uff44"`}},
		"no name":         {"apiVersion: v1\nkind: Node\n", []string{`f.yaml:1: Node : metadata.name: is required`}},
		"no kind":         {"apiVersion: v1\n", []string{`f.yaml:1: kind: is required`}},
		"no object":       {"hello\n", []string{`f.yaml:1: must be an object with apiVersion and kind, not a string`}},
		"list":            {"apiVersion: v1\nkind: List\nitem: []\n", []string{`f.yaml:3: item: unknown field "item"; did you mean "items"?`}},
		"syntax in two documents": {"a: b\n\tc: d\n---\n" + serviceHead + "---\na: b: c\n", []string{
			`f.yaml:2: invalid YAML: found a tab character that violates indentation`,
			`f.yaml:8: invalid YAML: mapping values are not allowed in this context`}},
		"indentation": {strings.Replace(route, "      weight: 10", "     weight: 10", 1), []string{
			`f.yaml:14: invalid YAML: did not find expected key; check the indentation`}},
		"open bracket":     {strings.Replace(route, "[web]", "[web", 1), []string{`f.yaml:5: invalid YAML: did not find expected ',' or ']'`}},
		"huge document":    {"a: [" + strings.Repeat("1,", object.MaxObjectSize), []string{`f.yaml:1: the object is larger than the limit of 3 MiB`}},
		"anchor in itself": {"a: &a [*a]\n", []string{`f.yaml:1: values are nested more than 200 levels deep`}},
		"alias bomb": {"{a: &a [x,x,x,x,x,x,x,x], b: &b [*a,*a,*a,*a,*a,*a,*a,*a], c: &c [*b,*b,*b,*b,*b,*b,*b,*b], d: &d [*c,*c,*c,*c,*c,*c,*c,*c], e: [*d,*d,*d,*d,*d]}", []string{
			`f.yaml:1: aliases expand to too much text`}},
		"large object": {serviceHead + "spec: {externalName: " + strings.Repeat("x", object.MaxObjectSize) + "}", []string{
			`f.yaml:1: ` + svc + `the object is larger than the limit of 3 MiB`}},
		"large file": {string(make([]byte, object.MaxFileSize+1)), []string{`f.yaml: the file is larger than the limit of 64 MiB`}},
	} {
		t.Run(name, func(t *testing.T) {
			_, got := parse(c.text)
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestBrokenObjectKeepsWhatDecodes(t *testing.T) {
	docs, _ := parse(strings.Replace(route, "weight: 90", "weight: []", 1))
	rule := docs[0].Object.(*networking.VirtualService).Spec.Http[0]
	if rule.Route[0].Destination.Subset != "v1" || rule.Route[1].Weight != 10 || rule.Timeout.AsDuration() != 90*time.Second {
		t.Errorf("got %v", rule)
	}
}

func TestEveryFormReadsLikeTheCleanFile(t *testing.T) {
	asJSON := toJSON(t, route)
	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+route)))
	want := &parseOne(t, route).Object.(*networking.VirtualService).Spec
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll("---\n"+route, "\n", "\r\n"),
		"UTF-8 mark":      "\ufeff" + route,
		"UTF-16":          string(wide),
		"empty documents": "---\n# nothing\n---\n" + route + "...\n--- # end\n---",
		"directive":       "%YAML 1.1\n---\n" + route,
		"JSON":            "\ufeff" + strings.NewReplacer(",", ",\n\t", "/", `\/`, "90", "9e1").Replace(asJSON),
		"flow style":      strings.ReplaceAll(strings.ReplaceAll(asJSON, `":`, `": `), `"`, ""),
		"List":            "apiVersion: v1\nkind: List\nitems:\n- " + asJSON,
		"typed list":      "apiVersion: networking.istio.io/v1\nkind: VirtualServiceList\nitems:\n- " + toJSON(t, strings.SplitN(route, "\n", 3)[2]),
		"older version":   strings.Replace(route, "io/v1", "io/v1alpha3", 1),
		"other numerals":  strings.NewReplacer("90", "0x5a", "10", "012").Replace(route),
		"foreign status":  route + "status: {novel: 1, conditions: 2}\n",
		"merge key": strings.NewReplacer("{host: web, subset: v1}", "&d {host: web, subset: v1}",
			"{host: web, subset: v2}", "{subset: v2, <<: *d}").Replace(route),
	} {
		t.Run(name, func(t *testing.T) {
			doc := parseOne(t, text)
			got := &doc.Object.(*networking.VirtualService).Spec
			if doc.Ref != object.VirtualService.Ref("default", "web") || !proto.Equal(got, want) {
				t.Errorf("got %v: %v", doc.Ref, got)
			}
		})
	}
}

func TestLocateFindsTheFieldOrItsNearestAncestor(t *testing.T) {
	doc := parseOne(t, "# comment\n"+route)
	for field, line := range map[string]int{
		"": 2, "absent": 2, "spec.http[0].route[1].weight": 15, "spec.http[0].route[1].headers.request": 14,
		"spec.http[3]": 7, `spec["hosts"]`: 6,
	} {
		if got := doc.Locate(model.Problem{Field: field}); got.File != "f.yaml" || got.Line != line {
			t.Errorf("%q is at %s:%d, want line %d", field, got.File, got.Line, line)
		}
	}
}

func TestDigestFollowsContentOnly(t *testing.T) {
	digest := parseOne(t, route).Digest
	if parseOne(t, "# comment\n"+strings.Replace(route, "[web]", `["web"]`, 1)).Digest != digest {
		t.Error("layout changed the digest")
	}
	if parseOne(t, strings.Replace(route, "90", "91", 1)).Digest == digest {
		t.Error("an edit left the digest as it was")
	}
}

func TestReparseSharesUneditedObjectsAndMovesTheirLines(t *testing.T) {
	before, _ := parse(serviceHead + "---\n" + route)
	after, problems := object.Reparse("f.yaml", []byte(serviceHead+"spec: {}\n---\n"+route), []*object.Document{&before[0], &before[1]})
	if len(problems) > 0 || after[0].Object == before[0].Object || after[1].Object != before[1].Object {
		t.Errorf("got %v, %v", after, problems)
	}
	if line := after[1].Locate(model.Problem{Field: "spec.hosts"}).Line; line != 10 {
		t.Errorf("got line %d", line)
	}
}

func TestOnlyRelatedKindsAreWarnedAbout(t *testing.T) {
	for head, want := range map[string]bool{
		"networking.istio.io/v1alpha3 EnvoyFilter": true, "gateway.networking.k8s.io/v1 Gateway": true,
		"apps/v1 Deployment": false, "v1 ServiceAccount": false,
		"serving.knative.dev/v1 Service": false, "example.com/v1 AccessList": false,
	} {
		apiVersion, kind, _ := strings.Cut(head, " ")
		doc := parseOne(t, fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: x}\nspec: {any: 1}\n", apiVersion, kind))
		if _, got := doc.Unsupported(); got != want || doc.Kind != nil || doc.Ref.Name != "x" {
			t.Errorf("%s: warned %v about %+v", head, got, doc)
		}
	}
}

func TestFilesGetTheAPIServersDefaults(t *testing.T) {
	port := parseOne(t, serviceHead+"spec: {ports: [{port: 80}]}").Object.(*core.Service).Spec.Ports[0]
	if port.Protocol != core.ProtocolTCP || port.TargetPort.IntValue() != 80 {
		t.Errorf("got %+v", port)
	}
	secret := parseOne(t, "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\ndata: {a: YQ==, b: YQ==}\nstringData: {b: 2020-01-02}").Object.(*core.Secret)
	if diff := cmp.Diff(map[string][]byte{"a": []byte("a"), "b": []byte("2020-01-02")}, secret.Data); diff != "" {
		t.Error(diff)
	}
}

func TestDecodeToleratesANewerServerOnlyInBuiltInTypes(t *testing.T) {
	for text, want := range map[string]int{
		serviceHead + "spec: {novel: 1}":                            0,
		strings.Replace(route, "name: web", "name: w, novel: 1", 1): 0,
		strings.Replace(route, "match", "mach", 1):                  1,
	} {
		if doc := object.Decode([]byte(toJSON(t, text))); len(doc.Problems) != want || doc.Object == nil {
			t.Errorf("%s: got %v", text, doc.Problems)
		}
	}
	for _, text := range []string{"", "null", "{", "{} {}", "]"} {
		if doc := object.Decode([]byte(text)); !model.HasError(doc.Problems) {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestMeshConfig(t *testing.T) {
	config, problems := object.MeshConfig("connectTimeout: 2s\ndefaultConfig: {concurrency: '2'}\noutboundTrafficPolicy: {mode: NONE}\n")
	if config.ConnectTimeout.Seconds != 2 || config.DefaultConfig.Concurrency.Value != 2 || config.TrustDomain != "" {
		t.Errorf("got %v", config)
	}
	if len(problems) != 1 || problems[0].Field != "data.mesh.outboundTrafficPolicy.mode" {
		t.Fatalf("got %v", problems)
	}
	doc := parseOne(t, "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: istio}\ndata:\n  mesh: |\n    a: b\n")
	if line := doc.Locate(problems[0]).Line; line != 5 {
		t.Errorf("got line %d", line)
	}
}

func BenchmarkParseTenThousandObjects(b *testing.B) {
	data := []byte(strings.Repeat(route+"---\n"+serviceHead+"spec:\n  selector: {app: web}\n  ports:\n  - {name: http, port: 80}\n---\n", 5000))
	b.ReportAllocs()
	for b.Loop() {
		if docs, _ := object.Parse("f.yaml", data); len(docs) != 10000 {
			b.Fatal(len(docs))
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(route)
	f.Add(serviceHead + "spec: &s {ports: [{port: 80, targetPort: http}]}\nstatus: {<<: *s}\n---\n")
	f.Add(`{"apiVersion":"v1","kind":"PodList","items":[{"metadata":{"name":"p"},"spec":{"containers":[{"resources":{"limits":{"cpu":1}}}]}}]}`)
	f.Add("defaultConfig: {concurrency: 2, proxyMetadata: {a: b}}\nconnectTimeout: 1s\n")
	f.Fuzz(func(t *testing.T, text string) {
		docs, problems := object.Parse("f.yaml", []byte(text))
		for _, doc := range docs {
			if (doc.Kind == nil) != (doc.Object == nil) || doc.Locate(model.Problem{Field: "spec"}).Line < 1 {
				t.Errorf("inconsistent document %+v", doc)
			}
			problems = append(problems, doc.Problems...)
		}
		for _, problem := range problems {
			if problem.File != "f.yaml" || problem.Message == "" {
				t.Errorf("incomplete problem %+v", problem)
			}
		}
		object.Decode([]byte(text))
		object.MeshConfig(text)
	})
}
