package xds

import (
	"hash/maphash"
	"iter"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"weak"
)

const wildcardName = "*"

// names is an immutable, interned set of resource names: equal sets are one pointer, and the empty set
// is nil. Thousands of streams with one subscription cost one copy of it.
type names struct {
	members map[string]struct{}
	// sum adds up the members' hashes. It ignores order and can be updated from a change alone, so an
	// existing set is found without being built again. Clients cannot aim at a collision: the seed is secret.
	sum   uint64
	bytes int
}

var (
	nameSeed      = maphash.MakeSeed()
	internedNames sync.Map // of sum to weak.Pointer[names]
)

func hashName(name string) uint64 { return maphash.String(nameSeed, name) }

func namesOf(members ...string) *names { return collectNames(slices.Values(members)) }

// collectNames ranges over members twice at most, and keeps none of their memory.
func collectNames(members iter.Seq[string]) *names {
	var sum uint64
	for name := range members {
		sum += hashName(name)
	}
	return intern(sum, members)
}

// intern returns the set of members, given their sum. A sum that counts a name twice only misses.
func intern(sum uint64, members iter.Seq[string]) *names {
	if sum == 0 {
		return nil
	}
	if known := lookUpNames(sum); known != nil {
		return known
	}
	built := &names{members: map[string]struct{}{}}
	for name := range members {
		if !built.has(name) {
			built.members[strings.Clone(name)] = struct{}{}
			built.sum += hashName(name)
			built.bytes += len(name)
		}
	}
	pointer := weak.Make(built)
	for {
		other, taken := internedNames.LoadOrStore(built.sum, pointer)
		if !taken {
			runtime.AddCleanup(built, func(sum uint64) { internedNames.CompareAndDelete(sum, pointer) }, built.sum)
			return built
		}
		if known := lookUpNames(built.sum); known != nil {
			return known
		}
		internedNames.CompareAndDelete(built.sum, other)
	}
}

func lookUpNames(sum uint64) *names {
	stored, _ := internedNames.Load(sum)
	pointer, _ := stored.(weak.Pointer[names])
	return pointer.Value()
}

func (n *names) has(name string) bool {
	if n == nil {
		return false
	}
	_, ok := n.members[name]
	return ok
}

func (n *names) all() iter.Seq[string] {
	if n == nil {
		return func(func(string) bool) {}
	}
	return maps.Keys(n.members)
}

// with costs only the size of more, unless no stream has had the result yet.
func (n *names) with(more *names) *names {
	switch {
	case n == nil:
		return more
	case more == nil || more == n:
		return n
	}
	sum := n.sum
	for name := range more.members {
		if !n.has(name) {
			sum += hashName(name)
		}
	}
	return intern(sum, func(yield func(string) bool) {
		for _, set := range []*names{n, more} {
			for name := range set.members {
				if !yield(name) {
					return
				}
			}
		}
	})
}

// without costs only the size of the smaller set, unless no stream has had the result yet.
func (n *names) without(less *names) *names {
	switch {
	case n == nil || less == nil:
		return n
	case less == n:
		return nil
	}
	small, large := n, less
	if len(small.members) > len(large.members) {
		small, large = large, small
	}
	sum := n.sum
	for name := range small.members {
		if large.has(name) {
			sum -= hashName(name)
		}
	}
	return intern(sum, func(yield func(string) bool) {
		for name := range n.members {
			if !less.has(name) && !yield(name) {
				return
			}
		}
	})
}

func (n *names) within(other *names) *names { return n.without(n.without(other)) }

// namesWhere collects what key makes of each resource. It passes over those for which key is empty.
func namesWhere(resources []*Resource, key func(*Resource) string) *names {
	return collectNames(func(yield func(string) bool) {
		for _, r := range resources {
			if name := key(r); name != "" && !yield(name) {
				return
			}
		}
	})
}
