package incremental

import "slices"

// Table is a keyed collection of inputs. Its values are immutable.
type Table[K comparable, V any] struct {
	values  map[K]*V
	equal   func(a, b *V) bool
	keys    signals[K]
	indexes []func(old, current *V)
}

// NewTable makes a table. Storing a value that equals the one in place changes nothing.
func NewTable[K comparable, V any](graph *Graph, equal func(a, b *V) bool) *Table[K, V] {
	return &Table[K, V]{values: map[K]*V{}, equal: equal, keys: newSignals[K](graph)}
}

// Equal is the equality of tables whose values are comparable.
func Equal[V comparable](a, b *V) bool { return *a == *b }

// Get returns the value of a key, or nil.
func (t *Table[K, V]) Get(r Reader, key K) *V {
	t.keys.read(r, key)
	return t.values[key]
}

// Set stores a value, or deletes the key if it is nil.
func (t *Table[K, V]) Set(key K, value *V) {
	old := t.values[key]
	if old == value || old != nil && value != nil && t.equal(old, value) {
		return
	}
	if value == nil {
		delete(t.values, key)
	} else {
		t.values[key] = value
	}
	t.keys.changed(key)
	for _, update := range t.indexes {
		update(old, value)
	}
}

// Index files a table's values under keys that are derived from them.
type Index[I comparable, V any] struct {
	buckets map[I][]*V
	keys    signals[I]
}

// NewIndex indexes a table that is still empty. Order sorts each bucket, and must tell all values apart.
func NewIndex[I, K comparable, V any](table *Table[K, V], order func(a, b *V) int, keysOf func(*V) []I) *Index[I, V] {
	x := &Index[I, V]{buckets: map[I][]*V{}, keys: newSignals[I](table.keys.graph)}
	edit := func(value *V, add bool) {
		if value == nil {
			return
		}
		for _, key := range keysOf(value) {
			bucket := x.buckets[key]
			switch i, present := slices.BinarySearchFunc(bucket, value, order); {
			case add && !present:
				x.buckets[key] = slices.Insert(bucket, i, value)
			case !add && present && len(bucket) == 1:
				delete(x.buckets, key)
			case !add && present:
				x.buckets[key] = slices.Delete(bucket, i, i+1)
			}
			x.keys.changed(key)
		}
	}
	table.indexes = append(table.indexes, func(old, current *V) {
		edit(old, false)
		edit(current, true)
	})
	return x
}

// Get returns the values under a key, in order. The slice is valid until the table changes, and read-only.
func (x *Index[I, V]) Get(r Reader, key I) []*V {
	x.keys.read(r, key)
	return slices.Clip(x.buckets[key])
}

// Smallest returns the smallest bucket of several, and depends on it alone.
// It suits a search whose results are in all of them.
func (x *Index[I, V]) Smallest(r Reader, keys []I) []*V {
	return x.Get(r, slices.MinFunc(keys, func(a, b I) int { return len(x.buckets[a]) - len(x.buckets[b]) }))
}

// signals are the nodes of the keys that are being read.
type signals[K comparable] struct {
	graph *Graph
	byKey map[K]*signal[K]
}

type signal[K comparable] struct {
	node
	owner map[K]*signal[K]
	key   K
}

func newSignals[K comparable](graph *Graph) signals[K] {
	return signals[K]{graph: graph, byKey: map[K]*signal[K]{}}
}

func (s signals[K]) read(r Reader, key K) {
	found := s.byKey[key]
	if found == nil {
		found = &signal[K]{owner: s.byKey, key: key}
		found.node = node{graph: s.graph, cell: found}
		s.byKey[key] = found
	}
	r.read(&found.node)
}

func (s signals[K]) changed(key K) {
	if found := s.byKey[key]; found != nil {
		found.markReaders(dirty)
	}
}

func (s *signal[K]) recompute() bool { return false }

func (s *signal[K]) forget() { delete(s.owner, s.key) }
