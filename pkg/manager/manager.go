package manager

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"fairlead/pkg/source"
)

// Options say where a Manager runs.
type Options struct {
	Reader source.Reader
	// Writer returns a writer whose requests carry the user agent.
	Writer func(userAgent string) (source.Writer, error)
	// Kubernetes takes Events and holds the Lease. Without it, events go to the log and this process leads.
	Kubernetes kubernetes.Interface
	// Lease names the lock of the leader-only controllers. Without a name, this process leads.
	Lease Lease
	// Replica names this process for people, as a host's or pod's name does. Peers may share it.
	Replica string
	Log     *slog.Logger
}

// Manager runs controllers. One goroutine sets it up and then calls Run.
type Manager struct {
	options       Options
	caches        map[source.Selection]sink
	subscriptions []*watch
	controllers   []*Controller
	checks        []check
	events        record.EventBroadcaster // Nil stand-alone.
	election      *election               // Nil if this process always leads.

	synced  chan struct{}
	watches atomic.Pointer[[]*watch]
}

// New returns a Manager with no controllers.
func New(options Options) *Manager {
	m := &Manager{options: options, caches: map[source.Selection]sink{}, synced: make(chan struct{})}
	if options.Kubernetes != nil && options.Lease.Name != "" {
		m.election = newElection(options)
	}
	m.AddCheck("caches", m.checkCaches)
	m.AddCheck("election", m.election.check)
	return m
}

// Replica returns [Options.Replica].
func (m *Manager) Replica() string { return m.options.Replica }

// Synced is closed once every cache is full and every subscriber has had its first call.
func (m *Manager) Synced() <-chan struct{} { return m.synced }

// Run watches, and runs the controllers once all has synced. It ends when ctx does or a watch fails.
// By then every reconcile has returned and the Lease is released.
func (m *Manager) Run(ctx context.Context) error {
	if m.options.Kubernetes != nil {
		m.events = record.NewBroadcaster()
		defer m.events.Shutdown()
		m.events.StartRecordingToSink(&typedcore.EventSinkImpl{Interface: m.options.Kubernetes.CoreV1().Events("")})
	}
	group, ctx := errgroup.WithContext(ctx)
	watches := m.planWatches()
	m.watches.Store(&watches)
	for _, w := range watches {
		group.Go(func() error {
			if err := m.options.Reader.Watch(ctx, w.selections, w.apply); err != nil && ctx.Err() == nil {
				return fmt.Errorf("watching %s: %w", w, err)
			}
			return nil
		})
	}
	for _, w := range watches {
		select {
		case <-w.synced:
		case <-ctx.Done():
			return group.Wait()
		}
	}
	close(m.synced)

	group.Go(func() error {
		m.runControllers(ctx, false)
		return nil
	})
	group.Go(func() error {
		lead := func(ctx context.Context) { m.runControllers(ctx, true) }
		if m.election == nil || !slices.ContainsFunc(m.controllers, func(c *Controller) bool { return c.spec.LeaderOnly }) {
			lead(ctx)
			return nil
		}
		return m.election.run(ctx, lead)
	})
	return group.Wait()
}

func (m *Manager) runControllers(ctx context.Context, leaderOnly bool) {
	var running sync.WaitGroup
	for _, c := range m.controllers {
		if c.spec.LeaderOnly == leaderOnly {
			running.Go(func() { c.run(ctx) })
		}
	}
	<-ctx.Done()
	running.Wait()
}
