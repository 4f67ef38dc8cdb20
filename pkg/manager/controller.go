package manager

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/util/workqueue"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

// A key that fails is retried after a delay that doubles between these bounds.
const (
	firstRetry = 10 * time.Millisecond
	lastRetry  = 30 * time.Second
)

// Spec describes a controller.
type Spec struct {
	Name string
	// LeaderOnly runs the controller only while this process holds the Lease.
	LeaderOnly bool
	// Workers is how many keys are reconciled at once; at least one. A key never has two workers.
	Workers int
	// Keys lists all that there is to reconcile. They are enqueued whenever the controller starts.
	Keys func() []model.Ref
	// Resync, unless zero, is how often Keys are enqueued again.
	Resync time.Duration
	// Reconcile brings one key up to date. It is called again, with backoff, after an error or a panic,
	// and otherwise after the delay that it returns, if that is positive.
	// Its context ends on shutdown and when the Lease is lost.
	Reconcile func(ctx context.Context, key model.Ref) (again time.Duration, err error)
}

// Controller is one loop, with the means to act in its name.
type Controller struct {
	Writer source.Writer
	Log    *slog.Logger

	spec    Spec
	manager *Manager

	mu    sync.Mutex
	queue workqueue.TypedRateLimitingInterface[model.Ref] // Nil unless running.
	busy  map[model.Ref]time.Time
}

// Add declares a controller. Call it before [Manager.Run].
func (m *Manager) Add(spec Spec) (*Controller, error) {
	writer, err := m.options.Writer(userAgent(spec.Name))
	if err != nil {
		return nil, fmt.Errorf("controller %s: %w", spec.Name, err)
	}
	c := &Controller{
		Writer:  writer,
		Log:     m.options.Log.With("controller", spec.Name),
		spec:    spec,
		manager: m,
		busy:    map[model.Ref]time.Time{},
	}
	m.controllers = append(m.controllers, c)
	m.AddCheck("controller/"+spec.Name, c.check)
	return c, nil
}

// userAgent has no slash, as the API server names the manager of a field by the text before one.
func userAgent(controller string) string { return "fairlead-" + controller }

// Enqueue asks for a reconcile. It never blocks.
// While the controller is not running it does nothing, as [Spec.Keys] makes up for that.
func (c *Controller) Enqueue(key model.Ref) { c.EnqueueAfter(key, 0) }

// EnqueueAfter is Enqueue after a delay. Of several delays for one key, only the earliest counts.
func (c *Controller) EnqueueAfter(key model.Ref, delay time.Duration) {
	c.mu.Lock()
	queue := c.queue
	c.mu.Unlock()
	if queue != nil {
		queue.AddAfter(key, delay)
	}
}

// Event records an Event about o in the background, or logs it stand-alone.
// The type is [core.EventTypeNormal] or [core.EventTypeWarning]. Call it only during [Manager.Run].
func (c *Controller) Event(kind *object.Kind, o meta.Object, eventType, reason, message string) {
	if c.manager.events == nil {
		level := slog.LevelInfo
		if eventType == core.EventTypeWarning {
			level = slog.LevelWarn
		}
		c.Log.Log(context.Background(), level, message, "object", kind.Ref(o.GetNamespace(), o.GetName()), "reason", reason)
		return
	}
	subject := &core.ObjectReference{
		APIVersion: schema.GroupVersion{Group: kind.Group, Version: kind.Versions[0]}.String(),
		Kind:       string(kind.Name),
		Namespace:  o.GetNamespace(),
		Name:       o.GetName(),
		UID:        o.GetUID(),
	}
	origin := core.EventSource{Component: userAgent(c.spec.Name), Host: c.manager.Replica()}
	c.manager.events.NewRecorder(scheme.Scheme, origin).Event(subject, eventType, reason, message)
}

// run returns once ctx has ended and the workers are idle. Each call has a queue of its own,
// as a queue cannot be opened again.
func (c *Controller) run(ctx context.Context) {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[model.Ref](firstRetry, lastRetry))
	c.setQueue(queue)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer queue.ShutDown()
	defer c.setQueue(nil)
	for range max(c.spec.Workers, 1) {
		workers.Go(func() {
			for c.work(ctx, queue) {
			}
		})
	}
	resync := time.Tick(c.spec.Resync) // Nil, and so never ready, for zero.
	for {
		for _, key := range c.spec.Keys() {
			queue.Add(key)
		}
		select {
		case <-resync:
		case <-ctx.Done():
			return
		}
	}
}

func (c *Controller) setQueue(queue workqueue.TypedRateLimitingInterface[model.Ref]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = queue
}

// work handles one key, and reports whether to go on.
func (c *Controller) work(ctx context.Context, queue workqueue.TypedRateLimitingInterface[model.Ref]) bool {
	key, closed := queue.Get()
	if closed {
		return false
	}
	defer queue.Done(key)
	if ctx.Err() != nil {
		return false
	}
	again, err := c.reconcile(ctx, key)
	if err == nil {
		queue.Forget(key)
		if again > 0 {
			queue.AddAfter(key, again)
		}
		return true
	}
	level := slog.LevelWarn
	if ctx.Err() != nil || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		level = slog.LevelDebug // Shutting down, or losing a race with another writer, is routine.
	}
	c.Log.Log(ctx, level, "reconcile failed", "key", key, "retries", queue.NumRequeues(key), "error", err)
	queue.AddRateLimited(key)
	return true
}

func (c *Controller) reconcile(ctx context.Context, key model.Ref) (again time.Duration, err error) {
	c.mu.Lock()
	c.busy[key] = time.Now()
	c.mu.Unlock()
	defer func() {
		if cause := recover(); cause != nil {
			c.Log.Error("reconcile panicked", "key", key, "panic", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("panic: %v", cause)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.busy, key)
	}()
	return c.spec.Reconcile(ctx, key)
}
