package dir

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/google/uuid"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"fairlead/pkg/object"
)

// Get implements [source.Writer].
func (s *Source) Get(_ context.Context, kind *object.Kind, namespace, name string) (object.Object, error) {
	o := s.catalog.lookup(kind.Ref(namespace, name)).current.Object
	if o == nil {
		return nil, apierrors.NewNotFound(kind.GroupResource(), name)
	}
	return deepCopy(o), nil
}

// Create implements [source.Writer].
func (s *Source) Create(ctx context.Context, kind *object.Kind, o object.Object) (object.Object, error) {
	return s.write(ctx, kind, o, func(e entry, o object.Object) (*record, error) {
		if e.current.Object != nil {
			return nil, apierrors.NewAlreadyExists(kind.GroupResource(), o.GetName())
		}
		o.SetUID(types.UID(uuid.NewString()))
		o.SetCreationTimestamp(meta.Now().Rfc3339Copy())
		o.SetGeneration(1)
		copyStatus(o, kind.New())
		return &record{kind: kind, object: o}, nil
	})
}

// Update implements [source.Writer]. Of an object that a file defines, it may only set annotations.
func (s *Source) Update(ctx context.Context, kind *object.Kind, o object.Object) (object.Object, error) {
	return s.write(ctx, kind, o, func(e entry, o object.Object) (*record, error) {
		if err := e.precondition(kind, o); err != nil {
			return nil, err
		}
		current := deepCopy(e.current.Object)
		copyStatus(o, current)
		edited := !sameSpec(o, current)
		if e.defined != nil {
			if edited || !maps.Equal(o.GetLabels(), current.GetLabels()) {
				return nil, e.definedInFile()
			}
			return newOverlay(e.defined, o, e.written != nil && e.written.hasStatus), nil
		}
		o.SetUID(current.GetUID())
		o.SetCreationTimestamp(current.GetCreationTimestamp())
		o.SetGeneration(current.GetGeneration())
		if edited {
			o.SetGeneration(current.GetGeneration() + 1)
		}
		return &record{kind: kind, object: o}, nil
	})
}

// UpdateStatus implements [source.Writer].
func (s *Source) UpdateStatus(ctx context.Context, kind *object.Kind, o object.Object) (object.Object, error) {
	return s.write(ctx, kind, o, func(e entry, o object.Object) (*record, error) {
		if !status(o).IsValid() {
			return nil, apierrors.NewNotFound(kind.GroupResource(), o.GetName())
		}
		if err := e.precondition(kind, o); err != nil {
			return nil, err
		}
		updated := deepCopy(e.current.Object)
		copyStatus(updated, o)
		if e.defined != nil {
			return newOverlay(e.defined, updated, true), nil
		}
		return &record{kind: kind, object: updated}, nil
	})
}

// Delete implements [source.Writer]. It refuses an object that a file defines.
func (s *Source) Delete(ctx context.Context, kind *object.Kind, o object.Object) error {
	ref := kind.Ref(o.GetNamespace(), o.GetName())
	return s.writes.do(ctx, func(tx *transaction) error {
		e := tx.lookup(ref)
		if err := e.precondition(kind, o); err != nil {
			return err
		}
		if e.defined != nil {
			return e.definedInFile()
		}
		tx.remove(ref)
		return nil
	})
}

// write stores the record that decide makes from the present entry and a private copy of o.
func (s *Source) write(ctx context.Context, kind *object.Kind, o object.Object,
	decide func(entry, object.Object) (*record, error),
) (object.Object, error) {
	o = deepCopy(o)
	object.SetDefaults(o)
	errs := validation.ValidateObjectMetaAccessor(o, !kind.ClusterScoped, validation.NameIsDNSSubdomain, field.NewPath("metadata"))
	if len(errs) > 0 {
		return nil, apierrors.NewInvalid(schema.GroupKind{Group: kind.Group, Kind: string(kind.Name)}, o.GetName(), errs)
	}
	ref := kind.Ref(o.GetNamespace(), o.GetName())
	var result object.Object
	err := s.writes.do(ctx, func(tx *transaction) error {
		written, err := decide(tx.lookup(ref), o)
		if err == nil {
			result, err = tx.put(ref, written)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return deepCopy(result), nil
}

// precondition checks that o was read from the object as it now is.
func (e *entry) precondition(kind *object.Kind, o object.Object) error {
	current := e.current.Object
	if current == nil {
		return apierrors.NewNotFound(kind.GroupResource(), o.GetName())
	}
	if o.GetResourceVersion() != current.GetResourceVersion() || o.GetUID() != "" && o.GetUID() != current.GetUID() {
		return apierrors.NewConflict(kind.GroupResource(), o.GetName(), errors.New("the object has changed since it was read"))
	}
	return nil
}

func (e *entry) definedInFile() error {
	return apierrors.NewForbidden(e.defined.Kind.GroupResource(), e.defined.Ref.Name,
		fmt.Errorf("it is defined in %s, so only its annotations and status can be written", e.defined.File))
}
