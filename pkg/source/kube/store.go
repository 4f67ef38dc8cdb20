package kube

import (
	"fmt"
	"slices"
	"sync"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

// watch is one call of [Source.Watch].
type watch struct {
	check   source.Check
	mailbox *source.Mailbox
	stores  []*store
	// mu guards the stores' versions, and orders their deliveries.
	mu sync.Mutex
}

// store is where a reflector puts the objects of one selection. It passes them on and keeps only their
// resource versions, which is enough to see what a new list has changed or lacks.
type store struct {
	source.Selection
	watch    *watch
	versions map[model.Ref]string

	synced     chan struct{}
	markSynced func()
}

// forbiddenVersion stands for an object that may not be read.
const forbiddenVersion = "forbidden"

func newStore(w *watch, selection source.Selection) *store {
	s := &store{Selection: selection, watch: w, versions: make(map[model.Ref]string), synced: make(chan struct{})}
	s.markSynced = sync.OnceFunc(func() { close(s.synced) })
	return s
}

// received is an object as the reflector hands it over.
type received struct {
	object.Object
	problems []model.Problem
}

func (s *store) unwrap(item any) (received, model.Ref, error) {
	var r received
	switch item := item.(type) {
	case *received:
		r = *item
	case object.Object:
		r.Object = item
	default:
		return r, model.Ref{}, fmt.Errorf("expected a %s, got %T", s.Kind.Name, item)
	}
	return r, s.Kind.Ref(r.GetNamespace(), r.GetName()), nil
}

// appendChange notes an object, and appends it unless it is the version already delivered.
func (s *store) appendChange(changes []source.Change, ref model.Ref, r received) []source.Change {
	if s.versions[ref] == r.GetResourceVersion() {
		return changes
	}
	s.versions[ref] = r.GetResourceVersion()
	r.SetManagedFields(nil)
	problems := slices.Concat(r.problems, s.watch.check(r.Object, r.problems))
	return append(changes, source.Change{Ref: ref, Object: r.Object, Problems: problems})
}

// appendRemoval forgets an object, and appends its removal unless another selection of the watch still has it.
func (s *store) appendRemoval(changes []source.Change, ref model.Ref) []source.Change {
	delete(s.versions, ref)
	if slices.ContainsFunc(s.watch.stores, func(other *store) bool { return other.versions[ref] != "" }) {
		return changes
	}
	return append(changes, source.Change{Ref: ref})
}

func (s *store) Add(item any) error { return s.Update(item) }

func (s *store) Update(item any) error {
	r, ref, err := s.unwrap(item)
	if err != nil {
		return err
	}
	s.watch.mu.Lock()
	defer s.watch.mu.Unlock()
	s.watch.mailbox.Put(s.appendChange(nil, ref, r)...)
	return nil
}

func (s *store) Delete(item any) error {
	_, ref, err := s.unwrap(item)
	if err != nil {
		return err
	}
	s.watch.mu.Lock()
	defer s.watch.mu.Unlock()
	s.watch.mailbox.Put(s.appendRemoval(nil, ref)...)
	return nil
}

func (s *store) Replace(items []any, _ string) error {
	listed := make(map[model.Ref]received, len(items))
	for _, item := range items {
		r, ref, err := s.unwrap(item)
		if err != nil {
			return err
		}
		listed[ref] = r
	}
	s.replace(listed)
	return nil
}

func (s *store) Resync() error { return nil }

func (s *store) replace(listed map[model.Ref]received) {
	s.watch.mu.Lock()
	defer s.watch.mu.Unlock()
	var changes []source.Change
	for ref, r := range listed {
		changes = s.appendChange(changes, ref, r)
	}
	for ref := range s.versions {
		if _, ok := listed[ref]; !ok {
			changes = s.appendRemoval(changes, ref)
		}
	}
	s.watch.mailbox.Put(changes...)
	s.markSynced()
}

// forbid says that the one object that the selection names may not be read.
func (s *store) forbid(cause error) {
	s.watch.mu.Lock()
	defer s.watch.mu.Unlock()
	if ref := s.Kind.Ref(s.Namespace, s.Name); s.versions[ref] != forbiddenVersion {
		s.versions[ref] = forbiddenVersion
		s.watch.mailbox.Put(source.Change{
			Ref: ref, Problems: []model.Problem{{Severity: model.Error, Object: ref, Message: cause.Error()}},
		})
	}
	s.markSynced()
}
