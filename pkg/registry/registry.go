// Package registry knows the mesh's services and their endpoints, merged over Kubernetes Services,
// ServiceEntries, Pods and WorkloadEntries.
package registry

import (
	"cmp"
	"net/netip"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
	"fairlead/pkg/store"
)

// Registry holds services and workloads, and answers questions about them through the graph.
type Registry struct {
	domain model.Domain

	// Services may be indexed by other packages before the first change.
	Services   *incremental.Table[ServiceKey, model.Service]
	hostsOf    map[model.Ref][]model.Host
	byHost     *incremental.Index[model.Host, model.Service]
	byAddress  *incremental.Index[netip.Addr, model.Service]
	byAlias    *incremental.Index[model.Host, model.Service]
	byInline   *incremental.Index[namespaced, model.Service]
	bySelector *store.SelectorIndex[model.Service]

	workloads          *incremental.Table[model.Ref, model.Workload]
	workloadsByLabel   *incremental.Index[store.LabelKey, model.Workload]
	workloadsByAddress *incremental.Index[string, model.Workload]
	expired            *incremental.Table[model.Ref, bool]
	nodes              *incremental.Table[string, model.Locality]

	slices          *incremental.Table[model.Ref, slice]
	slicesByService *incremental.Index[model.Host, slice]
	slicesByAddress *incremental.Index[namespaced, slice]

	instances *incremental.Memo[ServicePort, model.List[Instance]]
	accounts  *incremental.Memo[ServicePort, model.List[string]]
}

// ServiceKey identifies one host of one object.
type ServiceKey struct {
	Ref  model.Ref
	Host model.Host
}

type namespaced struct {
	namespace, address string
}

// New makes an empty registry.
func New(graph *incremental.Graph, domain model.Domain) *Registry {
	reg := &Registry{
		domain:    domain,
		Services:  incremental.NewTable[ServiceKey](graph, incremental.Equal[model.Service]),
		hostsOf:   map[model.Ref][]model.Host{},
		workloads: incremental.NewTable[model.Ref](graph, incremental.Equal[model.Workload]),
		expired:   incremental.NewTable[model.Ref](graph, incremental.Equal[bool]),
		nodes:     incremental.NewTable[string](graph, incremental.Equal[model.Locality]),
		slices:    incremental.NewTable[model.Ref](graph, incremental.Equal[slice]),
	}
	reg.indexServices()
	reg.indexWorkloads()
	reg.indexSlices()
	reg.instances = incremental.NewMemo(graph, reg.findInstances)
	reg.accounts = incremental.NewMemo(graph, reg.findAccounts)
	return reg
}

// ByPrecedence orders the services that claim one thing: Kubernetes first, then the oldest.
func ByPrecedence(a, b *model.Service) int {
	switch {
	case a.Kubernetes == b.Kubernetes:
		return cmp.Or(a.Origin.Compare(b.Origin), cmp.Compare(a.Host, b.Host))
	case a.Kubernetes:
		return -1
	default:
		return 1
	}
}

// Apply stores a change, and passes over kinds that are not kept here. An invalid object counts as absent.
func (reg *Registry) Apply(c source.Change) {
	if model.HasError(c.Problems) {
		c.Object = nil
	}
	switch c.Ref.Kind {
	case object.Service.Name:
		reg.setServices(c.Ref, convert(c, reg.fromService))
	case object.ServiceEntry.Name:
		reg.setServices(c.Ref, convert(c, fromServiceEntry))
	case object.Pod.Name:
		reg.workloads.Set(c.Ref, convert[*core.Pod](c, fromPod))
	case object.WorkloadEntry.Name:
		reg.workloads.Set(c.Ref, convert[*networkingv1.WorkloadEntry](c, fromWorkloadEntry))
	case object.WorkloadGroup.Name:
		reg.workloads.Set(c.Ref, convert[*networkingv1.WorkloadGroup](c, fromWorkloadGroup))
	case object.EndpointSlice.Name:
		reg.slices.Set(c.Ref, convert[*discovery.EndpointSlice](c, reg.fromSlice))
	case object.Node.Name:
		reg.nodes.Set(c.Ref.Name, convert[*core.Node](c, fromNode))
	}
}

// SetExpired takes a WorkloadEntry out of service ahead of its deletion, or puts it back.
func (reg *Registry) SetExpired(ref model.Ref, expired bool) {
	var mark *bool
	if expired {
		mark = &expired
	}
	reg.expired.Set(ref, mark)
}

func convert[O object.Object, V any](c source.Change, from func(model.Origin, O) V) (converted V) {
	if o, exists := c.Object.(O); exists {
		converted = from(store.OriginOf(c), o)
	}
	return converted
}
