package xds

import "slices"

// difference is what takes a client from one set to another. Its slices are shared.
type difference struct {
	changed, removed []*Resource
}

// since returns the difference from an older set to s.
func (s *Set) since(old *Set) difference {
	switch {
	case s == old:
		return difference{}
	case s == nil || old == nil || old.id == 0:
		return compare(old, s)
	}
	return s.differences.get(old.id, func() difference { return compare(old, s) })
}

// heldSet is what a reconnecting client says that it has. No other stream shares it, so it has no id.
func heldSet(versions []*Resource) *Set {
	return &Set{resources: versions}
}

func compare(old, current *Set) (d difference) {
	before, after := unshared(old, current, nil, nil)
	unmatched := make(map[string]string, len(before))
	for _, r := range before {
		unmatched[r.name] = r.version
	}
	for _, r := range after {
		if version, held := unmatched[r.name]; !held || version != r.version {
			d.changed = append(d.changed, r)
		}
		delete(unmatched, r.name)
	}
	for _, r := range before {
		if _, gone := unmatched[r.name]; gone {
			d.removed = append(d.removed, r)
			delete(unmatched, r.name)
		}
	}
	return d
}

// unshared appends the resources of each tree, less those that it can see at a glance to be in both.
func unshared(a, b *Set, onlyA, onlyB []*Resource) (_, _ []*Resource) {
	if a == b {
		return onlyA, onlyB
	}
	if a == nil || b == nil || len(a.parts) != len(b.parts) {
		return slices.AppendSeq(onlyA, a.All()), slices.AppendSeq(onlyB, b.All())
	}
	for i := range a.parts {
		onlyA, onlyB = unshared(a.parts[i], b.parts[i], onlyA, onlyB)
	}
	x, y := a.resources, b.resources
	for len(x) > 0 && len(y) > 0 && x[0] == y[0] {
		x, y = x[1:], y[1:]
	}
	for len(x) > 0 && len(y) > 0 && x[len(x)-1] == y[len(y)-1] {
		x, y = x[:len(x)-1], y[:len(y)-1]
	}
	return append(onlyA, x...), append(onlyB, y...)
}
