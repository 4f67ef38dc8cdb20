package manager

import (
	"maps"
	"testing"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

func TestIndexEqualsOneBuiltFromNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cache := Watch[*core.Pod](New(Options{}), source.Selection{Kind: object.Pod})
		index := NewIndex(cache, func(pod *core.Pod) (string, bool) { return pod.Spec.NodeName, pod.Spec.NodeName != "" })
		want := map[string]string{}
		t.Repeat(map[string]func(*rapid.T){"change": func(t *rapid.T) {
			name := rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(t, "name")
			node := rapid.SampledFrom([]string{"x", "y", ""}).Draw(t, "node")
			change := source.Change{Ref: object.Pod.Ref("", name)}
			delete(want, name)
			if rapid.Bool().Draw(t, "exists") {
				change.Object = &core.Pod{ObjectMeta: meta.ObjectMeta{Name: name}, Spec: core.PodSpec{NodeName: node}}
				if node != "" {
					want[name] = node
				}
			}
			cache.apply([]source.Change{change})

			got := map[string]string{}
			for node, bucket := range index.buckets {
				if len(bucket) == 0 {
					t.Fatalf("the empty bucket %q was kept", node)
				}
				for _, pod := range index.Get(node) {
					got[pod.Name] = node
				}
			}
			if !maps.Equal(got, want) {
				t.Fatalf("index = %v, want %v", got, want)
			}
		}})
	})
}
