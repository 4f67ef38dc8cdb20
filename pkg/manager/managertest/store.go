// Package managertest stands in for an API server in tests that need a fake clock, failed writes or stale caches.
package managertest

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"

	"google.golang.org/protobuf/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// Verb is a kind of request.
type Verb string

// The methods of a writer.
const (
	Get          Verb = "get"
	Create       Verb = "create"
	Update       Verb = "update"
	UpdateStatus Verb = "update status"
	Delete       Verb = "delete"
)

// Store keeps objects in memory. The zero value is empty.
type Store struct {
	mu      sync.Mutex
	objects map[model.Ref]object.Object
	version int
	watches []*watch
}

// Object returns what is stored under ref, or nil.
func (s *Store) Object(ref model.Ref) object.Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects[ref]
}

// Refs names the stored objects of a kind, in order.
func (s *Store) Refs(kind *object.Kind) []model.Ref {
	s.mu.Lock()
	defer s.mu.Unlock()
	refs := slices.SortedFunc(maps.Keys(s.objects), model.Ref.Compare)
	return slices.DeleteFunc(refs, func(ref model.Ref) bool { return ref.Kind != kind.Name })
}

// Put stores o as it is, status included, over any object of its name.
func (s *Store) Put(kind *object.Kind, o object.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ref := kind.Ref(o.GetNamespace(), o.GetName())
	s.store(ref, clone(o))
}

// Remove deletes an object and those that it owns.
func (s *Store) Remove(ref model.Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remove(ref)
}

func (s *Store) serve(verb Verb, kind *object.Kind, o object.Object) (object.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ref := kind.Ref(o.GetNamespace(), o.GetName())
	resource := schema.GroupResource{Group: kind.Group, Resource: kind.Resource}
	stored := s.objects[ref]
	switch {
	case verb == Create && stored != nil:
		return nil, apierrors.NewAlreadyExists(resource, ref.Name)
	case verb == Create:
		return s.store(ref, withStatus(o, kind.New())), nil
	case stored == nil:
		return nil, apierrors.NewNotFound(resource, ref.Name)
	case verb == Get:
		return clone(stored), nil
	case o.GetResourceVersion() != stored.GetResourceVersion():
		return nil, apierrors.NewConflict(resource, ref.Name, errors.New("the object has been modified"))
	case verb == Update:
		return s.store(ref, withStatus(o, stored)), nil
	case verb == UpdateStatus:
		return s.store(ref, withStatus(stored, o)), nil
	default:
		s.remove(ref)
		return nil, nil
	}
}

func (s *Store) store(ref model.Ref, o object.Object) object.Object {
	s.version++
	o.SetResourceVersion(strconv.Itoa(s.version))
	if stored := s.objects[ref]; stored != nil {
		o.SetUID(stored.GetUID())
		o.SetCreationTimestamp(stored.GetCreationTimestamp())
		o.SetGeneration(stored.GetGeneration())
		if !sameSpec(o, stored) {
			o.SetGeneration(stored.GetGeneration() + 1)
		}
	} else {
		o.SetUID(types.UID("uid-" + o.GetResourceVersion()))
		o.SetCreationTimestamp(meta.Now())
		o.SetGeneration(1)
	}
	if s.objects == nil {
		s.objects = map[model.Ref]object.Object{}
	}
	s.objects[ref] = o
	s.publish(ref, o)
	return clone(o)
}

func (s *Store) remove(ref model.Ref) {
	owner := s.objects[ref]
	if owner == nil {
		return
	}
	delete(s.objects, ref)
	s.publish(ref, nil)
	for ref, o := range s.objects {
		if meta.IsControlledBy(o, owner) {
			s.remove(ref)
		}
	}
}

func clone(o object.Object) object.Object { return o.DeepCopyObject().(object.Object) }

func sameSpec(a, b object.Object) bool {
	specA, specB := reflect.ValueOf(a).Elem().FieldByName("Spec"), reflect.ValueOf(b).Elem().FieldByName("Spec")
	if !specA.IsValid() {
		return true
	}
	if message, ok := specA.Addr().Interface().(proto.Message); ok {
		return proto.Equal(message, specB.Addr().Interface().(proto.Message))
	}
	return reflect.DeepEqual(specA.Interface(), specB.Interface())
}

// withStatus returns a copy of o with the status of other.
func withStatus(o, other object.Object) object.Object {
	o = clone(o)
	if status := reflect.ValueOf(o).Elem().FieldByName("Status"); status.IsValid() {
		status.Set(reflect.ValueOf(clone(other)).Elem().FieldByName("Status"))
	}
	return o
}
