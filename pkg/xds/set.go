package xds

import (
	"hash/fnv"
	"iter"
	"slices"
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
	packed      packedForms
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
	return func(yield func(*Resource) bool) {
		s.eachLeaf(func(leaf *Set) bool {
			return !slices.ContainsFunc(leaf.resources, func(r *Resource) bool { return !yield(r) })
		})
	}
}

func (s *Set) eachLeaf(yield func(*Set) bool) bool {
	if s == nil {
		return true
	}
	if len(s.resources) > 0 {
		return yield(s)
	}
	return !slices.ContainsFunc(s.parts, func(part *Set) bool { return !part.eachLeaf(yield) })
}

// selection is what a set has, and lacks, of some names. Its slices are shared.
type selection struct {
	found   []*Resource
	missing []string

	// leaves were found whole, and loose are the rest of what was found.
	leaves []*Set
	loose  []*Resource
	packed *packedForms
}

func (s *Set) selectNames(wanted *names) selection {
	if wanted == nil {
		return selection{}
	}
	compute := func() selection {
		result := selection{packed: &packedForms{}}
		everything := wanted.has(wildcardName)
		seen := map[string]bool{wildcardName: true}
		s.eachLeaf(func(leaf *Set) bool {
			found := where(leaf.resources, func(r *Resource) bool {
				named := wanted.has(r.name)
				if named {
					seen[r.name] = true
				}
				return named || everything
			})
			if result.found = append(result.found, found...); len(found) == len(leaf.resources) {
				result.leaves = append(result.leaves, leaf)
			} else {
				result.loose = append(result.loose, found...)
			}
			return true
		})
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
