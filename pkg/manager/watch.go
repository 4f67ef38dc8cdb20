package manager

import (
	"slices"
	"strings"
	"sync"

	"fairlead/pkg/source"
)

// sink is a cache of any type.
type sink interface{ apply([]source.Change) }

// watch is one call of [source.Reader.Watch] and all that it feeds.
type watch struct {
	selections []source.Selection
	receivers  []func([]source.Change)
	synced     chan struct{}
	markSynced func()
}

func newWatch(selections []source.Selection, receiver func([]source.Change)) *watch {
	synced := make(chan struct{})
	return &watch{
		selections: selections,
		receivers:  []func([]source.Change){receiver},
		synced:     synced,
		markSynced: sync.OnceFunc(func() { close(synced) }),
	}
}

// Subscribe passes on changes as [source.Reader.Watch] gives them, and keeps no copy.
// A cache of one of these very selections shares the watch, and gets each change just after apply does.
func (m *Manager) Subscribe(selections []source.Selection, apply func([]source.Change)) {
	m.subscriptions = append(m.subscriptions, newWatch(selections, apply))
}

func (m *Manager) planWatches() []*watch {
	watches := slices.Clone(m.subscriptions)
	for selection, cache := range m.caches {
		shared := slices.IndexFunc(watches, func(w *watch) bool { return slices.Contains(w.selections, selection) })
		if shared >= 0 {
			watches[shared].receivers = append(watches[shared].receivers, cache.apply)
		} else {
			watches = append(watches, newWatch([]source.Selection{selection}, cache.apply))
		}
	}
	return watches
}

func (w *watch) apply(changes []source.Change) {
	for _, receive := range w.receivers {
		receive(changes)
	}
	w.markSynced()
}

func (w *watch) String() string {
	kinds := make([]string, len(w.selections))
	for i, selection := range w.selections {
		kinds[i] = string(selection.Kind.Name)
	}
	return strings.Join(kinds, ", ")
}
