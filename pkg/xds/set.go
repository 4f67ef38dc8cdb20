package xds

import (
	"hash/fnv"
	"iter"
	"sync"
	"sync/atomic"
)

// Snapshot is everything that one client should hold, by type. Each cluster that it refers to is in it.
type Snapshot [typeCount]*Set

// Set is an immutable tree of resources with distinct names. Sets that differ little share most of
// their branches, which makes them cheap to compare. The nil Set is empty.
type Set struct {
	id        uint64
	resources []*Resource
	parts     []*Set
	// version does not depend on the shape of the tree.
	version uint64

	// Streams that share a set ask it the same questions, so it remembers its latest answers.
	differences answers[difference]
	selections  answers[selection]
}

// setIDs lets a set remember another without keeping it alive.
var setIDs atomic.Uint64

// NewSet makes a set of resources. It keeps the slice.
func NewSet(resources ...*Resource) *Set {
	set := &Set{id: setIDs.Add(1), resources: resources}
	for _, r := range resources {
		hash := fnv.New64a()
		hash.Write([]byte(r.version))
		set.version += hash.Sum64()
	}
	return set
}

// Union joins sets that have no name in common. It keeps the slice.
// Comparing two unions is quickest when the parts that they share are in the same positions.
func Union(parts ...*Set) *Set {
	set := &Set{id: setIDs.Add(1), parts: parts}
	for _, part := range parts {
		if part != nil {
			set.version += part.version
		}
	}
	return set
}

// All yields the resources.
func (s *Set) All() iter.Seq[*Resource] {
	return func(yield func(*Resource) bool) { s.walk(yield) }
}

func (s *Set) walk(yield func(*Resource) bool) bool {
	if s == nil {
		return true
	}
	for _, r := range s.resources {
		if !yield(r) {
			return false
		}
	}
	for _, part := range s.parts {
		if !part.walk(yield) {
			return false
		}
	}
	return true
}

// selection is what a set has, and lacks, of some names. Its slices are shared.
type selection struct {
	found   []*Resource
	missing []string
}

func (s *Set) selectNames(wanted *names) selection {
	if wanted == nil {
		return selection{}
	}
	compute := func() (result selection) {
		everything := wanted.has(wildcardName)
		seen := map[string]bool{wildcardName: true}
		for r := range s.All() {
			named := wanted.has(r.name)
			if named {
				seen[r.name] = true
			}
			if named || everything {
				result.found = append(result.found, r)
			}
		}
		for name := range wanted.all() {
			if !seen[name] {
				result.missing = append(result.missing, name)
			}
		}
		return result
	}
	if s == nil {
		return compute()
	}
	return s.selections.get(wanted.sum, compute)
}

func (s *Set) find(name string) *Resource {
	if found := s.selectNames(namesOf(name)).found; len(found) > 0 {
		return found[0]
	}
	return nil
}

// answers is a small cache. A miss is computed under its lock, so that a thousand streams woken
// together do the work once.
type answers[V any] struct {
	mu    sync.Mutex
	known map[uint64]V
}

const maxAnswers = 64

func (a *answers[V]) get(key uint64, compute func() V) V {
	a.mu.Lock()
	defer a.mu.Unlock()
	value, ok := a.known[key]
	if !ok {
		if a.known == nil || len(a.known) >= maxAnswers {
			a.known = map[uint64]V{}
		}
		value = compute()
		a.known[key] = value
	}
	return value
}
