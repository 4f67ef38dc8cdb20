package xds

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"
)

// watch is the state of one type on one stream. The stream's lock guards it.
//
// The client holds the resources of sent and kept to which it subscribes, except those that it is owed.
type watch struct {
	typ   Type
	delta bool

	open bool
	// named is set once a state-of-the-world client has listed a name, after which an empty list means none.
	named bool
	names *names

	sent *Set
	// kept are resources that left the snapshot, but whose removal would still break something.
	kept []*Resource
	// owed names are answered in the next response, changed or not.
	owed *names
	// rejected are the names in responses that the client refused.
	rejected *names

	// nonce is that of the last response, and zero before the first.
	nonce uint64
	// inFlight is the last response until the client answers it.
	inFlight *update
	// answeredAt is when the client last answered.
	answeredAt time.Time
}

// update is the content of one response. Its slices may be shared.
type update struct {
	changed []*Resource
	removed []string
	// bulk, if it is set, is the start of changed.
	bulk   selection
	sentAt time.Time
	// cause is when the oldest event that it reflects was received, and zero if the client asked for it.
	cause time.Time
}

func (u *update) empty() bool { return len(u.changed) == 0 && len(u.removed) == 0 }

func (u *update) names() *names {
	return namesWhere(u.changed, (*Resource).Name).with(namesOf(u.removed...))
}

func (w *watch) wildcard() bool { return w.names.has(wildcardName) }

func (w *watch) wants(name string) bool { return w.names.has(name) || w.wildcard() }

// subscribe applies the names in a request. Its nonce does not matter: a client that has not yet seen
// our last response still means what it says.
func (w *watch) subscribe(r *request) error {
	asked := r.subscribe
	switch {
	case !rules[w.typ].wildcard:
		if asked.has(wildcardName) {
			asked = asked.without(namesOf(wildcardName))
		}
	case asked != nil:
		w.named = true
	case !w.open || !w.delta && !w.named:
		asked = namesOf(wildcardName)
	}

	if w.delta {
		dropped := r.unsubscribe.within(w.names)
		w.names = w.names.without(dropped).with(asked)
		if !w.open && len(r.held) > 0 {
			// What the client holds is compared, not owed. A debt from before its request stands.
			w.sent = heldSet(r.held)
			asked = asked.without(namesWhere(r.held, (*Resource).Name)).without(namesOf(wildcardName))
		}
		w.owed = w.owed.with(asked)
		if w.wildcard() {
			// The client cannot tell whether the wildcard covers what it dropped, so it is told.
			w.owed = w.owed.with(dropped)
		}
	} else {
		w.owed = w.owed.with(asked.without(w.names))
		w.names = asked
	}
	w.open = true
	if !w.wildcard() {
		w.owed = w.owed.within(w.names)
	}
	if w.names != nil && (len(w.names.members) > MaxNames || w.names.bytes > MaxRequestBytes) {
		return errTooManyNames
	}
	return nil
}

// owe has names sent again although they may be unchanged, if the client subscribes to them now or in its first request.
func (w *watch) owe(more *names) {
	if w.open && !w.wildcard() {
		more = more.within(w.names)
	}
	w.owed = w.owed.with(more)
}

// answer takes the ACK or NACK in a request, and returns the update that it refers to, if any.
func (w *watch) answer(r *request, now time.Time) *update {
	answered := w.inFlight
	if answered == nil || r.nonce != w.nonce {
		return nil
	}
	w.inFlight, w.answeredAt = nil, now
	if r.errorDetail != nil {
		w.rejected = w.rejected.with(answered.names())
	}
	return answered
}

// target says what a client should come to hold.
type target struct {
	set *Set
	// fallback is searched for an owed name that set lacks.
	fallback *Set
	// keep says whether a resource that left the set must stay with the client for now. Nil keeps none.
	keep func(*Resource) bool
	// withhold says whether the client has no use for a resource yet. Nil withholds none.
	withhold func(*Resource) bool
}

// next moves the watch to the target, and returns what the client must be told.
func (w *watch) next(to target) update {
	var u update
	if w.sent != nil || w.nonce != 0 { // In a first response, everything is owed.
		d := to.set.since(w.sent)
		u.changed = where(d.changed, func(r *Resource) bool { return w.wants(r.name) })
		if len(w.kept) > 0 {
			u.changed = w.restore(u.changed)
		}
		w.kept = append(w.kept, d.removed...)
	}
	w.sent = to.set
	w.release(&u, to.keep)

	// A refusal may have cost the client the valid part of a batch. When any of the batch changes,
	// the fault may be gone, and all of it is tried again.
	if w.rejected != nil && w.rejected.within(u.names()) != nil {
		w.owe(w.rejected)
		w.rejected = nil
	}
	if w.owed != nil {
		w.pay(&u, to)
	}
	if to.withhold != nil {
		if useful := where(u.changed, func(r *Resource) bool { return !to.withhold(r) }); len(useful) < len(u.changed) {
			u.changed, u.bulk = useful, selection{}
		}
	}
	return u
}

// restore stops keeping resources that are back in the set, and returns those that must be sent.
func (w *watch) restore(changed []*Resource) []*Resource {
	kept := make(map[string]string, len(w.kept))
	for _, r := range w.kept {
		kept[r.name] = r.version
	}
	changed = where(changed, func(r *Resource) bool {
		version := kept[r.name]
		delete(kept, r.name)
		return version != r.version
	})
	w.kept = slices.DeleteFunc(w.kept, func(r *Resource) bool {
		_, stillGone := kept[r.name]
		return !stillGone
	})
	return changed
}

// release removes the kept resources that nothing needs any longer.
func (w *watch) release(u *update, keep func(*Resource) bool) {
	w.kept = slices.DeleteFunc(w.kept, func(r *Resource) bool {
		switch {
		case !w.wants(r.name):
		case keep != nil && keep(r):
			return false
		case w.typ == Endpoint:
			// Clients ignore the removal of endpoints. Only an empty assignment clears them.
			u.changed = append(slices.Clip(u.changed), emptyResource(Endpoint, r.name))
		default:
			u.removed = append(u.removed, r.name)
		}
		return true
	})
}

// pay adds the owed names that the update does not mention yet.
func (w *watch) pay(u *update, to target) {
	owed := w.owed
	w.owed = nil
	selected := to.set.selectNames(owed)
	if u.empty() {
		u.changed, u.bulk = selected.found, selected
	} else {
		mentioned := u.names()
		unmentioned := where(selected.found, func(r *Resource) bool { return !mentioned.has(r.name) })
		u.changed = slices.Concat(u.changed, unmentioned)
		selected.missing = where(selected.missing, func(name string) bool { return !mentioned.has(name) })
	}
	if len(selected.missing) == 0 {
		return
	}

	u.changed = slices.Clip(u.changed)
	spare := map[string]*Resource{}
	for _, r := range w.kept {
		spare[r.name] = r
	}
	for _, r := range to.fallback.selectNames(namesOf(selected.missing...)).found {
		if kept := spare[r.name]; kept == nil || kept.body == nil {
			spare[r.name] = r
		}
	}
	for _, name := range selected.missing {
		switch r := spare[name]; {
		case r != nil && r.body != nil:
			u.changed = append(u.changed, r)
		case r != nil:
			// Only the client has it, and keeps it until it is released. Without a version, it is sent if it returns.
			spare[name] = &Resource{name: name}
		case rules[w.typ].empty != nil:
			u.changed = append(u.changed, emptyResource(w.typ, name))
		case w.typ == Secret:
			// Told that a secret is gone, Envoy stops waiting for it and starts the listener without.
		default:
			u.removed = append(u.removed, name)
		}
	}
	w.kept = slices.AppendSeq(w.kept[:0], maps.Values(spare))
}

// encode returns the response that carries an update, or nil if this form of the protocol has none.
func (w *watch) encode(u *update) *response {
	bulk, resources, silent := u.bulk, u.changed[len(u.bulk.found):], u.empty()
	switch {
	case w.delta:
	case rules[w.typ].fullState:
		if !silent || w.nonce == 0 {
			bulk, resources = w.sent.selectNames(w.names), w.kept
		}
	default:
		silent = len(u.changed) == 0
	}
	if silent && w.nonce != 0 { // The first request is always answered.
		return nil
	}
	var version uint64
	if w.sent != nil {
		version = w.sent.version + uint64(len(w.kept))
	}
	if w.nonce == 0 {
		// Some clients repeat the last nonce of their previous stream, which must not pass for an ACK.
		w.nonce = rand.Uint64N(1 << 30)
	}
	w.nonce++
	return encodeResponse(w.typ, w.delta, w.nonce, version, bulk.records(w.delta), resources, u.removed)
}

func emptyResource(t Type, name string) *Resource {
	return NewResource(t, name, Encode(rules[t].empty(name)))
}

// where filters a shared slice, calling keep once for each item. It copies only if it drops one.
func where[T any](items []T, keep func(T) bool) []T {
	for i, item := range items {
		if !keep(item) {
			kept := slices.Clone(items[:i])
			for _, later := range items[i+1:] {
				if keep(later) {
					kept = append(kept, later)
				}
			}
			return kept
		}
	}
	return items
}
