package mesh

import (
	"slices"

	networking "istio.io/api/networking/v1alpha3"

	"fairlead/pkg/model"
	"fairlead/pkg/store"
)

// router converts the rules of one VirtualService for one port of a sidecar or of a Gateway.
type router struct {
	*Mesh
	v  *Viewer
	vs *store.VirtualService
	// gateway is "mesh", or a Gateway's "namespace/name".
	gateway string
	port    uint32
	// used collects the clusters that the converted rules name, and missing the names of those that do not exist.
	used    []model.Cluster
	missing []string
}

// callerMatch holds the conditions that are settled here, not by the proxy, in all three kinds of rule.
type callerMatch interface {
	GetPort() uint32
	GetGateways() []string
	GetSourceLabels() map[string]string
	GetSourceNamespace() string
}

func httpMatches(vs *store.VirtualService) []callerMatch { return allMatches(vs.Spec.GetHttp()) }

func tcpMatches(vs *store.VirtualService) []callerMatch { return allMatches(vs.Spec.GetTcp()) }

func tlsMatches(vs *store.VirtualService) []callerMatch { return allMatches(vs.Spec.GetTls()) }

func allMatches[Rule interface{ GetMatch() []M }, M callerMatch](rules []Rule) (all []callerMatch) {
	for _, rule := range rules {
		for _, match := range matchesOf(rule.GetMatch()) {
			all = append(all, match)
		}
	}
	return all
}

func (r *router) applies(match callerMatch) bool {
	if match.GetPort() != 0 && match.GetPort() != r.port {
		return false
	}
	if gateways := match.GetGateways(); len(gateways) > 0 &&
		!slices.ContainsFunc(gateways, func(name string) bool { return gatewayName(r.vs.Namespace, name) == r.gateway }) {
		return false
	}
	return (match.GetSourceNamespace() == "" || r.v.in(match.GetSourceNamespace())) && r.v.has(match.GetSourceLabels())
}

func (r *router) cluster(d *networking.Destination) model.Cluster {
	host := r.options.Domain.Expand(r.vs.Namespace, d.GetHost())
	cluster, exists := r.resolve(r.v, host, d.GetPort().GetNumber(), r.port, d.GetSubset())
	if exists {
		r.used = append(r.used, cluster)
	} else {
		r.missing = append(r.missing, cluster.Name)
	}
	return cluster
}

// weightedRoute is a destination of any kind of rule.
type weightedRoute interface {
	GetDestination() *networking.Destination
	GetWeight() int32
}

// eachBackend visits the destinations that get traffic. A lone one gets all of it, whatever its weight.
func eachBackend[R weightedRoute](r *router, routes []R, visit func(route R, cluster model.Cluster, weight uint32)) {
	for _, route := range routes {
		// The cluster is wanted even without traffic, so that it is warm when the weight rises.
		cluster := r.cluster(route.GetDestination())
		if len(routes) == 1 {
			visit(route, cluster, 1)
		} else if route.GetWeight() > 0 {
			visit(route, cluster, uint32(route.GetWeight()))
		}
	}
}

// matchesOf returns a rule's matches. A rule that has none takes everything, like the nil match.
func matchesOf[M callerMatch](matches []M) []M {
	if len(matches) == 0 {
		return make([]M, 1)
	}
	return matches
}
