package store

import (
	"slices"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
)

// LabelKey is one label in one namespace.
type LabelKey struct {
	Namespace string
	Label     model.Pair
}

// SelectorIndex finds the objects that select a workload, without looking at any others in its namespace.
type SelectorIndex[V any] struct {
	index    *incremental.Index[LabelKey, V]
	order    func(a, b *V) int
	selector func(*V) (namespace string, selector model.Labels)
}

// NewSelectorIndex indexes a table by its values' selectors.
func NewSelectorIndex[K comparable, V any](
	table *incremental.Table[K, V], order func(a, b *V) int, selector func(*V) (string, model.Labels),
) *SelectorIndex[V] {
	// A workload that a selector matches has all of its labels, so any one of them will do as the key.
	index := incremental.NewIndex(table, order, func(value *V) []LabelKey {
		namespace, labels := selector(value)
		if labels.Empty() {
			return []LabelKey{{Namespace: namespace}}
		}
		return []LabelKey{{namespace, labels.Items()[len(labels.Items())-1]}}
	})
	return &SelectorIndex[V]{index: index, order: order, selector: selector}
}

// Selecting returns, in order, the objects of a namespace that have a selector which the labels match.
func (x *SelectorIndex[V]) Selecting(r incremental.Reader, namespace string, labels model.Labels) []*V {
	var found []*V
	for _, label := range labels.Items() {
		for _, value := range x.index.Get(r, LabelKey{namespace, label}) {
			if _, selector := x.selector(value); !selector.Empty() && labels.Match(selector) {
				found = append(found, value)
			}
		}
	}
	slices.SortFunc(found, x.order)
	return found
}

// WithoutSelector returns, in order, the objects of a namespace that have no selector.
func (x *SelectorIndex[V]) WithoutSelector(r incremental.Reader, namespace string) []*V {
	return x.index.Get(r, LabelKey{Namespace: namespace})
}
