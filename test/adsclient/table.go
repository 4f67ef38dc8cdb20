package adsclient

import "iter"

// table is one client's subscription to one type, and the resources that it holds of it.
type table struct {
	wildcard bool
	active   bool // a wildcard subscription has begun
	answered bool // on this stream or an earlier one
	awaited  int  // the number of awaited slots
	slots    []slot
	touched  []*name // names that may have to be subscribed to or dropped
	version  string  // of the last response

	// These belong to the current stream.
	requested bool
	nonce     string
}

// slot is what a client knows about one name. It is small, because a benchmark has millions.
type slot struct {
	held       *resource
	name       *name
	readers    int32 // the held resources that need this one
	listed     bool  // in the response that is being applied
	subscribed bool
	awaited    bool // the server owes an answer
}

func (t *table) slot(n *name) *slot {
	if missing := n.slot + 1 - len(t.slots); missing > 0 {
		t.slots = append(t.slots, make([]slot, missing)...)
	}
	t.slots[n.slot].name = n
	return &t.slots[n.slot]
}

func (t *table) get(n *name) *resource {
	if n == nil || n.slot >= len(t.slots) {
		return nil
	}
	return t.slots[n.slot].held
}

func (t *table) all() iter.Seq[*resource] {
	return func(yield func(*resource) bool) {
		for i := range t.slots {
			if r := t.slots[i].held; r != nil && !yield(r) {
				return
			}
		}
	}
}

// names returns those of the slots that match.
func (t *table) names(match func(*slot) bool) []string {
	var names []string
	for i := range t.slots {
		if match(&t.slots[i]) {
			names = append(names, t.slots[i].name.text)
		}
	}
	return names
}

func (t *table) setAwaited(s *slot, awaited bool) {
	switch {
	case awaited && !s.awaited:
		t.awaited++
	case !awaited && s.awaited:
		t.awaited--
	}
	s.awaited = awaited
}

func (t *table) addReaders(names []*name, count int32) {
	for _, n := range names {
		t.slot(n).readers += count
	}
	t.touched = append(t.touched, names...)
}

func (t *table) complete() bool {
	return t.awaited == 0 && (t.answered || !t.wildcard)
}
