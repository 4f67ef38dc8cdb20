package workloadentry

import (
	"context"
	"sync"
	"time"

	networking "istio.io/client-go/pkg/apis/networking/v1"

	"fairlead/pkg/manager"
	"fairlead/pkg/model"
)

// expiry decides which entries have lost their VM. Its loop makes no request, so nothing holds it up.
type expiry struct {
	entries *manager.Cache[*networking.WorkloadEntry]
	roster  *roster
	options Options
	// found is called for an entry that has expired, and when it changes after that.
	found func(model.Ref)

	withdrawn map[model.Ref]bool // What Options.Expired was told. Owned by the loop's one worker.

	mu       sync.Mutex
	absences map[model.Ref]absence
}

// absence is the time after one disconnect.
type absence struct {
	disconnectedAt string
	// deadline runs from when this process saw the disconnect, as the clock that dated it may be wrong.
	deadline time.Time
}

func addExpiry(m *manager.Manager, entries *manager.Cache[*networking.WorkloadEntry], roster *roster, options Options) (*expiry, error) {
	e := &expiry{entries: entries, roster: roster, options: options, withdrawn: map[model.Ref]bool{}, absences: map[model.Ref]absence{}}
	loop, err := m.Add(manager.Spec{Name: Name + "-expiry", Keys: entries.Refs, Reconcile: e.reconcile})
	if err != nil {
		return nil, err
	}
	entries.OnChange(func(ref model.Ref, _, _ *networking.WorkloadEntry) { loop.Enqueue(ref) })
	roster.changed = loop.Enqueue
	return e, nil
}

// expired reports whether the entry, in the state given, has lost its VM.
func (e *expiry) expired(entry *networking.WorkloadEntry) bool {
	if connected(entry) {
		return e.roster.orphaned(entry)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	a, ok := e.absences[refOf(entry)]
	return ok && a.disconnectedAt == annotation(entry, disconnectedAtKey) && !time.Now().Before(a.deadline)
}

func (e *expiry) reconcile(_ context.Context, ref model.Ref) (time.Duration, error) {
	entry, exists := e.entries.Get(ref)
	remaining := e.track(ref, entry)
	expired := exists && e.expired(entry)
	// A hand-written entry is served without a VM, unless it depends on the VM's reports.
	if withdraw := expired && (autoRegistered(entry) || needsHealth(entry)); withdraw != e.withdrawn[ref] {
		if e.withdrawn[ref] = withdraw; !withdraw {
			delete(e.withdrawn, ref)
		}
		e.options.Expired(ref, withdraw)
	}
	if expired {
		e.found(ref)
	}
	return remaining, nil
}

// track returns how much of the entry's grace period is left, if it is in one.
func (e *expiry) track(ref model.Ref, entry *networking.WorkloadEntry) time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	disconnectedAt := annotation(entry, disconnectedAtKey)
	if connected(entry) || disconnectedAt == "" {
		delete(e.absences, ref)
		return 0
	}
	if e.absences[ref].disconnectedAt != disconnectedAt {
		e.absences[ref] = absence{disconnectedAt, time.Now().Add(e.options.GracePeriod)}
	}
	return time.Until(e.absences[ref].deadline)
}
