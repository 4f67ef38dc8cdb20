// Package status writes problems back to the objects that have them: as a condition
// on Istio's kinds, and as an Event on all.
package status

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"fairlead/pkg/manager"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

// Name is the controller's name in --controllers.
const Name = "status"

const (
	// settleDelay hides a problem that lasts only while related objects are being applied.
	settleDelay     = time.Second
	writesPerSecond = 20
	workers         = 4
	requestTimeout  = 30 * time.Second
)

// Controller reports problems while this replica leads. Any goroutine may use it.
// It has no watch and keeps no object: only a summary for those with a problem or with our condition.
type Controller struct {
	loop    *manager.Controller
	limiter *rate.Limiter

	mu      sync.Mutex
	records map[model.Ref]record
}

type record struct {
	// want has the generation last observed, or zero if the object has not changed since it got its problems.
	want summary
	// have is the condition as last observed or, for a kind with none, the last Event.
	have summary
}

// Add puts the controller on m.
func Add(m *manager.Manager) (c *Controller, err error) {
	c = &Controller{limiter: rate.NewLimiter(writesPerSecond, writesPerSecond), records: map[model.Ref]record{}}
	c.loop, err = m.Add(manager.Spec{Name: Name, LeaderOnly: true, Workers: workers, Keys: c.refs, Reconcile: c.reconcile})
	return c, err
}

// Set replaces the problems of an object; none clears them. It does not block. Call it on every replica.
func (c *Controller) Set(ref model.Ref, problems []model.Problem) {
	want := summarize(problems)
	c.update(ref, func(r *record) {
		want.generation = r.want.generation
		r.want = want
	})
}

// Observe takes each batch of changes from the source, after the problems that follow from it have been Set.
// That is how the controller finds a condition that is out of date, and why it removes none too early.
func (c *Controller) Observe(changes []source.Change) {
	for _, change := range changes {
		c.update(change.Ref, func(r *record) {
			if change.Object == nil {
				r.have, r.want.generation = summary{}, 0
			} else if conditions := conditionsOf(change.Object); conditions != nil {
				r.have, r.want.generation = find(*conditions), change.Object.GetGeneration()
			}
		})
	}
}

func (c *Controller) update(ref model.Ref, change func(*record)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.records[ref]
	change(&r)
	if r.want.empty() && r.have.empty() {
		delete(c.records, ref)
		return
	}
	c.records[ref] = r
	if r.want != r.have {
		c.loop.EnqueueAfter(ref, settleDelay)
	}
}

func (c *Controller) record(ref model.Ref) record {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.records[ref]
}

func (c *Controller) refs() []model.Ref {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.records))
}

func (c *Controller) reconcile(ctx context.Context, ref model.Ref) (time.Duration, error) {
	known := slices.IndexFunc(object.Kinds, func(kind *object.Kind) bool { return kind.Name == ref.Kind })
	if r := c.record(ref); known < 0 || r.want == r.have {
		return 0, nil
	}
	if err := c.limiter.Wait(ctx); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	kind := object.Kinds[known]
	o, err := c.loop.Writer.Get(ctx, kind, ref.Namespace, ref.Name)
	switch {
	case apierrors.IsNotFound(err):
		return 0, nil
	case err != nil:
		return 0, err
	case conditionsOf(o) != nil:
		return 0, c.writeCondition(ctx, kind, o, c.record(ref).want)
	}
	c.update(ref, func(r *record) {
		c.announce(kind, o, r.have, r.want)
		r.have = r.want
	})
	return 0, nil
}

func (c *Controller) writeCondition(ctx context.Context, kind *object.Kind, o object.Object, want summary) error {
	if want.generation != 0 && want.generation != o.GetGeneration() {
		return nil // The problems are those of another generation. This one is on its way to Observe.
	}
	want.generation = o.GetGeneration()
	have := find(*conditionsOf(o))
	if have == want || have.empty() && want.empty() {
		return nil
	}
	o = o.DeepCopyObject().(object.Object)
	replace(conditionsOf(o), want)
	if _, err := c.loop.Writer.UpdateStatus(ctx, kind, o); err != nil {
		return err
	}
	c.announce(kind, o, have, want)
	return nil
}

func (c *Controller) announce(kind *object.Kind, o object.Object, before, after summary) {
	if added := after.addedTo(before); added != "" {
		c.loop.Event(kind, o, core.EventTypeWarning, after.reason, added)
	}
}
