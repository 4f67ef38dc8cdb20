package source

import (
	"context"
	"maps"
	"slices"
	"sync"

	"fairlead/pkg/model"
)

// Mailbox stands between a source and one watch. It keeps only the newest change of each object,
// so a slow watch costs bounded memory and never blocks the source.
type Mailbox struct {
	filled chan struct{}

	mu      sync.Mutex
	pending map[model.Ref]Change
}

// NewMailbox returns an empty mailbox.
func NewMailbox() *Mailbox {
	return &Mailbox{filled: make(chan struct{}, 1), pending: make(map[model.Ref]Change)}
}

// Put adds changes that will be delivered together.
func (m *Mailbox) Put(changes ...Change) {
	if len(changes) == 0 {
		return
	}
	m.mu.Lock()
	for _, change := range changes {
		m.pending[change.Ref] = change
	}
	m.mu.Unlock()
	select {
	case m.filled <- struct{}{}:
	default:
	}
}

// Deliver calls apply at once with what has been put, perhaps nothing, and then with whatever follows until ctx ends.
func (m *Mailbox) Deliver(ctx context.Context, apply func([]Change)) {
	apply(m.take())
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.filled:
			if changes := m.take(); len(changes) > 0 {
				apply(changes)
			}
		}
	}
}

func (m *Mailbox) take() []Change {
	m.mu.Lock()
	pending := m.pending
	m.pending = make(map[model.Ref]Change)
	m.mu.Unlock()
	return slices.SortedFunc(maps.Values(pending), func(a, b Change) int { return a.Ref.Compare(b.Ref) })
}
