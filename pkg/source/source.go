// Package source is the contract between Fairlead and the place where its objects live:
// a Kubernetes API server or a directory.
package source

import (
	"context"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// Selection picks objects of one kind. An empty field matches everything.
type Selection struct {
	Kind      *object.Kind
	Namespace string
	Name      string
	// Labels is a Kubernetes label selector.
	Labels string
}

// Change gives the newest state of one object.
type Change struct {
	Ref model.Ref
	// Object is nil once the object is gone, or when it may not be read.
	// If its spec could not be decoded, it holds as much as could be, and Problems says why.
	Object object.Object
	// Problems are the findings of decoding and of [Check].
	Problems []model.Problem
}

// Check finds what is wrong with one object, taken alone, beyond the problems of decoding it.
type Check func(o object.Object, undecoded []model.Problem) []model.Problem

// Report replaces the problems of one scope, such as a file, with those given, perhaps none.
// It is for findings that no [Change] carries, and may be called concurrently.
type Report = func(scope string, problems []model.Problem)

// Reader delivers objects.
type Reader interface {
	// Watch calls apply, never concurrently, until ctx ends. The first call comes once every selection
	// has synced, and holds all their objects, perhaps none. Changes made together arrive together.
	// A slow apply gets merged changes and delays no other watch. Watch returns nil when ctx ends.
	Watch(ctx context.Context, selections []Selection, apply func([]Change)) error
}

// Writer stores objects with the semantics of the Kubernetes API, its error types included.
// Get reads the stored object, not a cache. The other calls leave their argument as it was.
type Writer interface {
	Get(ctx context.Context, kind *object.Kind, namespace, name string) (object.Object, error)
	Create(ctx context.Context, kind *object.Kind, o object.Object) (object.Object, error)
	// Update and UpdateStatus fail with a conflict unless o has the stored resource version.
	Update(ctx context.Context, kind *object.Kind, o object.Object) (object.Object, error)
	UpdateStatus(ctx context.Context, kind *object.Kind, o object.Object) (object.Object, error)
	// Delete fails with a conflict unless o has the stored UID and resource version.
	Delete(ctx context.Context, kind *object.Kind, o object.Object) error
}
