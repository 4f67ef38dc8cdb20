package snapshot_test

import (
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"fairlead/pkg/model"
	"fairlead/pkg/source"
)

// history makes random changes, and remembers the objects that result.
type history map[model.Ref]source.Change

func (h history) refs() []model.Ref { return slices.SortedFunc(maps.Keys(h), model.Ref.Compare) }

// next returns a batch. Objects with errors are in it, as they are when admission is off.
func (h history) next(t *rapid.T, least, most int) (changes []source.Change) {
	for _, text := range rapid.SliceOfN(manifests, least, most).Draw(t, "objects") {
		change := load(t, text)
		if len(h) > 0 && rapid.IntRange(0, 5).Draw(t, "instead, delete") == 5 {
			change = source.Change{Ref: rapid.SampledFrom(h.refs()).Draw(t, "deleted")}
		}
		t.Logf("%s exists: %t; %v\n%s", change.Ref, change.Object != nil, change.Problems, text)
		if h[change.Ref] = change; change.Object == nil {
			delete(h, change.Ref)
		}
		changes = append(changes, change)
	}
	return changes
}

func (h history) rebuild(t *rapid.T) *compiler {
	var changes []source.Change
	for _, ref := range rapid.Permutation(h.refs()).Draw(t, "order") {
		changes = append(changes, h[ref])
	}
	c := newCompiler(t)
	c.apply(changes...)
	return c
}

func TestEverySnapshotEqualsOneBuiltFromNothing(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		c, objects := newCompiler(t), history{}
		c.apply(objects.next(t, 25, 50)...)
		var subscribers []*subscriber
		for _, who := range rapid.SliceOfN(clients, 3, 4).Draw(t, "clients") {
			subscribers = append(subscribers, c.subscribe(who))
		}
		for range rapid.IntRange(3, 12).Draw(t, "batches") {
			c.apply(objects.next(t, 1, 3)...)
			if i := rapid.IntRange(0, 15).Draw(t, "replaced client"); i < len(subscribers) {
				subscribers[i].Close()
				subscribers[i] = c.subscribe(clients.Draw(t, "client"))
			}
		}

		// Closing a subscription frees all that it used, so each proxy is built alone.
		fresh := objects.rebuild(t)
		idle, idleProblems := fresh.Stats().Results, maps.Clone(fresh.problems)
		for _, s := range subscribers {
			alone := fresh.subscribe(s.client)
			if keys := s.resources().differing(alone.resources(), sameBytes); len(keys) > 0 {
				t.Fatalf("%+v differs from a fresh build in %q", s.client, keys)
			}
			requireWellFormed(t, s)
			alone.Close()
		}

		for _, s := range subscribers {
			s.Close()
		}
		if c.Stats().Results != idle || fresh.Stats().Results != idle {
			t.Fatalf("%d and %d results are left, want %d", c.Stats().Results, fresh.Stats().Results, idle)
		}
		if !maps.Equal(c.problems, idleProblems) {
			t.Fatalf("the problems are %v, but a fresh build finds %v", c.problems, idleProblems)
		}
	})
}
