package snapshot_test

import (
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"fairlead/pkg/mesh"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/snapshot"
	"fairlead/pkg/source"
	"fairlead/pkg/store"
	"fairlead/pkg/validation"
	"fairlead/pkg/xds"
)

// failer is what testing and rapid have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// compiler is a compiler that fails the test when a translation does.
type compiler struct {
	*snapshot.Compiler
	t        failer
	log      strings.Builder
	problems map[model.Problem]bool
	// secrets are those that have come to be wanted, or ceased to be, since the last call.
	secrets map[model.Ref]bool
}

var meshConfig = object.ConfigMap.Ref("istio-system", "istio")

func newCompiler(t failer) *compiler {
	c := &compiler{t: t, problems: map[model.Problem]bool{}, secrets: map[model.Ref]bool{}}
	c.Compiler = snapshot.New(snapshot.Options{
		Options: mesh.Options{Domain: "cluster.local", Namespace: meshConfig.Namespace}, MeshConfig: meshConfig,
		OnProblem: func(problem model.Problem, present bool) {
			if c.problems[problem] = true; !present {
				delete(c.problems, problem)
			}
		},
		OnSecret: func(ref model.Ref, wanted bool) { c.secrets[ref] = wanted },
		Log:      slog.New(slog.NewTextHandler(&c.log, &slog.HandlerOptions{Level: slog.LevelError})),
	})
	return c
}

func (c *compiler) apply(changes ...source.Change) {
	c.t.Helper()
	c.Apply(changes)
	c.settle()
}

// settle supplies the Secrets that are wanted, of which only those named "one" exist, and looks for failures.
func (c *compiler) settle() {
	c.t.Helper()
	for len(c.secrets) > 0 {
		for ref, wanted := range c.secrets {
			delete(c.secrets, ref)
			switch {
			case !wanted:
				c.SetSecret(ref, nil)
			case ref.Name == "one":
				c.SetSecret(ref, &store.Secret{Exists: true, Chain: "chain", Key: "key", Roots: "roots"})
			default:
				c.SetSecret(ref, &store.Secret{KeyFault: "it is missing", TrustFault: "it is missing"})
			}
		}
	}
	if c.log.Len() > 0 {
		c.t.Fatalf("%s", strings.NewReplacer(`\n`, "\n", `\t`, "\t").Replace(c.log.String()))
	}
}

// put stores manifests together, and returns how many memos that ran.
func (c *compiler) put(manifests ...string) uint64 {
	c.t.Helper()
	var changes []source.Change
	for _, text := range manifests {
		change := load(c.t, text)
		if model.HasError(change.Problems) {
			c.t.Fatalf("%v", change.Problems)
		}
		changes = append(changes, change)
	}
	before := c.Stats().Runs
	c.apply(changes...)
	return c.Stats().Runs - before
}

func (c *compiler) remove(manifest string) {
	c.t.Helper()
	c.apply(source.Change{Ref: load(c.t, manifest).Ref})
}

// load reads and checks one object, as a source does.
func load(t failer, manifest string) source.Change {
	t.Helper()
	documents, problems := object.Parse("test.yaml", []byte(manifest))
	if len(problems) > 0 || len(documents) != 1 || documents[0].Object == nil || len(documents[0].Problems) > 0 {
		t.Fatalf("%s does not parse: %v %v", manifest, problems, documents)
	}
	d := documents[0]
	object.SetDefaults(d.Object)
	return source.Change{Ref: d.Ref, Object: d.Object, Problems: validation.Check(d.Object)}
}

// manifest writes an object in YAML's flow style. ID is "namespace/name", perhaps followed by further metadata.
func manifest(kind *object.Kind, id, body string, args ...any) string {
	namespace, name, _ := strings.Cut(id, "/")
	return fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {namespace: %q, name: %s}\n%s\n",
		kind.APIVersion("v1"), kind.Name, namespace, name, fmt.Sprintf(body, args...))
}

// client is a proxy, and what it asks for if it is gRPC.
type client struct {
	model.Proxy
	demand map[xds.Type][]string
}

func (c client) String() string {
	return fmt.Sprintf("role %d in %s with %v, %+v and %v", c.Role, c.Namespace, c.Labels, c.Traits, c.demand)
}

func proxy(role model.Role, namespace, app string) client {
	return client{Proxy: model.Proxy{
		Role: role, Name: app, Namespace: namespace, IPs: model.ListOf(netip.MustParseAddr("10.1.0.1")),
		Labels: model.LabelsOf(map[string]string{"app": app}), Traits: model.Traits{IPv4: true, Credentials: model.AgentCredentials},
	}}
}

// subscriber keeps what a proxy was last given.
type subscriber struct {
	*snapshot.Subscription
	client
	snapshot   *xds.Snapshot
	deliveries int
}

func (c *compiler) subscribe(who client) *subscriber {
	c.t.Helper()
	s := &subscriber{client: who}
	s.Subscription = c.Subscribe(who.Proxy, nil, func(snapshot *xds.Snapshot, _ *time.Time) {
		s.snapshot = snapshot
		s.deliveries++
	})
	for t, names := range who.demand {
		s.Demand(t, slices.Values(names))
	}
	c.settle()
	return s
}

// resources are keyed by "type name".
type resources map[string]*xds.Resource

func (s *subscriber) resources() resources {
	all := resources{}
	for t, set := range s.snapshot {
		for r := range set.All() {
			all[xds.Type(t).String()+" "+r.Name()] = r
		}
	}
	return all
}

// differing returns the sorted keys that only one side has, or whose resources are not the same.
func (a resources) differing(b resources, same func(a, b *xds.Resource) bool) []string {
	both := maps.Clone(a)
	maps.Copy(both, b)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(both)), func(key string) bool {
		return a[key] != nil && b[key] != nil && same(a[key], b[key])
	})
}

func sameBytes(a, b *xds.Resource) bool {
	return a.Version() == b.Version() && slices.Equal(a.Bytes(), b.Bytes())
}

func samePointer(a, b *xds.Resource) bool { return a == b }

func decode(t failer, typ xds.Type, r *xds.Resource) proto.Message {
	t.Helper()
	if r == nil {
		t.Fatalf("a %s resource is missing", typ)
	}
	message, err := (&anypb.Any{TypeUrl: typ.URL(), Value: r.Bytes()}).UnmarshalNew()
	if err != nil {
		t.Fatalf("%s %s: %v", typ, r.Name(), err)
	}
	return message
}
