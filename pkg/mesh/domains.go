package mesh

import (
	"net/netip"
	"slices"

	"fairlead/pkg/model"
)

// domainsOf returns the Host headers that mean a service on a port.
//
// Envoy refuses a route table that has a domain twice. Each host's own name is in its virtual host alone,
// so every other name yields to a host that has it as its own.
func (m *Mesh) domainsOf(v *Viewer, service *model.Service, port uint32) model.List[string] {
	names := m.otherNames(v, service)
	for _, alias := range m.registry.AliasesOf(v.Reader, service.Host) {
		if seen := m.destinations.Get(v, alias.Host); seen.known && seen.service.Origin == alias.Origin {
			names = append(append(names, alias.Host), m.otherNames(v, alias)...)
		}
	}
	for _, prefix := range service.Addresses.Items() {
		if prefix.IsSingleIP() && m.ownsAddress(v, service, prefix.Addr(), port) {
			names = append(names, model.Host(prefix.Addr().String()))
		}
	}

	domains := []string{domainOf(service.Host)}
	for _, name := range names {
		if rival, taken := m.claimant(v, name, port); taken && name != service.Host {
			m.warn(v.Reader, service.Origin.Ref, "", "the name %s on port %d means %s instead", name, port, rival)
		} else if domain := domainOf(name); !slices.Contains(domains, domain) {
			domains = append(domains, domain)
		}
	}
	return model.ListOf(domains...)
}

// otherNames returns the names by which DNS finds a service, besides its host.
func (m *Mesh) otherNames(v *Viewer, service *model.Service) (names []model.Host) {
	if !service.Host.IsWildcard() && !isAddress(service.Host) {
		names = append(names, service.Host+".")
	}
	if service.Kubernetes && service.Resolution == model.OriginalDestination {
		names = append(names, "*."+service.Host)
	}
	if namespace, name, ok := m.options.Domain.Split(service.Host); ok && !service.Host.IsWildcard() {
		names = append(names, model.Host(name+"."+namespace+".svc"), model.Host(name+"."+namespace))
		if v.in(namespace) {
			names = append(names, model.Host(name))
		}
	}
	return names
}

// claimant returns the object that has a name as its own host in the route table of a port.
func (m *Mesh) claimant(v *Viewer, name model.Host, port uint32) (model.Ref, bool) {
	if name[len(name)-1] == '.' {
		return model.Ref{}, false // Hosts are stored without a final dot.
	}
	if service, known := m.serviceOf(v, name); known && service.Resolution != model.Alias {
		_, onPort := service.Port(port)
		return service.Origin.Ref, onPort
	}
	if vs := m.routesOf(v, []model.Host{name}, port, httpMatches); vs != nil && port == portWithoutService {
		return vs.Ref, true
	}
	return model.Ref{}, false
}

// ownsAddress reports whether a service is the first, of those that the viewer sees, to claim an address and port.
func (m *Mesh) ownsAddress(v *Viewer, service *model.Service, address netip.Addr, port uint32) bool {
	for _, other := range m.registry.ServicesAt(v.Reader, address) {
		if other.Origin == service.Origin && other.Host == service.Host {
			return true
		}
		seen := m.destinations.Get(v, other.Host).service
		if _, onPort := seen.Port(port); onPort && seen.Origin == other.Origin {
			return false
		}
	}
	return false
}

func isAddress(host model.Host) bool {
	_, err := netip.ParseAddr(string(host))
	return err == nil
}

// domainOf writes a host as it appears in a Host header.
func domainOf(host model.Host) string {
	if address, err := netip.ParseAddr(string(host)); err == nil && address.Is6() {
		return "[" + string(host) + "]"
	}
	return string(host)
}
