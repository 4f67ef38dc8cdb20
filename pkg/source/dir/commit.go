package dir

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"fairlead/pkg/model"
)

// removalGrace is how long an object must stay out of its file before it counts as removed. In that time
// an editor puts back the file that it moved away or emptied, or the object turns up in another file.
const removalGrace = 200 * time.Millisecond

// holdUntil says when a batch may take effect: at once, unless it removes an object. The whole batch
// waits, since an edit that comes with a removal may be the torn end of a file.
func (t *tree) holdUntil(batch []*file) time.Time {
	kept := make(map[model.Ref]bool)
	for _, f := range batch {
		if f.valid() {
			for ref := range f.latest.definitions {
				kept[ref] = true
			}
		}
	}
	var until time.Time
	now := time.Now()
	removed := make(map[model.Ref]bool)
	for _, f := range batch {
		f.noteMissing(kept, now)
		for ref, since := range f.missingSince {
			removed[ref] = true
			until = later(until, since.Add(t.grace))
		}
	}
	if len(removed) == 0 {
		return until
	}
	// An object may have moved to a file that is itself waiting.
	for f, due := range t.due {
		for ref := range f.latest.definitions {
			if removed[ref] {
				until = later(until, later(due, now.Add(time.Millisecond)))
			}
		}
	}
	return until
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// noteMissing brings missingSince up to date. A refused file removes nothing.
func (f *file) noteMissing(kept map[model.Ref]bool, now time.Time) {
	before := f.missingSince
	f.missingSince = nil
	if !f.valid() {
		return
	}
	f.missingSince = make(map[model.Ref]time.Time)
	for ref := range f.inForce {
		if !kept[ref] {
			f.missingSince[ref] = cmp.Or(before[ref], now)
		}
	}
}

// commit puts the batch's acceptable files in force, in one step.
func (t *tree) commit(batch []*file) {
	if len(batch) == 0 {
		return
	}
	// Any change may free an object for which another file was refused.
	edited := make(map[*file]bool)
	for f := range t.contested {
		if !t.waiting(f) {
			edited[f] = false
		}
	}
	for _, f := range batch {
		edited[f] = true
	}
	files := slices.SortedFunc(maps.Keys(edited), func(a, b *file) int { return cmp.Compare(a.Path, b.Path) })

	changes := make(map[model.Ref]*definition)
	for _, f := range files {
		delete(t.contested, f)
		f.duplicates = t.duplicates(f, edited[f])
		switch {
		case !f.valid():
		case len(f.duplicates) > 0:
			t.contested[f] = true
		default:
			t.accept(f, changes)
		}
	}
	if err := t.define(changes); err != nil {
		t.Log.Error("could not delete what the removed objects owned", "error", err)
	}
	for _, f := range files {
		t.report(f.Path, slices.Concat(f.latest.problems, f.duplicates))
		if f.Target == "" {
			delete(t.files, f.Path)
		}
	}
}

// duplicates finds the objects of f that stay with another file. The file that has an object in force
// keeps it, so a stray copy changes nothing. Once its file lets go of it, a file that has just been
// edited may take it at once; any other waits for the removal to be certain.
func (t *tree) duplicates(f *file, edited bool) []model.Problem {
	var problems []model.Problem
	for ref, defined := range f.latest.definitions {
		owner := t.owners[ref]
		if owner == nil || owner == f {
			continue
		}
		if !owner.valid() || owner.latest.definitions[ref] != nil || !edited && t.waiting(owner) {
			problems = append(problems, duplicate(defined, owner.inForce[ref]))
		}
	}
	slices.SortFunc(problems, func(a, b model.Problem) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), a.Object.Compare(b.Object))
	})
	return problems
}

func (t *tree) accept(f *file, changes map[model.Ref]*definition) {
	for ref := range f.inForce {
		if f.latest.definitions[ref] == nil {
			delete(f.inForce, ref)
			delete(t.owners, ref)
			changes[ref] = nil
		}
	}
	for ref, defined := range f.latest.definitions {
		if owner := t.owners[ref]; owner != nil {
			delete(owner.inForce, ref)
		}
		f.inForce[ref], t.owners[ref], changes[ref] = defined, f, defined
	}
	f.missingSince = nil
}
