package model

import (
	"encoding/json"
	"fmt"
	"hash/maphash"
	"runtime"
	"slices"
	"sync"
	"weak"
)

// List is an immutable sequence. Lists are interned, so equal ones share their memory and == compares
// them in constant time. The zero List is empty.
type List[T comparable] struct {
	items *[]T
}

// lists maps the hash of a list's items to weak pointers to the lists that have it.
var lists = struct {
	sync.Mutex
	seed   maphash.Seed
	byHash map[uint64][]any
}{seed: maphash.MakeSeed(), byHash: map[uint64][]any{}}

// ListOf returns the list of the given items, which it does not keep.
func ListOf[T comparable](items ...T) List[T] {
	if len(items) == 0 {
		return List[T]{}
	}
	var hash uint64
	for _, item := range items {
		hash = hash*31 + maphash.Comparable(lists.seed, item)
	}

	lists.Lock()
	defer lists.Unlock()
	for _, candidate := range lists.byHash[hash] {
		pointer, _ := candidate.(weak.Pointer[[]T])
		if known := pointer.Value(); known != nil && slices.Equal(*known, items) {
			return List[T]{known}
		}
	}
	own := slices.Clip(slices.Clone(items))
	var pointer any = weak.Make(&own)
	lists.byHash[hash] = append(lists.byHash[hash], pointer)
	runtime.AddCleanup(&own, forgetList, listEntry{hash, pointer})
	return List[T]{&own}
}

type listEntry struct {
	hash    uint64
	pointer any
}

func forgetList(entry listEntry) {
	lists.Lock()
	defer lists.Unlock()
	rest := slices.DeleteFunc(lists.byHash[entry.hash], func(p any) bool { return p == entry.pointer })
	if lists.byHash[entry.hash] = rest; len(rest) == 0 {
		delete(lists.byHash, entry.hash)
	}
}

// MapList returns the list of what convert makes of each item.
func MapList[From any, To comparable](items []From, convert func(From) To) List[To] {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return ListOf(converted...)
}

// Items returns the items, which the caller must not modify.
func (l List[T]) Items() []T {
	if l.items == nil {
		return nil
	}
	return *l.items
}

// Empty reports whether the list has no items.
func (l List[T]) Empty() bool { return l.items == nil }

// Has reports whether the list holds an item.
func (l List[T]) Has(item T) bool { return slices.Contains(l.Items(), item) }

// Where returns the list of the items that keep accepts.
func (l List[T]) Where(keep func(T) bool) List[T] {
	kept := make([]T, 0, 8)
	for _, item := range l.Items() {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	if len(kept) == len(l.Items()) {
		return l
	}
	return ListOf(kept...)
}

func (l List[T]) String() string { return fmt.Sprint(l.Items()) }

// MarshalJSON writes the list as an array.
func (l List[T]) MarshalJSON() ([]byte, error) { return json.Marshal(l.Items()) }

// Optional is a value that may be absent, where absence differs from zero.
type Optional[T comparable] struct {
	Value T
	Set   bool
}

// Some returns a value that is present.
func Some[T comparable](value T) Optional[T] { return Optional[T]{value, true} }

// Or returns the value if it is present, and otherwise the fallback.
func (o Optional[T]) Or(fallback T) T {
	if o.Set {
		return o.Value
	}
	return fallback
}
