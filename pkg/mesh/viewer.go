package mesh

import (
	"hash/maphash"
	"slices"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
)

// Viewer is a computation's access to the scope that it works for. It answers narrow questions,
// and records which namespaces and labels they were about.
type Viewer struct {
	incremental.Reader
	scope Scope
	asked questions
}

// NewViewer starts a computation for a scope.
func NewViewer(r incremental.Reader, scope Scope) *Viewer { return &Viewer{Reader: r, scope: scope} }

// Role returns the role of the scope's proxies.
func (v *Viewer) Role() model.Role { return v.scope.Role }

// Traits returns the traits of the scope's proxies.
func (v *Viewer) Traits() model.Traits { return v.scope.Traits }

// in reports whether the proxy is in a namespace.
func (v *Viewer) in(namespace string) bool {
	v.asked.namespaces.add(namespace)
	return v.scope.namespace == namespace && namespace != ""
}

// label returns the value of one of the proxy's labels, or "".
func (v *Viewer) label(key string) string {
	v.asked.labels.add(key)
	return v.scope.labels.Get(key)
}

// has reports whether the proxy's labels match a selector.
func (v *Viewer) has(selector map[string]string) bool {
	matches := true
	for key, value := range selector {
		// Every key is recorded, so that the record does not depend on the order of a map.
		v.asked.labels.add(key)
		matches = matches && v.scope.labels.Has(model.Pair{Key: key, Value: value})
	}
	return matches
}

// imports reports whether the proxy's Sidecar imports a host from a namespace, on a port or, for zero, on any.
func (v *Viewer) imports(namespace string, port uint32, matches func(pattern model.Host) bool) bool {
	if !v.scope.restricted {
		return true
	}
	v.asked.namespaces.add(namespace)
	onListener := func(listener uint32) bool {
		imported := false
		for _, rule := range v.scope.imports.Items() {
			if rule.listener == listener && (rule.namespace == "*" || rule.namespace == namespace) && matches(rule.host) {
				if rule.exclude {
					return false
				}
				imported = true
			}
		}
		return imported
	}
	if port != 0 {
		return onListener(v.scope.listenerOf(port).port)
	}
	return slices.ContainsFunc(v.scope.listeners.Items(), func(l egressListener) bool { return onListener(l.port) })
}

// questions records what a computation asked of its scope. A false entry costs some sharing, never correctness.
type questions struct {
	namespaces, labels nameFilter
}

// nameFilter is a Bloom filter with one hash.
type nameFilter [8]uint64

var filterSeed = maphash.MakeSeed()

func (f *nameFilter) position(name string) (word *uint64, bit uint64) {
	hash := maphash.String(filterSeed, name)
	return &f[hash/64%uint64(len(f))], 1 << (hash % 64)
}

func (f *nameFilter) add(name string) {
	word, bit := f.position(name)
	*word |= bit
}

func (f *nameFilter) has(name string) bool {
	word, bit := f.position(name)
	return *word&bit != 0
}

func (q *questions) include(other *questions) {
	for i := range q.namespaces {
		q.namespaces[i] |= other.namespaces[i]
		q.labels[i] |= other.labels[i]
	}
}

// narrow drops from a scope all that the questions are not about.
func (s Scope) narrow(asked *questions) Scope {
	if !asked.namespaces.has(s.namespace) {
		s.namespace = ""
	}
	s.labels.List = s.labels.Where(func(label model.Pair) bool { return asked.labels.has(label.Key) })
	s.imports = s.imports.Where(func(rule importRule) bool { return rule.namespace == "*" || asked.namespaces.has(rule.namespace) })
	return s
}

// Scoped is a memo whose result depends on who is looking, and which finds out by itself how little.
//
// It first computes for a scope with no namespace, labels or imports. If the questions asked on the way would
// have had the same answers from the real scope, that result is the real one, and is shared by every proxy
// for which this holds. Otherwise it puts back the parts that were asked about, and tries again.
type Scoped[K, V comparable] struct {
	memo *incremental.Memo[scopedKey[K], scopedResult[V]]
}

type scopedKey[K comparable] struct {
	key   K
	scope Scope
}

type scopedResult[V comparable] struct {
	value V
	asked questions
}

// NewScoped makes a scoped memo.
func NewScoped[K, V comparable](graph *incremental.Graph, compute func(*Viewer, K) V) *Scoped[K, V] {
	return &Scoped[K, V]{incremental.NewMemo(graph, func(r incremental.Reader, k scopedKey[K]) scopedResult[V] {
		v := NewViewer(r, k.scope)
		value := compute(v, k.key)
		return scopedResult[V]{value, v.asked}
	})}
}

// Get returns the result for a key, as the viewer's scope sees it.
func (s *Scoped[K, V]) Get(v *Viewer, key K) V {
	var asked questions
	for tried := v.scope.narrow(&asked); ; {
		result := s.memo.Get(v.Reader, scopedKey[K]{key, tried})
		asked.include(&result.asked)
		needed := v.scope.narrow(&asked)
		if needed == tried {
			v.asked.include(&asked)
			return result.value
		}
		tried = needed
	}
}
