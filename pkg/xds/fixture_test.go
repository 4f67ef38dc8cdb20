package xds

import (
	"slices"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"go.uber.org/goleak"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[V any](value V, err error) V {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func forms(t *testing.T, test func(t *testing.T, delta bool)) {
	t.Run("sotw", func(t *testing.T) { test(t, false) })
	t.Run("delta", func(t *testing.T) { test(t, true) })
}

// snapshotOf reads words of the form "cds:name=content". A cluster has endpoints if an "eds" word follows with its name.
func snapshotOf(spec string) *Snapshot {
	var resources [typeCount][]*Resource
	clusters := map[string]*Resource{}
	for word := range strings.FieldsSeq(spec) {
		label, rest, _ := strings.Cut(word, ":")
		name, content, _ := strings.Cut(rest, "=")
		t := Type(slices.IndexFunc(rules[:], func(r typeRules) bool { return r.label == label }))
		// Every type has its name in field 1, and the server looks no further, so one message stands for all.
		chunk := Encode(&clusterv3.Cluster{Name: name, AltStatName: content})
		r := NewResource(t, name, chunk)
		switch {
		case t == Cluster && strings.Contains(spec, "eds:"+name+"="):
			r = NewEndpointCluster(name, chunk)
			clusters[name] = r
		case t == Route && content == "":
			r = NewHostlessTable(name, chunk)
		case t == Endpoint && clusters[name] != nil:
			r = NewEndpoints(clusters[name], chunk)
		}
		resources[t] = append(resources[t], r)
	}
	var snapshot Snapshot
	for t, all := range resources {
		if len(all) > 0 {
			snapshot[t] = Union(NewSet(all[:len(all)/2]...), NewSet(all[len(all)/2:]...))
		}
	}
	return &snapshot
}

// ask is a request of either form.
type ask struct {
	typ  Type
	node string
	// names is the whole list for state of the world, and the additions for delta.
	names, dropped []string
	// held gives the versions from an earlier stream. State of the world says only that there are some.
	held           map[string]string
	nonce, refusal string
}

func (a ask) message(delta bool) proto.Message {
	var node *corev3.Node
	if a.node != "" {
		node = &corev3.Node{Id: a.node}
	}
	var detail *statuspb.Status
	if a.refusal != "" {
		detail = &statuspb.Status{Code: 3, Message: a.refusal}
	}
	if delta {
		return &discoveryv3.DeltaDiscoveryRequest{
			Node: node, TypeUrl: a.typ.URL(), ResourceNamesSubscribe: a.names, ResourceNamesUnsubscribe: a.dropped,
			InitialResourceVersions: a.held, ResponseNonce: a.nonce, ErrorDetail: detail,
		}
	}
	r := &discoveryv3.DiscoveryRequest{Node: node, TypeUrl: a.typ.URL(), ResourceNames: a.names, ResponseNonce: a.nonce, ErrorDetail: detail}
	if len(a.held) > 0 {
		r.VersionInfo = "earlier"
	}
	return r
}

func (a ask) decoded(delta bool) *request {
	r := &request{delta: delta}
	check(r.decode(must(proto.Marshal(a.message(delta)))))
	return r
}

// reply is a response of either form, as the generated code reads it.
type reply struct {
	typ     Type
	nonce   string
	items   []item
	removed []string
}

type item struct{ name, content, version string }

func newResponseMessage(delta bool) proto.Message {
	if delta {
		return &discoveryv3.DeltaDiscoveryResponse{}
	}
	return &discoveryv3.DiscoveryResponse{}
}

func replyOf(message proto.Message) (r reply) {
	add := func(body *anypb.Any, version string) {
		var content clusterv3.Cluster
		check(proto.Unmarshal(body.GetValue(), &content))
		if body.GetTypeUrl() != r.typ.URL() {
			panic("a resource is not of its response's type")
		}
		r.items = append(r.items, item{content.GetName(), content.GetAltStatName(), version})
	}
	switch m := message.(type) {
	case *discoveryv3.DiscoveryResponse:
		r.typ, _ = typeOf(m.GetTypeUrl())
		r.nonce = m.GetNonce()
		for _, body := range m.GetResources() {
			add(body, m.GetVersionInfo())
		}
	case *discoveryv3.DeltaDiscoveryResponse:
		r.typ, _ = typeOf(m.GetTypeUrl())
		r.nonce, r.removed = m.GetNonce(), m.GetRemovedResources()
		for i, resource := range m.GetResources() {
			if add(resource.GetResource(), resource.GetVersion()); r.items[i].name != resource.GetName() {
				panic("a resource is not named as its record is")
			}
		}
	}
	return r
}

// takeReplies empties a conversation's outbox.
func takeReplies(c *conversation, delta bool) (replies []reply) {
	for _, r := range c.outbox {
		message := newResponseMessage(delta)
		check(proto.Unmarshal(r.buffers.Materialize(), message))
		replies = append(replies, replyOf(message))
	}
	c.outbox = nil
	return replies
}

// String gives "cds -gone a=1 b=2", with the words in order.
func (r reply) String() string {
	var words []string
	for _, it := range r.items {
		words = append(words, it.name+"="+it.content)
	}
	for _, name := range r.removed {
		words = append(words, "-"+name)
	}
	slices.Sort(words)
	return strings.Join(append([]string{r.typ.String()}, words...), " ")
}

// minus returns the names that are only in the first list.
func minus(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}
