package mesh

import (
	"slices"

	"fairlead/pkg/model"
	"fairlead/pkg/store"
)

// exposure says how an object comes to be visible to a proxy. Where several compete, the lower wins.
type exposure uint8

const (
	private exposure = iota
	exportedByName
	public
	hidden
)

func (m *Mesh) exposure(v *Viewer, namespace string, exportTo []string, fallback model.List[string]) exposure {
	if !m.discovered.Get(v.Reader, namespace) {
		return hidden
	}
	if len(exportTo) == 0 {
		exportTo = fallback.Items()
	}
	switch {
	case len(exportTo) == 0 || slices.Contains(exportTo, "*"):
		return public
	case slices.Contains(exportTo, "~"):
		return hidden
	case (slices.Contains(exportTo, ".") || slices.Contains(exportTo, namespace)) && v.in(namespace):
		return private
	case slices.ContainsFunc(exportTo, v.in):
		return exportedByName
	}
	return hidden
}

func (m *Mesh) routeExposure(v *Viewer, vs *store.VirtualService) exposure {
	return m.exposure(v, vs.Namespace, vs.Spec.GetExportTo(), m.meshSettings(v.Reader).routeExports)
}

// importsRoutes reports whether a sidecar's scope takes in a VirtualService, on a port or, for zero, on any.
func (m *Mesh) importsRoutes(v *Viewer, vs *store.VirtualService, port uint32) bool {
	return m.routeExposure(v, vs) != hidden && slices.ContainsFunc(m.hostsOf(vs), func(host model.Host) bool {
		return v.imports(vs.Namespace, port, func(pattern model.Host) bool { return pattern.Covers(host) || host.Covers(pattern) })
	})
}

// serviceOf returns the service that a host means to the viewer, with only the ports that it imports.
func (m *Mesh) serviceOf(v *Viewer, host model.Host) (model.Service, bool) {
	var exported, imported []model.Service
	for _, service := range m.registry.ServicesOf(v.Reader, host) {
		namespace := service.Origin.Namespace
		if m.exposure(v, namespace, service.ExportTo.Items(), m.meshSettings(v.Reader).serviceExports) == hidden {
			continue
		}
		exported = append(exported, *service)
		covers := func(pattern model.Host) bool { return pattern.Covers(host) }
		if v.imports(namespace, 0, covers) {
			trimmed := *service
			trimmed.Ports = service.Ports.Where(func(port model.ServicePort) bool { return v.imports(namespace, port.Number, covers) })
			imported = append(imported, trimmed)
		}
	}
	if len(exported) == 0 {
		return model.Service{}, false
	}
	// What an imported VirtualService routes to is imported with it, on every port.
	if v.scope.restricted && slices.ContainsFunc(m.index.routesByDestination.Get(v.Reader, host),
		func(vs *store.VirtualService) bool { return m.importsRoutes(v, vs, 0) }) {
		if len(imported) > 0 {
			exported = slices.DeleteFunc(exported, func(s model.Service) bool {
				return !slices.ContainsFunc(imported, func(i model.Service) bool { return i.Origin == s.Origin })
			})
		}
		imported = exported
	}
	if len(imported) == 0 {
		return model.Service{}, false
	}
	return m.mergeServices(v, imported), true
}

// mergeServices picks among the services of one host, which come by precedence. A Kubernetes Service wins, then
// a ServiceEntry of the viewer's namespace, then the oldest. Entries beside the winner add their ports.
func (m *Mesh) mergeServices(v *Viewer, services []model.Service) model.Service {
	winner := services[0]
	if !winner.Kubernetes && len(services) > 1 {
		if own := slices.IndexFunc(services, func(s model.Service) bool { return v.in(s.Origin.Namespace) }); own >= 0 {
			winner = services[own]
		}
	}
	for _, other := range services {
		neighbour := other.Origin.Namespace == winner.Origin.Namespace
		switch {
		case other.Origin == winner.Origin:
		case winner.Kubernetes || neighbour && other.Resolution != winner.Resolution:
			m.warn(v.Reader, other.Origin.Ref, "spec.hosts", "%s is already defined by %s, which is used instead", other.Host, winner.Origin.Ref)
		case neighbour:
			added := other.Ports.Where(func(port model.ServicePort) bool {
				_, has := winner.Port(port.Number)
				return !has
			})
			winner.Ports = model.ListOf(slices.Concat(winner.Ports.Items(), added.Items())...)
		case !v.in(winner.Origin.Namespace):
			m.warn(v.Reader, other.Origin.Ref, "spec.hosts",
				"%s is already defined by %s, which other namespaces use instead", other.Host, winner.Origin.Ref)
		}
	}
	return winner
}

// routesOf returns the VirtualService that a sidecar applies to a host on a port. Only the most specific host
// with the wanted kind of rule counts. Of those that have a rule for this port and caller, the least widely
// exported wins, and then the oldest.
func (m *Mesh) routesOf(v *Viewer, hosts []model.Host, port uint32, kind func(*store.VirtualService) []callerMatch) *store.VirtualService {
	for _, host := range hosts {
		var candidates []*store.VirtualService
		routed := false
		for _, vs := range m.index.routesByHost.Get(v.Reader, host) {
			if matches := kind(vs); len(matches) > 0 && m.importsRoutes(v, vs, port) {
				routed = true
				if r := (router{Mesh: m, v: v, vs: vs, gateway: meshGateway, port: port}); slices.ContainsFunc(matches, r.applies) {
					candidates = append(candidates, vs)
				}
			}
		}
		if !routed {
			continue
		}
		if len(candidates) == 0 {
			return nil
		}
		winner := slices.MinFunc(candidates, func(a, b *store.VirtualService) int {
			return int(m.routeExposure(v, a)) - int(m.routeExposure(v, b))
		})
		for _, vs := range candidates {
			if vs != winner && m.routeExposure(v, vs) == m.routeExposure(v, winner) {
				m.warn(v.Reader, vs.Ref, "spec.hosts", "sidecars ignore this for %s, which %s already routes", host, winner.Ref)
			}
		}
		return winner
	}
	return nil
}

// rulesOf returns the DestinationRules that merge into a service's policy, oldest first. They come from the
// first namespace that has any: the client's, the service's, or the root.
func (m *Mesh) rulesOf(v *Viewer, service *model.Service) []*store.DestinationRule {
	settings := m.meshSettings(v.Reader)
	exposure := func(rule *store.DestinationRule) exposure {
		return m.exposure(v, rule.Namespace, rule.Spec.GetExportTo(), settings.ruleExports)
	}
	exportedFrom := func(namespace string) func(*store.DestinationRule) bool {
		return func(rule *store.DestinationRule) bool {
			return rule.Namespace == namespace && rule.Spec.GetWorkloadSelector() == nil && exposure(rule) != hidden
		}
	}
	clients := func(rule *store.DestinationRule) bool {
		if selector := rule.Spec.GetWorkloadSelector(); selector != nil {
			return v.in(rule.Namespace) && v.has(selector.GetMatchLabels())
		}
		// The root namespace's public rules are everyone's last resort, also for clients that run there.
		return v.in(rule.Namespace) && (exposure(rule) < public || exposure(rule) == public && rule.Namespace != settings.rootNamespace)
	}

	hosts := service.Host.Wildcards()
	for _, applies := range []func(*store.DestinationRule) bool{
		clients, exportedFrom(service.Origin.Namespace), exportedFrom(settings.rootNamespace),
	} {
		for _, host := range hosts {
			var general, selective []*store.DestinationRule
			for _, rule := range m.index.rulesByHost.Get(v.Reader, host) {
				switch {
				case !applies(rule):
				case rule.Spec.GetWorkloadSelector() != nil:
					selective = append(selective, rule)
				default:
					general = append(general, rule)
				}
			}
			if len(selective) > 0 {
				return selective
			}
			if len(general) > 0 {
				return general
			}
		}
	}
	return nil
}
