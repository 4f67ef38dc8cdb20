package validation

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

// IndexSelections are the objects that an [Index] needs.
var IndexSelections = []source.Selection{
	{Kind: object.Service}, {Kind: object.ServiceEntry}, {Kind: object.VirtualService},
	{Kind: object.DestinationRule}, {Kind: object.Gateway},
}

// IndexOptions describe the mesh.
type IndexOptions struct {
	// Domain is "cluster.local" if empty.
	Domain model.Domain
	// RootNamespace, "istio-system" if empty, may configure the whole mesh without a warning.
	RootNamespace string
	// SecretExists may be nil. A Secret is reported as missing only if it returns false and no error.
	SecretExists func(ctx context.Context, namespace, name string) (bool, error)
	// Partial says that the index holds only part of a mesh. An object is then reported as missing
	// only if the index has others of its kind in that namespace, and a subset only if its host has a rule.
	Partial bool
}

// Index knows what the stored objects define, use and claim, and warns of objects that do not fit them.
// No answer takes longer for there being more objects. It is safe for concurrent use.
type Index struct {
	options IndexOptions

	mu      sync.RWMutex
	entries map[model.Ref]*entry
	// holders are in the order of their references, so that messages are stable.
	holders map[fact][]*entry
}

// entry is all that the index keeps of an object.
type entry struct {
	ref   model.Ref
	facts []fact
}

// NewIndex returns an empty index.
func NewIndex(options IndexOptions) *Index {
	options.Domain = cmp.Or(options.Domain, "cluster.local")
	options.RootNamespace = cmp.Or(options.RootNamespace, "istio-system")
	return &Index{options: options, entries: map[model.Ref]*entry{}, holders: map[fact][]*entry{}}
}

// Apply brings the index up to date. It ignores kinds that it has no use for.
func (x *Index) Apply(changes []source.Change) {
	for _, change := range changes {
		x.replace(change.Ref, x.factsOf(change.Object))
	}
}

func (x *Index) replace(ref model.Ref, facts []fact) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if old := x.entries[ref]; old != nil {
		for _, held := range old.facts {
			if i, found := x.position(held, ref); found {
				x.holders[held] = slices.Delete(x.holders[held], i, i+1)
			}
			if len(x.holders[held]) == 0 {
				delete(x.holders, held)
			}
		}
		delete(x.entries, ref)
	}
	if len(facts) == 0 {
		return
	}
	added := &entry{ref: ref}
	x.entries[ref] = added
	for _, held := range facts {
		if i, found := x.position(held, ref); !found {
			x.holders[held] = slices.Insert(x.holders[held], i, added)
			added.facts = append(added.facts, held)
		}
	}
}

func (x *Index) position(held fact, ref model.Ref) (int, bool) {
	return slices.BinarySearchFunc(x.holders[held], ref, func(e *entry, ref model.Ref) int { return e.ref.Compare(ref) })
}

func (x *Index) holds(held fact) bool {
	return len(x.holders[held]) > 0
}

// otherHolder finds an object other than self of which the fact holds.
func (x *Index) otherHolder(held fact, self model.Ref) (model.Ref, bool) {
	for _, holder := range x.holders[held] {
		if holder.ref != self {
			return holder.ref, true
		}
	}
	return model.Ref{}, false
}

// holdsForHost also tries the wildcards that cover the fact's host. It passes over the object except.
func (x *Index) holdsForHost(held fact, except model.Ref) bool {
	return slices.ContainsFunc(held.host.Wildcards(), func(pattern model.Host) bool {
		held.host = pattern
		_, found := x.otherHolder(held, except)
		return found
	})
}

// wouldKnow reports whether an object's absence from the index means that it does not exist.
func (x *Index) wouldKnow(kind *object.Kind, namespace string) bool {
	return !x.options.Partial || x.holds(populates(kind, namespace))
}
