package managertest

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"fairlead/pkg/manager"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

// Client is one process's reader and writer of a Store.
type Client struct {
	Store *Store
	// Intercept, if set, stands between each request and the store. It may delay send, skip it or lose its answer.
	Intercept func(ctx context.Context, verb Verb, ref model.Ref, send func() error) error
	// Lag, if set, runs while changes are on their way to a watch, which is stale until it returns.
	Lag func(ctx context.Context)
}

// Manager returns a manager that uses the client.
func (c *Client) Manager(replica string, log *slog.Logger) *manager.Manager {
	return manager.New(manager.Options{
		Reader:  c,
		Writer:  func(string) (source.Writer, error) { return c, nil },
		Replica: replica,
		Log:     log,
	})
}

// Get implements [source.Writer].
func (c *Client) Get(ctx context.Context, kind *object.Kind, namespace, name string) (object.Object, error) {
	o := kind.New()
	o.SetNamespace(namespace)
	o.SetName(name)
	return c.request(ctx, Get, kind, o)
}

// Create implements [source.Writer].
func (c *Client) Create(ctx context.Context, kind *object.Kind, o object.Object) (object.Object, error) {
	return c.request(ctx, Create, kind, o)
}

// Update implements [source.Writer].
func (c *Client) Update(ctx context.Context, kind *object.Kind, o object.Object) (object.Object, error) {
	return c.request(ctx, Update, kind, o)
}

// UpdateStatus implements [source.Writer].
func (c *Client) UpdateStatus(ctx context.Context, kind *object.Kind, o object.Object) (object.Object, error) {
	return c.request(ctx, UpdateStatus, kind, o)
}

// Delete implements [source.Writer].
func (c *Client) Delete(ctx context.Context, kind *object.Kind, o object.Object) error {
	_, err := c.request(ctx, Delete, kind, o)
	return err
}

func (c *Client) request(ctx context.Context, verb Verb, kind *object.Kind, o object.Object) (answer object.Object, err error) {
	send := func() (err error) {
		if err = ctx.Err(); err == nil {
			answer, err = c.Store.serve(verb, kind, o)
		}
		return err
	}
	if c.Intercept == nil {
		err = send()
	} else {
		err = c.Intercept(ctx, verb, kind.Ref(o.GetNamespace(), o.GetName()), send)
	}
	if err != nil {
		return nil, err
	}
	return answer, nil
}

// Watch implements [source.Reader].
func (c *Client) Watch(ctx context.Context, selections []source.Selection, apply func([]source.Change)) error {
	w := &watch{selections: selections, pending: map[model.Ref]source.Change{}, wake: make(chan struct{}, 1)}
	c.Store.mu.Lock()
	c.Store.watches = append(c.Store.watches, w)
	for ref, o := range c.Store.objects {
		w.offer(ref, o)
	}
	c.Store.mu.Unlock()
	defer func() {
		c.Store.mu.Lock()
		defer c.Store.mu.Unlock()
		c.Store.watches = slices.DeleteFunc(c.Store.watches, func(other *watch) bool { return other == w })
	}()
	for {
		c.Store.mu.Lock()
		changes := slices.SortedFunc(maps.Values(w.pending), func(a, b source.Change) int { return a.Ref.Compare(b.Ref) })
		clear(w.pending)
		c.Store.mu.Unlock()
		if c.Lag != nil {
			c.Lag(ctx)
		}
		apply(changes)
		select {
		case <-w.wake:
		case <-ctx.Done():
			return nil
		}
	}
}

type watch struct {
	selections []source.Selection
	pending    map[model.Ref]source.Change // Guarded by the store's lock.
	wake       chan struct{}
}

func (s *Store) publish(ref model.Ref, o object.Object) {
	for _, w := range s.watches {
		if w.offer(ref, o) {
			select {
			case w.wake <- struct{}{}:
			default:
			}
		}
	}
}

// offer reports whether the change concerns the watch.
func (w *watch) offer(ref model.Ref, o object.Object) (concerned bool) {
	change := source.Change{Ref: ref}
	for _, s := range w.selections {
		if s.Kind.Name != ref.Kind || s.Namespace != "" && s.Namespace != ref.Namespace || s.Name != "" && s.Name != ref.Name {
			continue
		}
		if selector, _ := labels.Parse(s.Labels); o != nil && selector.Matches(labels.Set(o.GetLabels())) {
			change.Object = o
		}
		w.pending[ref], concerned = change, true
	}
	return concerned
}
