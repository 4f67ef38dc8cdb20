// Package workloadentry keeps a WorkloadEntry for each connected VM, and cleans up after those that leave.
//
// Replicas agree through the entries alone, and never by comparing their clocks:
//
//  1. The replica that a VM connects to takes hold of its entry (register.go). Only the holder writes
//     health, and it lets go when the VM's last connection closes.
//  2. A replica that has a connection, and sees that nobody holds the entry, takes it back.
//     This undoes a late disconnect.
//  3. An entry expires a grace period after it is let go, or when its holder dies (expiry.go, roster.go).
//     Each replica finds that out for itself, and stops serving the entry.
//  4. The leader deletes expired entries, at a limited rate and only if they have not changed (cleanup.go).
package workloadentry

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	networking "istio.io/client-go/pkg/apis/networking/v1"

	"fairlead/pkg/manager"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

// Name is the controller's name in --controllers.
const Name = "workloadentry"

// The values of [Options] that are left zero.
const (
	DefaultGracePeriod  = 10 * time.Second
	DefaultOrphanPeriod = time.Minute
	DefaultDeleteRate   = 20
)

const (
	// registerWorkers is enough to keep an API server busy when all VMs connect at once.
	registerWorkers = 64
	requestTimeout  = 30 * time.Second
)

// Options configure the controller.
type Options struct {
	// GracePeriod is how long the entry of a disconnected VM stays in service.
	GracePeriod time.Duration
	// OrphanPeriod is how long the entries of a dead replica stay in service.
	OrphanPeriod time.Duration
	// DeleteRate is the most entries deleted in a second.
	DeleteRate float64
	// LeaseNamespace is where replicas show each other that they live.
	// It is empty stand-alone, where any other process is an earlier, dead one.
	LeaseNamespace string
	// Expired, which is required, is told when an entry must leave the endpoints, and when that no longer holds
	// because it is gone or back in use. Calls come one at a time, and only on a change.
	Expired func(ref model.Ref, expired bool)
	// PodAt, if set, returns the identity of the running Pod that has an address. Any goroutine may call it.
	PodAt func(address netip.Addr) (model.Identity, bool)
	// Metrics, if set, gets the auto_registration counters.
	Metrics prometheus.Registerer
}

// Controller registers VMs. Any goroutine may use it.
type Controller struct {
	options   Options
	replica   string
	now       func() time.Time // The clock of the timestamps in entries, which tests skew.
	entries   *manager.Cache[*networking.WorkloadEntry]
	groups    *manager.Cache[*networking.WorkloadGroup]
	byAddress *manager.Index[netip.Addr, *networking.WorkloadEntry]
	loop      *manager.Controller
	roster    *roster
	expiry    *expiry
	counters  counters

	mu        sync.Mutex
	workloads map[model.Ref]*workload
	// claims guard an address until the cache shows the entry that has it.
	claims map[netip.Addr]*Connection
}

// Add puts the controller's loops on m.
func Add(m *manager.Manager, options Options) (*Controller, error) {
	options.GracePeriod = cmp.Or(options.GracePeriod, DefaultGracePeriod)
	options.OrphanPeriod = cmp.Or(options.OrphanPeriod, DefaultOrphanPeriod)
	options.DeleteRate = cmp.Or(options.DeleteRate, DefaultDeleteRate)
	if options.GracePeriod < 0 || options.OrphanPeriod < 0 || options.DeleteRate < 0 {
		return nil, errors.New("the grace period, orphan period and delete rate of WorkloadEntries must be positive")
	}
	c := &Controller{
		options:   options,
		replica:   m.Replica(),
		now:       time.Now,
		entries:   manager.Watch[*networking.WorkloadEntry](m, source.Selection{Kind: object.WorkloadEntry}),
		groups:    manager.Watch[*networking.WorkloadGroup](m, source.Selection{Kind: object.WorkloadGroup}),
		counters:  newCounters(options.Metrics),
		workloads: map[model.Ref]*workload{},
		claims:    map[netip.Addr]*Connection{},
	}
	c.byAddress = manager.NewIndex(c.entries, addressOf)
	var err error
	if c.roster, err = addRoster(m, c.entries, options); err != nil {
		return nil, err
	}
	if c.expiry, err = addExpiry(m, c.entries, c.roster, options); err != nil {
		return nil, err
	}
	if err = addCleanup(m, c); err != nil {
		return nil, err
	}
	c.loop, err = m.Add(manager.Spec{Name: Name, Workers: registerWorkers, Keys: c.workloadRefs, Reconcile: c.reconcile})
	if err != nil {
		return nil, err
	}
	c.entries.OnChange(c.entryChanged)
	c.groups.OnChange(c.groupChanged)
	return c, nil
}

func (c *Controller) workloadRefs() []model.Ref {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.workloads))
}

func (c *Controller) entryChanged(ref model.Ref, _, entry *networking.WorkloadEntry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// An entry can be held with no workload behind it, if a write that timed out lands after all.
	if c.workloads[ref] != nil || c.roster.holds(entry) {
		c.loop.Enqueue(ref)
	}
	if at, ok := addressOf(entry); ok && c.claims[at] != nil {
		c.loop.Enqueue(c.claims[at].ref)
	}
}

func (c *Controller) groupChanged(group model.Ref, _, _ *networking.WorkloadGroup) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for ref, w := range c.workloads {
		if conn := w.current(); conn != nil && conn.proxy.groupRef() == group {
			c.loop.Enqueue(ref)
		}
	}
}

// counters have istiod's names, which dashboards know.
type counters struct {
	created, updated, released, deleted, failed prometheus.Counter
}

func newCounters(registerer prometheus.Registerer) counters {
	counter := func(name, help string) prometheus.Counter {
		return promauto.With(registerer).NewCounter(prometheus.CounterOpts{Name: "auto_registration_" + name + "_total", Help: help})
	}
	return counters{
		created:  counter("success", "WorkloadEntries created for a VM that connected."),
		updated:  counter("updates", "Existing WorkloadEntries taken over for a VM that connected."),
		released: counter("unregister", "WorkloadEntries marked as disconnected."),
		deleted:  counter("deletes", "Expired WorkloadEntries deleted."),
		failed:   counter("errors", "Refused registrations and failed writes of WorkloadEntries."),
	}
}
