package model

import (
	"cmp"
	"slices"
)

// Pair is one entry of a map of strings.
type Pair struct {
	Key, Value string
}

// PairsOf lists a map in the order of its keys.
func PairsOf(entries map[string]string) List[Pair] {
	pairs := make([]Pair, 0, len(entries))
	for key, value := range entries {
		pairs = append(pairs, Pair{key, value})
	}
	slices.SortFunc(pairs, func(a, b Pair) int { return cmp.Compare(a.Key, b.Key) })
	return ListOf(pairs...)
}

// Labels are a workload's labels, or a selector of them, in the order of their keys.
type Labels struct {
	List[Pair]
}

// LabelsOf converts a map.
func LabelsOf(labels map[string]string) Labels { return Labels{PairsOf(labels)} }

// Lookup returns the value of a label, and whether it is there.
func (l Labels) Lookup(key string) (string, bool) {
	for _, pair := range l.Items() {
		if pair.Key == key {
			return pair.Value, true
		}
	}
	return "", false
}

// Get returns the value of a label, or "".
func (l Labels) Get(key string) string {
	value, _ := l.Lookup(key)
	return value
}

// Match reports whether the labels include all of a selector's. The empty selector matches everything.
func (l Labels) Match(selector Labels) bool {
	for _, pair := range selector.Items() {
		if !l.Has(pair) {
			return false
		}
	}
	return true
}
