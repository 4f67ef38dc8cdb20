package manager

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

// Cache holds the objects of one selection. Any goroutine may read it; none may modify its objects.
type Cache[T object.Object] struct {
	selection source.Selection
	labels    labels.Selector
	handlers  []func(ref model.Ref, before, after T)

	mu       sync.RWMutex
	objects  map[model.Ref]T
	problems map[model.Ref][]model.Problem
	indexes  []interface {
		update(ref model.Ref, o T, present bool)
	}
}

// Watch returns the cache of a selection, which all who ask for it share.
// It panics if T is not the kind's type or the label selector is malformed.
func Watch[T object.Object](m *Manager, selection source.Selection) *Cache[T] {
	if _, ok := selection.Kind.New().(T); !ok {
		panic(fmt.Sprintf("a %s is not a %T", selection.Kind.Name, *new(T)))
	}
	if m.caches[selection] == nil {
		selector, err := labels.Parse(selection.Labels)
		if err != nil {
			panic(err)
		}
		m.caches[selection] = &Cache[T]{
			selection: selection,
			labels:    selector,
			objects:   map[model.Ref]T{},
			problems:  map[model.Ref][]model.Problem{},
		}
	}
	return m.caches[selection].(*Cache[T])
}

// Get returns the object that ref names.
func (c *Cache[T]) Get(ref model.Ref) (T, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	o, ok := c.objects[ref]
	return o, ok
}

// Problems returns what the source found wrong with an object. With an error among them, it may be incomplete.
func (c *Cache[T]) Problems(ref model.Ref) []model.Problem {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.problems[ref]
}

// Refs names every object, in no order.
func (c *Cache[T]) Refs() []model.Ref {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Keys(c.objects))
}

// OnChange calls handler after each change, the first listing included. An absent object is nil.
// Handlers run one at a time and hold up the watch, so they should do little more than enqueue keys.
// Call it before [Manager.Run].
func (c *Cache[T]) OnChange(handler func(ref model.Ref, before, after T)) {
	c.handlers = append(c.handlers, handler)
}

func (c *Cache[T]) apply(changes []source.Change) {
	type transition struct {
		ref           model.Ref
		before, after T
	}
	var transitions []transition
	c.mu.Lock()
	for _, change := range changes {
		if change.Ref.Kind != c.selection.Kind.Name {
			continue
		}
		t := transition{ref: change.Ref}
		var existed bool
		if t.before, existed = c.objects[t.ref]; existed {
			c.remove(t.ref, t.before)
		}
		exists := c.selects(change)
		if exists {
			t.after = change.Object.(T)
			c.add(t.ref, t.after, change.Problems)
		}
		if existed || exists {
			transitions = append(transitions, t)
		}
	}
	c.mu.Unlock()
	for _, t := range transitions {
		for _, handle := range c.handlers {
			handle(t.ref, t.before, t.after)
		}
	}
}

// selects is needed because a shared watch may hold other selections of the same kind.
func (c *Cache[T]) selects(change source.Change) bool {
	return change.Object != nil &&
		(c.selection.Namespace == "" || c.selection.Namespace == change.Ref.Namespace) &&
		(c.selection.Name == "" || c.selection.Name == change.Ref.Name) &&
		c.labels.Matches(labels.Set(change.Object.GetLabels()))
}

func (c *Cache[T]) add(ref model.Ref, o T, problems []model.Problem) {
	c.objects[ref] = o
	if len(problems) > 0 {
		c.problems[ref] = problems
	}
	for _, index := range c.indexes {
		index.update(ref, o, true)
	}
}

func (c *Cache[T]) remove(ref model.Ref, o T) {
	delete(c.objects, ref)
	delete(c.problems, ref)
	for _, index := range c.indexes {
		index.update(ref, o, false)
	}
}

// Index finds a cache's objects by a key of their own.
type Index[K comparable, T object.Object] struct {
	cache   *Cache[T]
	key     func(T) (K, bool)
	buckets map[K]map[model.Ref]T
}

// NewIndex files each object under its key, if it has one. Call it before [Manager.Run].
func NewIndex[K comparable, T object.Object](cache *Cache[T], key func(T) (K, bool)) *Index[K, T] {
	index := &Index[K, T]{cache: cache, key: key, buckets: map[K]map[model.Ref]T{}}
	cache.indexes = append(cache.indexes, index)
	return index
}

// Get returns the objects that have the key, in no order.
func (x *Index[K, T]) Get(key K) []T {
	x.cache.mu.RLock()
	defer x.cache.mu.RUnlock()
	return slices.Collect(maps.Values(x.buckets[key]))
}

func (x *Index[K, T]) update(ref model.Ref, o T, present bool) {
	key, ok := x.key(o)
	switch {
	case !ok:
	case present && x.buckets[key] == nil:
		x.buckets[key] = map[model.Ref]T{ref: o}
	case present:
		x.buckets[key][ref] = o
	case len(x.buckets[key]) == 1:
		delete(x.buckets, key)
	default:
		delete(x.buckets[key], ref)
	}
}
