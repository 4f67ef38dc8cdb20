package mesh

import (
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	security "istio.io/api/security/v1beta1"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/registry"
	"fairlead/pkg/store"
)

// meshGateway is the reserved gateway name that stands for all sidecars.
const meshGateway = "mesh"

type indexes struct {
	// These hold only the VirtualServices that apply to sidecars.
	routesByHost, routesByDestination *incremental.Index[model.Host, store.VirtualService]
	// tlsRoutesByWildcard files those with TLS rules under the wildcards that are wider than their hosts.
	tlsRoutesByWildcard *incremental.Index[model.Host, store.VirtualService]
	routesByZone        *incremental.Index[Zone, store.VirtualService]
	routesByGroup       *incremental.Index[Group, store.VirtualService]

	routesByGateway *incremental.Index[string, store.VirtualService]
	servicesByZone  *incremental.Index[Zone, model.Service]
	servicesByGroup *incremental.Index[Group, model.Service]
	rulesByHost     *incremental.Index[model.Host, store.DestinationRule]
	gateways        *incremental.Index[struct{}, store.Gateway]

	sidecars            *store.SelectorIndex[store.Sidecar]
	peerAuthentications *store.SelectorIndex[store.PeerAuthentication]

	authorizationPolicies  policyIndex[*security.AuthorizationPolicy]
	requestAuthentications policyIndex[*security.RequestAuthentication]
}

func (m *Mesh) newIndexes() indexes {
	routes, services := m.store.VirtualServices, m.registry.Services
	return indexes{
		routesByHost:        incremental.NewIndex(routes, store.ByAge, m.sidecarHosts),
		routesByDestination: incremental.NewIndex(routes, store.ByAge, m.sidecarDestinations),
		tlsRoutesByWildcard: incremental.NewIndex(routes, store.ByAge, m.widerTLSHosts),
		routesByGateway:     incremental.NewIndex(routes, store.ByAge, gatewaysOf),
		routesByZone: incremental.NewIndex(routes, store.ByAge, func(vs *store.VirtualService) []Zone {
			return convertAll(m.sidecarHosts(vs), m.zoneOf)
		}),
		routesByGroup: incremental.NewIndex(routes, store.ByAge, func(vs *store.VirtualService) []Group {
			return convertAll(m.sidecarHosts(vs), func(host model.Host) Group { return m.zoneOf(host).group() })
		}),
		servicesByZone: incremental.NewIndex(services, registry.ByPrecedence, func(s *model.Service) []Zone {
			return []Zone{m.zoneOf(s.Host)}
		}),
		servicesByGroup: incremental.NewIndex(services, registry.ByPrecedence, func(s *model.Service) []Group {
			return []Group{m.zoneOf(s.Host).group()}
		}),
		rulesByHost: incremental.NewIndex(m.store.DestinationRules, store.ByAge, func(rule *store.DestinationRule) []model.Host {
			if rule.FaultyOutside("spec.trafficPolicy", "spec.subsets") {
				return nil
			}
			return []model.Host{m.options.Domain.Expand(rule.Namespace, rule.Spec.GetHost())}
		}),
		gateways: incremental.NewIndex(m.store.Gateways, store.ByAge, func(gateway *store.Gateway) []struct{} {
			if gateway.FaultyOutside("spec.servers") {
				return nil
			}
			return []struct{}{{}}
		}),
		sidecars: store.NewSelectorIndex(m.store.Sidecars, store.ByAge, func(s *store.Sidecar) (string, model.Labels) {
			return s.Namespace, model.LabelsOf(s.Spec.GetWorkloadSelector().GetLabels())
		}),
		peerAuthentications: store.NewSelectorIndex(m.store.PeerAuthentications, store.ByAge,
			func(p *store.PeerAuthentication) (string, model.Labels) {
				return p.Namespace, model.LabelsOf(p.Spec.GetSelector().GetMatchLabels())
			}),
		authorizationPolicies:  newPolicyIndex(m.store.AuthorizationPolicies),
		requestAuthentications: newPolicyIndex(m.store.RequestAuthentications),
	}
}

// gatewaysOf returns what a VirtualService is bound to: "mesh", or Gateways as "namespace/name".
// One whose fault is not confined to a rule is bound to nothing.
func gatewaysOf(vs *store.VirtualService) []string {
	switch {
	case vs.FaultyOutside("spec.http", "spec.tcp", "spec.tls"):
		return nil
	case len(vs.Spec.GetGateways()) == 0:
		return []string{meshGateway}
	}
	return convertAll(vs.Spec.GetGateways(), func(name string) string { return gatewayName(vs.Namespace, name) })
}

// gatewayName reads "mesh", "name", "namespace/name", "./name" or the older "name.namespace.svc...".
func gatewayName(namespace, reference string) string {
	if before, name, qualified := strings.Cut(reference, "/"); qualified {
		if before == "." {
			return namespace + "/" + name
		}
		return reference
	}
	if name, rest, dotted := strings.Cut(reference, "."); dotted {
		namespace, _, _ = strings.Cut(rest, ".")
		return namespace + "/" + name
	}
	if reference == meshGateway {
		return reference
	}
	return namespace + "/" + reference
}

func (m *Mesh) hostsOf(vs *store.VirtualService) []model.Host {
	return convertAll(vs.Spec.GetHosts(), func(host string) model.Host { return m.options.Domain.Expand(vs.Namespace, host) })
}

func (m *Mesh) sidecarHosts(vs *store.VirtualService) []model.Host {
	if !slices.Contains(gatewaysOf(vs), meshGateway) {
		return nil
	}
	return m.hostsOf(vs)
}

func (m *Mesh) widerTLSHosts(vs *store.VirtualService) (wider []model.Host) {
	if len(vs.Spec.GetTls()) > 0 {
		for _, host := range m.sidecarHosts(vs) {
			wider = append(wider, host.Wildcards()[1:]...)
		}
	}
	return wider
}

func (m *Mesh) sidecarDestinations(vs *store.VirtualService) (hosts []model.Host) {
	if len(m.sidecarHosts(vs)) == 0 {
		return nil
	}
	add := func(d *networking.Destination) {
		if d != nil {
			hosts = append(hosts, m.options.Domain.Expand(vs.Namespace, d.GetHost()))
		}
	}
	for _, rule := range vs.Spec.GetHttp() {
		for _, route := range rule.GetRoute() {
			add(route.GetDestination())
		}
		for _, mirror := range mirrorsOf(rule) {
			add(mirror.GetDestination())
		}
	}
	for _, rule := range vs.Spec.GetTcp() {
		for _, route := range rule.GetRoute() {
			add(route.GetDestination())
		}
	}
	for _, rule := range vs.Spec.GetTls() {
		for _, route := range rule.GetRoute() {
			add(route.GetDestination())
		}
	}
	return hosts
}

func convertAll[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
