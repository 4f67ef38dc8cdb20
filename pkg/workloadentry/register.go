package workloadentry

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	networking "istio.io/client-go/pkg/apis/networking/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// reconcile makes one entry agree with this process's connections.
func (c *Controller) reconcile(ctx context.Context, ref model.Ref) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	c.mu.Lock()
	w := c.workload(ref)
	conn := w.current()
	c.mu.Unlock()

	again, err := c.sync(ctx, &w.view, conn)
	if lostRace(err) {
		return 0, err
	}
	if err != nil {
		c.counters.failed.Inc()
	}
	if conn != nil && !conn.answered() {
		if _, refusal := status.FromError(err); !refusal {
			c.loop.Log.Warn("could not register a VM", "entry", ref, "error", err)
			err = status.Errorf(codes.Unavailable, "storing %s: %v", ref, err)
		}
		conn.answer(w.view.entry, err)
		c.loop.Enqueue(ref) // Another connection may be waiting.
		return 0, nil
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if w.view.aheadOfCache() {
		return trustPeriod, err
	}
	if len(w.connections) == 0 {
		delete(c.workloads, ref)
	}
	return again, err
}

// lostRace reports whether a write failed only because another came first.
func lostRace(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || isGone(err)
}

// isGone tells a missing entry from a missing namespace or CRD, which a retry does not mend.
func isGone(err error) bool {
	failure, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && failure.ErrStatus.Details != nil &&
		failure.ErrStatus.Details.Kind == object.WorkloadEntry.Resource && failure.ErrStatus.Details.Name != ""
}

func (c *Controller) sync(ctx context.Context, v *view, conn *Connection) (again time.Duration, err error) {
	if err := v.load(ctx); err != nil {
		return 0, err
	}
	if conn == nil {
		return 0, c.release(ctx, v)
	}
	group, refusal := c.admit(conn, v.entry)
	switch {
	case refusal != nil && !conn.answered():
		return 0, refusal
	case refusal != nil:
		return c.roster.period, c.evict(ctx, v, conn, refusal)
	case conn.proxy.Group == "" && !takesHealth(v.entry):
		return 0, c.release(ctx, v)
	case conn.answered() && c.roster.heldByLivePeer(v.entry):
		// The VM has probably moved, and this connection has yet to time out.
		conn.doubtReport()
		return c.roster.period, nil
	}
	if c.holdIsStale(v.entry, conn, group) {
		if err := c.hold(ctx, v, conn, group); err != nil {
			return 0, err
		}
	}
	return max(c.untilRefresh(v.entry, conn), time.Second), c.syncHealth(ctx, v, conn)
}

func (c *Controller) holdIsStale(entry *networking.WorkloadEntry, conn *Connection, group *networking.WorkloadGroup) bool {
	if !conn.answered() || !c.roster.holds(entry) || annotation(entry, connectedSinceKey) != timestamp(conn.since) {
		return true
	}
	if c.untilRefresh(entry, conn) <= 0 {
		return true
	}
	return group != nil && (!sameGroup(group, conn.group) || conn.probed(group) && !needsHealth(entry) && healthOf(entry) != nil)
}

func (c *Controller) untilRefresh(entry *networking.WorkloadEntry, conn *Connection) time.Duration {
	stamped, _ := time.Parse(time.RFC3339Nano, annotation(entry, connectedAtKey)) // Unreadable is long ago.
	return stamped.Add(conn.refresh).Sub(c.now())
}

// hold writes the entry as the connection's, from the group unless that is nil.
func (c *Controller) hold(ctx context.Context, v *view, conn *Connection, group *networking.WorkloadGroup) error {
	if v.entry != nil && c.expiry.expired(v.entry) {
		// What was reported before the VM went away says nothing of it now.
		if err := c.writeHealth(ctx, v, nil); err != nil {
			return err
		}
	}
	before := v.entry
	taking := !conn.answered() || !c.roster.holds(before)
	entry, method, counter := before.DeepCopy(), c.loop.Writer.Update, c.counters.updated
	if before == nil {
		entry = &networking.WorkloadEntry{ObjectMeta: meta.ObjectMeta{Namespace: conn.ref.Namespace, Name: conn.ref.Name}}
		method, counter = c.loop.Writer.Create, c.counters.created
	}
	if group != nil {
		applyGroup(entry, group, &conn.proxy)
		// A probe added to the group of a serving VM counts from its first result, or all would leave at once.
		if conn.probed(group) && (taking || needsHealth(before) || healthOf(before) != nil) {
			entry.Annotations[healthChecksKey] = "true"
		}
	}
	delete(entry.Annotations, disconnectedAtKey)
	entry.Annotations[replicaKey] = c.replica
	entry.Annotations[holderKey] = c.roster.signature
	entry.Annotations[connectedAtKey] = timestamp(c.now())
	entry.Annotations[connectedSinceKey] = timestamp(conn.since)
	entry.Annotations[serviceAccountKey] = conn.proxy.Identity.ServiceAccount
	if err := v.write(ctx, method, entry); err != nil {
		return err
	}
	if group != nil {
		c.mu.Lock()
		conn.group = group
		c.mu.Unlock()
	}
	if taking {
		counter.Inc()
		c.loop.Log.Info("VM connected", "entry", conn.ref, "identity", conn.proxy.Identity)
	}
	return nil
}

// release marks the entry as disconnected, if this process holds it.
func (c *Controller) release(ctx context.Context, v *view) error {
	if !c.roster.holds(v.entry) || !autoRegistered(v.entry) && model.HasError(c.entries.Problems(v.ref)) {
		return nil
	}
	if err := v.write(ctx, c.loop.Writer.Update, disconnected(v.entry, c.now())); err != nil {
		return err
	}
	c.counters.released.Inc()
	c.loop.Log.Info("VM disconnected", "entry", v.ref)
	return nil
}

// evict lets go of the entry of an open connection that has lost its right to it.
func (c *Controller) evict(ctx context.Context, v *view, conn *Connection, refusal error) error {
	c.mu.Lock()
	c.dropClaim(conn)
	c.mu.Unlock()
	held := c.roster.holds(v.entry)
	if err := c.release(ctx, v); err != nil {
		return err
	}
	if held && !c.roster.holds(v.entry) {
		c.loop.Event(object.WorkloadEntry, v.entry, core.EventTypeWarning, "Unregistered", status.Convert(refusal).Message())
	}
	return nil
}
