// Package mesh gives Istio's API its meaning: it turns objects into the clusters, routes and listeners
// of the model. It does no I/O, reads no clock, and reads its inputs through the graph.
package mesh

import (
	"fmt"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/registry"
	"fairlead/pkg/store"
)

// Options are the settings that cannot change while the server runs.
type Options struct {
	Domain model.Domain
	// Namespace is the control plane's own, and the root namespace unless the mesh's settings name another.
	Namespace string
}

// Mesh answers questions about what proxies should do.
type Mesh struct {
	options  Options
	store    *store.Store
	registry *registry.Registry
	// Problems notes what translation finds wrong, for as long as it is so.
	Problems *incremental.Tally[model.Problem]

	index indexes

	settings   *incremental.Memo[struct{}, settings]
	discovered *incremental.Memo[string, bool]
	zones      *incremental.Memo[Group, model.List[Zone]]
	hosts      *incremental.Memo[Zone, model.List[model.Host]]
	peerModes  *incremental.Memo[workloadLabels, peerModes]
	inbounds   *incremental.Memo[inboundKey, Inbound]

	policyRules *incremental.Memo[rulesKey, policyRules]
	guards      *incremental.Memo[guardKey, guard]

	destinations  *Scoped[model.Host, destination]
	outbounds     *Scoped[model.Host, Outbound]
	gateways      *Scoped[GatewayWorkload, model.Frontage]
	gatewayRoutes *Scoped[binding, boundRoutes]
}

// New makes a mesh over a store and a registry that are still empty.
func New(graph *incremental.Graph, inputs *store.Store, services *registry.Registry, options Options) *Mesh {
	m := &Mesh{options: options, store: inputs, registry: services, Problems: incremental.NewTally[model.Problem]()}
	m.index = m.newIndexes()
	m.settings = incremental.NewMemo(graph, m.readSettings)
	m.discovered = incremental.NewMemo(graph, m.isDiscovered)
	m.zones = incremental.NewMemo(graph, m.listZones)
	m.hosts = incremental.NewMemo(graph, m.listHosts)
	m.peerModes = incremental.NewMemo(graph, m.findPeerModes)
	m.inbounds = incremental.NewMemo(graph, m.buildInbound)
	m.policyRules = incremental.NewMemo(graph, m.convertPolicy)
	m.guards = incremental.NewMemo(graph, m.buildGuard)
	m.destinations = NewScoped(graph, m.findDestination)
	m.outbounds = NewScoped(graph, m.buildOutbound)
	m.gateways = NewScoped(graph, m.buildGateway)
	m.gatewayRoutes = NewScoped(graph, m.bindRoutes)
	return m
}

// warn notes that part of a valid object has no effect, or not the one that its author meant.
func (m *Mesh) warn(r incremental.Reader, object model.Ref, field, format string, args ...any) {
	m.Problems.Add(r, warning(object, field, format, args...))
}

func warning(object model.Ref, field, format string, args ...any) model.Problem {
	return model.Problem{Severity: model.Warning, Object: object, Field: field, Message: fmt.Sprintf(format, args...)}
}

func (m *Mesh) note(r incremental.Reader, problems []model.Problem) {
	for _, problem := range problems {
		m.Problems.Add(r, problem)
	}
}

// Audit translates the mesh for an imaginary proxy that sees everything public, and for one at each Gateway,
// so that problems are found whether or not any proxy is connected. The auditor is run by a watch.
func (m *Mesh) Audit(graph *incremental.Graph) func(incremental.Reader) {
	traits := model.Traits{IPv4: true, Credentials: model.AgentCredentials, VirtualHosts: true} // The most common, to share its work.
	zones := incremental.NewMemo(graph, func(r incremental.Reader, zone Zone) model.List[Claim] {
		var claims []Claim
		for _, host := range m.Hosts(r, zone) {
			claims = append(claims, m.Outbound(NewViewer(r, Scope{Traits: traits}), host).Claims.Items()...)
		}
		return CompactClaims(claims)
	})
	gateways := incremental.NewMemo(graph, func(r incremental.Reader, selector model.Labels) struct{} {
		m.gatewayPorts(NewViewer(r, Scope{Role: model.Gateway, Traits: traits, labels: selector}), GatewayWorkload{})
		return struct{}{}
	})
	policies := incremental.NewMemo(graph, m.auditPolicies)
	return func(r incremental.Reader) {
		for shard := range uint64(auditShards) {
			policies.Get(r, shard)
		}
		var claims []Claim
		for _, group := range Groups() {
			for _, zone := range m.Zones(r, group) {
				claims = append(claims, zones.Get(r, zone).Items()...)
			}
		}
		m.OutboundListeners(r, SidecarClass{Traits: traits}, claims)
		for _, gateway := range m.index.gateways.Get(r, struct{}{}) {
			gateways.Get(r, model.LabelsOf(gateway.Spec.GetSelector()))
		}
	}
}
