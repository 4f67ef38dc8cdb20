package workloadentry

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/grpc/status"
	api "istio.io/api/networking/v1alpha3"
	networking "istio.io/client-go/pkg/apis/networking/v1"

	"fairlead/pkg/model"
)

// minRefresh and twice that bound the age of connectedAt. An istiod, as installed by default,
// sweeps an entry at 45 minutes. The spread keeps VMs that connected together from being written together.
const minRefresh = 10 * time.Minute

// workload is what this process knows of one entry beyond the cache.
type workload struct {
	connections []*Connection // Oldest first. Guarded by the controller's lock.
	view        view          // Owned by the worker that has the entry's key.
}

// current returns the connection that speaks for the workload: one that waits for an answer, or else the newest.
func (w *workload) current() (newest *Connection) {
	for _, newest = range w.connections {
		if !newest.answered() {
			break
		}
	}
	return newest
}

// Connection is one stream of a VM's proxy. Any goroutine may use it.
type Connection struct {
	controller *Controller
	proxy      Proxy
	ref        model.Ref
	since      time.Time
	refresh    time.Duration

	// The worker sets entry or err, and then closes done.
	done  chan struct{}
	entry *networking.WorkloadEntry
	err   error

	// Guarded by the controller's lock.
	claim  netip.Addr
	report *report
	group  *networking.WorkloadGroup // As last applied. Only the worker sets it.
}

// Connect registers a proxy, and returns once its entry is stored or ctx ends.
// Errors are gRPC statuses. A proxy that is refused causes no write.
func (c *Controller) Connect(ctx context.Context, proxy Proxy) (*Connection, error) {
	ref, err := proxy.entryRef()
	if err != nil {
		c.counters.failed.Inc()
		return nil, err
	}
	conn := &Connection{
		controller: c,
		proxy:      proxy,
		ref:        ref,
		since:      c.now(),
		refresh:    minRefresh + rand.N(minRefresh),
		done:       make(chan struct{}),
	}
	c.mu.Lock()
	w := c.workload(ref)
	w.connections = append(w.connections, conn)
	c.mu.Unlock()
	c.loop.Enqueue(ref)

	select {
	case <-conn.done:
		if conn.err != nil {
			return nil, conn.err
		}
		return conn, nil
	case <-ctx.Done():
		conn.Close()
		return nil, status.FromContextError(ctx.Err()).Err()
	}
}

// Find returns the newest connection that this process has for the proxy's entry and identity, or nil.
func (c *Controller) Find(proxy Proxy) *Connection {
	ref, err := proxy.entryRef()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil || c.workloads[ref] == nil {
		return nil
	}
	for _, conn := range slices.Backward(c.workloads[ref].connections) {
		if conn.answered() && conn.proxy.Identity == proxy.Identity {
			return conn
		}
	}
	return nil
}

// workload needs the lock.
func (c *Controller) workload(ref model.Ref) *workload {
	if c.workloads[ref] == nil {
		c.workloads[ref] = &workload{view: view{ref: ref, cache: c.entries, writer: c.loop.Writer}}
	}
	return c.workloads[ref]
}

// Ref names the entry.
func (conn *Connection) Ref() model.Ref { return conn.ref }

// Entry returns the entry as Connect left it, which a watch may not show yet. It must not be modified.
func (conn *Connection) Entry() *networking.WorkloadEntry { return conn.entry }

// Probe returns the probe that a proxy with [Proxy.RunsGroupProbe] should run now, or nil. It must not be modified.
func (conn *Connection) Probe() *api.ReadinessProbe {
	conn.controller.mu.Lock()
	defer conn.controller.mu.Unlock()
	if conn.group == nil || !conn.proxy.RunsGroupProbe {
		return nil
	}
	return conn.group.Spec.Probe
}

// Close says that the stream has ended. It does not block, and may be called again.
func (conn *Connection) Close() {
	c := conn.controller
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.workloads[conn.ref]; w != nil {
		w.connections = slices.DeleteFunc(w.connections, func(other *Connection) bool { return other == conn })
		c.loop.Enqueue(conn.ref)
	}
	c.dropClaim(conn)
}

func (conn *Connection) answer(entry *networking.WorkloadEntry, err error) {
	if err != nil {
		conn.Close()
	}
	conn.entry, conn.err = entry, err
	close(conn.done)
}

func (conn *Connection) answered() bool {
	select {
	case <-conn.done:
		return true
	default:
		return false
	}
}
