// Package ingress gives Kubernetes' Ingress its meaning, with the annotations of ingress-nginx.
//
// Each Ingress is parsed once, alone. Hosts are then converted one by one, each from the Ingresses that name it.
// The package does no I/O, reads no clock, and reads its inputs through the graph.
package ingress

import (
	"fmt"
	"maps"
	"slices"

	networking "k8s.io/api/networking/v1"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/registry"
	"fairlead/pkg/source"
	"fairlead/pkg/store"
)

// anyHost is the host of rules that name none.
const anyHost model.Host = "*"

// Options are the settings that cannot change while the server runs.
type Options struct {
	Domain model.Domain
	// Namespace is the control plane's own, where a class's gateway is unless it says otherwise.
	Namespace string
	// Discovered reports whether the mesh takes in a namespace.
	Discovered func(r incremental.Reader, namespace string) bool
	// Problems notes what conversion finds wrong, for as long as it is so.
	Problems *incremental.Tally[model.Problem]
}

// Converter holds Ingresses and their classes, and turns them into the model.
type Converter struct {
	options  Options
	store    *store.Store
	registry *registry.Registry
	// partial says that Services which are not known may exist all the same.
	partial bool
	// Claims notes the Ingresses that are ours, while [Converter.Audit] runs.
	Claims *incremental.Tally[Claim]

	specs      *incremental.Table[model.Ref, spec]
	byHost     *incremental.Index[model.Host, spec]
	byShard    *incremental.Index[int, spec]
	classSpecs *incremental.Table[model.Ref, classSpec]
	allClasses *incremental.Index[struct{}, classSpec]

	catalog  *incremental.Memo[struct{}, catalog]
	hosts    *incremental.Memo[shardKey, model.List[model.Host]]
	inUse    *incremental.Memo[model.List[class], bool]
	defaults *incremental.Memo[model.List[class], member]
	covers   *incremental.Memo[hostKey, termination]
}

// Claim says that an Ingress is ours, and which Service has its addresses.
type Claim struct {
	Ingress, Service model.Ref
}

type shardKey struct {
	classes model.List[class]
	shard   int
}

type hostKey struct {
	classes model.List[class]
	host    model.Host
}

// New makes a converter that knows no Ingresses.
func New(graph *incremental.Graph, inputs *store.Store, services *registry.Registry, options Options) *Converter {
	c := &Converter{
		options: options, store: inputs, registry: services, Claims: incremental.NewTally[Claim](),
		specs:      incremental.NewTable[model.Ref](graph, incremental.Equal[spec]),
		classSpecs: incremental.NewTable[model.Ref](graph, incremental.Equal[classSpec]),
	}
	byAge := func(a, b *spec) int { return a.Compare(b.Origin) }
	c.byHost = incremental.NewIndex(c.specs, byAge, (*spec).allHosts)
	c.byShard = incremental.NewIndex(c.specs, byAge, func(s *spec) (shards []int) {
		for _, host := range s.allHosts() {
			shards = append(shards, host.Shard())
		}
		return shards
	})
	c.allClasses = incremental.NewIndex(c.classSpecs,
		func(a, b *classSpec) int { return a.Compare(b.Origin) }, func(*classSpec) []struct{} { return []struct{}{{}} })
	c.catalog = incremental.NewMemo(graph, c.readCatalog)
	c.hosts = incremental.NewMemo(graph, c.listHosts)
	c.inUse = incremental.NewMemo(graph, c.hasHosts)
	c.defaults = incremental.NewMemo(graph, c.findDefault)
	c.covers = incremental.NewMemo(graph, c.findTermination)
	return c
}

// Apply stores a change, and passes over kinds that are not kept here.
func (c *Converter) Apply(change source.Change) {
	switch change.Ref.Kind {
	case object.Ingress.Name:
		var parsed *spec
		if o, exists := change.Object.(*networking.Ingress); exists {
			parsed = parse(store.OriginOf(change), o, model.HasError(change.Problems))
		}
		c.specs.Set(change.Ref, parsed)
	case object.IngressClass.Name:
		var parsed *classSpec
		if o, exists := change.Object.(*networking.IngressClass); exists {
			parsed = parseClass(store.OriginOf(change), o)
		}
		c.classSpecs.Set(change.Ref, parsed)
	}
}

// Hosts returns the hosts of one shard for which a gateway has anything to do.
func (c *Converter) Hosts(r incremental.Reader, g Gateway, shard int) []model.Host {
	if g.classes.Empty() {
		return nil
	}
	hosts := c.hosts.Get(r, shardKey{g.classes, shard})
	if shard == anyHost.Shard() && !hosts.Has(anyHost) && c.inUse.Get(r, g.classes) {
		return append(slices.Clip(hosts.Items()), anyHost) // It opens the plaintext port.
	}
	return hosts.Items()
}

func (c *Converter) listHosts(r incremental.Reader, key shardKey) model.List[model.Host] {
	hosts := map[model.Host]bool{}
	for _, m := range c.members(r, key.classes, c.byShard.Get(r, key.shard)) {
		for _, host := range m.allHosts() {
			if host.Shard() == key.shard {
				hosts[host] = true
			}
		}
	}
	return model.ListOf(slices.Sorted(maps.Keys(hosts))...)
}

func (c *Converter) hasHosts(r incremental.Reader, classes model.List[class]) bool {
	for shard := range model.EdgeShards {
		if !c.hosts.Get(r, shardKey{classes, shard}).Empty() {
			return true
		}
	}
	return false
}

// member is an Ingress of a class that a gateway serves.
type member struct {
	*spec
	class class
}

// members keeps the Ingresses that are of one of the classes.
func (c *Converter) members(r incremental.Reader, classes model.List[class], specs []*spec) (members []member) {
	known := c.catalog.Get(r, struct{}{})
	for _, s := range specs {
		if class, ours := known.classOf(s); ours && classes.Has(class) && c.options.Discovered(r, s.Namespace) {
			members = append(members, member{s, class})
		}
	}
	return members
}

// Overruled reports, on the Ingresses of a host, that another input API has taken something that they ask for.
func (c *Converter) Overruled(r incremental.Reader, g Gateway, host model.Host, reason string) {
	for _, m := range c.members(r, g.classes, c.byHost.Get(r, host)) {
		c.warn(r, m.Ref, "spec", "an Istio Gateway takes precedence: %s", reason)
	}
}

func (c *Converter) warn(r incremental.Reader, object model.Ref, field, format string, args ...any) {
	c.options.Problems.Add(r, model.Problem{Severity: model.Warning, Object: object, Field: field, Message: fmt.Sprintf(format, args...)})
}
