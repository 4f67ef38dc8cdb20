package validation

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// report gathers the problems of one object.
type report struct {
	object   model.Ref
	problems []model.Problem
}

// field is a place in an object at which problems can be reported.
// Its path is only put together once there is one, which keeps valid objects cheap.
type field struct {
	report *report
	parent *field
	name   string
	// index is the position in the parent list, when name is empty.
	index int
}

func rootField(o object.Object) *field {
	return &field{report: &report{object: refOf(o)}}
}

// refOf relies on the Go type of each kind having the kind's name. Objects made in code have no TypeMeta.
func refOf(o object.Object) model.Ref {
	return model.Ref{Kind: model.Kind(reflect.TypeOf(o).Elem().Name()), Namespace: o.GetNamespace(), Name: o.GetName()}
}

func (f *field) child(name string) *field {
	return &field{report: f.report, parent: f, name: name}
}

func (f *field) item(index int) *field {
	return &field{report: f.report, parent: f, index: index}
}

func (f *field) key(key string) *field {
	return f.child(cmp.Or(key, `""`))
}

// namespace is that of the object being checked.
func (f *field) namespace() string {
	return f.report.object.Namespace
}

func (f *field) path() string {
	switch {
	case f.parent == nil:
		return ""
	case f.name == "":
		return f.parent.path() + "[" + strconv.Itoa(f.index) + "]"
	case f.parent.parent == nil:
		return f.name
	}
	return f.parent.path() + "." + f.name
}

func (f *field) errorf(format string, args ...any) {
	f.add(model.Error, fmt.Sprintf(format, args...))
}

func (f *field) warnf(format string, args ...any) {
	f.add(model.Warning, fmt.Sprintf(format, args...))
}

func (f *field) add(severity model.Severity, message string) {
	f.report.problems = append(f.report.problems,
		model.Problem{Severity: severity, Object: f.report.object, Field: f.path(), Message: message})
}

// require reports the field as missing unless it is present, and returns present.
func (f *field) require(present bool) bool {
	if !present {
		f.errorf("is required")
	}
	return present
}

// items yields the items of the list at f with their places.
func items[T any](f *field, list []T) iter.Seq2[*field, T] {
	return func(yield func(*field, T) bool) {
		for i, item := range list {
			if !yield(f.item(i), item) {
				return
			}
		}
	}
}

// each checks every item of the list at f.
func each[T any](f *field, list []T, check func(*field, T)) {
	for i, item := range list {
		check(f.item(i), item)
	}
}

// sorted yields a map's entries by key, so that equal objects get equal reports.
func sorted[K cmp.Ordered, V any](m map[K]V) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		if len(m) == 0 {
			return
		}
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if !yield(key, m[key]) {
				return
			}
		}
	}
}

// distinct remembers where each value of a list first appeared.
type distinct[T comparable] map[T]*field

// check refuses a value that appeared before.
func (d distinct[T]) check(f *field, value T) {
	if first, ok := d[value]; ok {
		f.errorf("repeats %s", first.path())
		return
	}
	d[value] = f
}
