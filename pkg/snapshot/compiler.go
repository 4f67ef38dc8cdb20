// Package snapshot keeps each connected proxy's encoded configuration current as objects change.
//
// It is where the stages meet: objects go into the store and the registry, pkg/mesh and pkg/ingress make the model,
// pkg/envoy makes messages, and these are encoded once into sets that streams share.
package snapshot

import (
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"fairlead/pkg/incremental"
	"fairlead/pkg/ingress"
	"fairlead/pkg/mesh"
	"fairlead/pkg/model"
	"fairlead/pkg/registry"
	"fairlead/pkg/source"
	"fairlead/pkg/store"
)

// Options configure a [Compiler]. The callbacks run under its lock: they must be quick, and must not call it.
type Options struct {
	mesh.Options
	// MeshConfig names the ConfigMap that holds the mesh's settings.
	MeshConfig model.Ref
	// OnProblem is told when translation finds a problem, and when it no longer does.
	OnProblem func(problem model.Problem, present bool)
	// OnSecret is told when a Secret comes to be used, and ceases to be. [Compiler.SetSecret] supplies it.
	OnSecret func(ref model.Ref, wanted bool)
	// OnIngress, if set, is told when an Ingress comes to be ours, and ceases to be.
	OnIngress func(claim ingress.Claim, present bool)
	Log       *slog.Logger
}

// Compiler owns the graph. One lock guards all of it, so each change is seen whole.
type Compiler struct {
	options Options

	mu       sync.Mutex
	graph    incremental.Graph
	store    *store.Store
	registry *registry.Registry
	mesh     *mesh.Mesh
	ingress  *ingress.Converter
	builder  *builder
	// cause is when the change that is being settled was received, and nil if it is not an object's.
	cause *time.Time
}

// New makes a compiler that knows no objects.
func New(options Options) *Compiler {
	if options.OnIngress == nil {
		options.OnIngress = func(ingress.Claim, bool) {}
	}
	c := &Compiler{options: options}
	c.store = store.New(&c.graph, options.MeshConfig)
	c.registry = registry.New(&c.graph, options.Domain)
	c.mesh = mesh.New(&c.graph, c.store, c.registry, options.Options)
	c.ingress = ingress.New(&c.graph, c.store, c.registry, ingress.Options{
		Domain: options.Domain, Namespace: options.Namespace, Discovered: c.mesh.Discovered, Problems: c.mesh.Problems,
	})
	c.builder = newBuilder(&c.graph, c.mesh, c.ingress)
	for _, audit := range []func(incremental.Reader){c.mesh.Audit(&c.graph), c.ingress.Audit(&c.graph)} {
		incremental.NewWatch(&c.graph, func(r incremental.Reader) bool { audit(r); return true },
			func(_ bool, failure *incremental.Failure) { c.logFailure("audit", failure) })
	}
	return c
}

// Apply stores changes together, and updates every subscription that they affect before it returns.
func (c *Compiler) Apply(changes []source.Change) {
	c.change(new(time.Now()), func() {
		for _, change := range changes {
			c.store.Apply(change)
			c.registry.Apply(change)
			c.ingress.Apply(change)
		}
	})
}

// SetSecret supplies a Secret that is wanted, or forgets one if it is nil.
func (c *Compiler) SetSecret(ref model.Ref, secret *store.Secret) {
	c.change(new(time.Now()), func() { c.store.Secrets.Set(ref, secret) })
}

// SetExpired takes a WorkloadEntry out of service ahead of its deletion, or puts it back.
func (c *Compiler) SetExpired(ref model.Ref, expired bool) {
	c.change(new(time.Now()), func() { c.registry.SetExpired(ref, expired) })
}

// PodAt returns the identity of the Pod that has an address.
func (c *Compiler) PodAt(address netip.Addr) (model.Identity, bool) {
	id := query(c, func(r incremental.Reader) model.Identity {
		pod := c.registry.PodAt(r, address)
		if pod == nil {
			return model.Identity{}
		}
		return model.Identity{TrustDomain: c.mesh.TrustDomains(r).Items()[0], Namespace: pod.Origin.Namespace, ServiceAccount: pod.ServiceAccount}
	})
	return id, id != model.Identity{}
}

// PodLabels returns the labels of a Pod, if it is known.
func (c *Compiler) PodLabels(namespace, name string) model.Optional[model.Labels] {
	return query(c, func(r incremental.Reader) model.Optional[model.Labels] {
		if pod := c.registry.Pod(r, namespace, name); pod != nil {
			return model.Some(pod.Labels)
		}
		return model.Optional[model.Labels]{}
	})
}

// TrustDomains returns the mesh's trust domain, and then its aliases.
func (c *Compiler) TrustDomains() []string { return query(c, c.mesh.TrustDomains).Items() }

// Stats returns the counters of the graph.
func (c *Compiler) Stats() incremental.Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.graph.Stats()
}

// change makes an edit under the lock, and settles its consequences.
func (c *Compiler) change(cause *time.Time, edit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cause = cause
	edit()
	c.graph.Settle()
	c.mesh.Problems.Drain(c.options.OnProblem)
	c.ingress.Claims.Drain(c.options.OnIngress)
	c.store.Secrets.Wanted.Drain(c.options.OnSecret)
}

func query[V comparable](c *Compiler, compute func(incremental.Reader) V) (result V) {
	c.change(nil, func() {
		incremental.NewWatch(&c.graph, compute, func(value V, failure *incremental.Failure) {
			result = value
			c.logFailure("query", failure)
		}).Stop()
	})
	return result
}

func (c *Compiler) logFailure(subject string, failure *incremental.Failure) {
	if failure != nil {
		c.options.Log.Error("translation failed; the last good result stays in force",
			"for", subject, "error", failure, "stack", string(failure.Stack))
	}
}
