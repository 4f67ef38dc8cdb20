package workloadentry

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	networking "istio.io/client-go/pkg/apis/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"fairlead/pkg/manager"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// cleanupWorkers lets the limiter, not the latency of a request, set the pace.
const cleanupWorkers = 8

// cleanup deletes expired entries. Of a hand-written one it removes only what the VM's connection added.
// Only the leader does it, so that the rate is that of all replicas together.
type cleanup struct {
	controller *Controller
	loop       *manager.Controller
	limiter    *rate.Limiter
}

func addCleanup(m *manager.Manager, controller *Controller) (err error) {
	c := &cleanup{controller: controller, limiter: rate.NewLimiter(rate.Limit(controller.options.DeleteRate), 1)}
	c.loop, err = m.Add(manager.Spec{
		Name:       Name + "-cleanup",
		LeaderOnly: true,
		Workers:    cleanupWorkers,
		Keys:       controller.entries.Refs,
		Reconcile:  c.reconcile,
	})
	if err != nil {
		return err
	}
	controller.expiry.found = c.loop.Enqueue
	return nil
}

func (c *cleanup) reconcile(ctx context.Context, ref model.Ref) (time.Duration, error) {
	if c.due(ref) == nil {
		return 0, nil
	}
	if err := c.limiter.Wait(ctx); err != nil {
		return 0, err
	}
	entry := c.due(ref) // The VM may have come back during the wait.
	if entry == nil {
		return 0, nil
	}
	err := c.clean(ctx, entry)
	if err == nil || apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return 0, nil // Whatever came first will arrive through the watch.
	}
	c.controller.counters.failed.Inc()
	return 0, err
}

// due returns the entry if there is something to clean.
func (c *cleanup) due(ref model.Ref) *networking.WorkloadEntry {
	entries := c.controller.entries
	entry, exists := entries.Get(ref)
	switch {
	case !exists || entry.DeletionTimestamp != nil || !c.controller.expiry.expired(entry):
		return nil
	case autoRegistered(entry), healthOf(entry) != nil, connected(entry) && !model.HasError(entries.Problems(ref)):
		return entry
	}
	return nil
}

// clean makes one write, which fails if the entry has changed.
func (c *cleanup) clean(ctx context.Context, entry *networking.WorkloadEntry) (err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	switch {
	case autoRegistered(entry):
		if err = c.loop.Writer.Delete(ctx, object.WorkloadEntry, entry); err == nil {
			c.controller.counters.deleted.Inc()
			c.loop.Log.Info("deleted an expired entry", "entry", refOf(entry), "orphan", connected(entry))
		}
	case healthOf(entry) != nil:
		_, err = c.loop.Writer.UpdateStatus(ctx, object.WorkloadEntry, withHealth(entry, nil))
	default:
		_, err = c.loop.Writer.Update(ctx, object.WorkloadEntry, disconnected(entry, c.controller.now()))
	}
	return err
}
