package registry

import (
	"cmp"
	"net/netip"
	"slices"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// ServicePort names one port of a host, as the services of one namespace define it.
type ServicePort struct {
	Host      model.Host
	Namespace string
	Port      uint32
}

// Instance is an endpoint, and what policies need to know of the workload behind it.
type Instance struct {
	model.Endpoint
	Labels         model.Labels
	ServiceAccount string
}

// Instances returns what serves a port, with each address once, in an order that does not depend on history.
func (reg *Registry) Instances(r incremental.Reader, key ServicePort) []Instance {
	return reg.instances.Get(r, key).Items()
}

// ServiceAccounts returns the accounts under which the mesh's workloads serve a port, in order.
// Workloads count while they are not ready, so that their coming and going leaves clusters alone.
func (reg *Registry) ServiceAccounts(r incremental.Reader, key ServicePort) []string {
	return reg.accounts.Get(r, key).Items()
}

// owners returns the services that define a port: a Kubernetes Service alone, or ServiceEntries together.
func (reg *Registry) owners(r incremental.Reader, key ServicePort) (owners []*model.Service) {
	for _, service := range reg.byHost.Get(r, key.Host) {
		if service.Origin.Namespace != key.Namespace {
			continue
		}
		if _, has := service.Port(key.Port); has && (len(owners) == 0 || owners[0].Resolution == service.Resolution) {
			owners = append(owners, service)
		}
		if service.Kubernetes {
			break
		}
	}
	return owners
}

// candidate is an instance that may share its address with others.
type candidate struct {
	Instance
	registered int64
}

func (reg *Registry) findInstances(r incremental.Reader, key ServicePort) model.List[Instance] {
	var found []candidate
	for _, service := range reg.owners(r, key) {
		port, _ := service.Port(key.Port)
		if service.Kubernetes {
			found = append(found, reg.sliceMembers(r, service, port)...)
		}
		byName := service.Resolution == model.DNS || service.Resolution == model.LogicalDNS
		for _, w := range reg.workloadsOf(r, service) {
			// The EndpointSlices of a Kubernetes Service have the last word on its Pods.
			if w.Addresses.Empty() || !w.Ready || isPod(w) && service.Kubernetes || reg.hasExpired(r, w) {
				continue
			}
			address := w.Addresses.Items()[0]
			if _, err := netip.ParseAddr(address); err == nil || byName && address != "" {
				found = append(found, reg.candidate(r, w, address, w.TargetPort(port), true))
			}
		}
		if byName && service.Inline.Empty() && service.Selector.Empty() {
			found = append(found, reg.candidate(r, &model.Workload{}, string(service.Host), port.Target, true))
		}
	}

	// Of those that share an address, a healthy one serves, and then the VM that connected last.
	found = slices.DeleteFunc(found, func(c candidate) bool { return c.Port == 0 })
	slices.SortStableFunc(found, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.Address, b.Address), cmp.Compare(a.Port, b.Port),
			trueFirst(a.Healthy, b.Healthy), trueFirst(a.registered == 0, b.registered == 0), cmp.Compare(b.registered, a.registered))
	})
	found = slices.CompactFunc(found, func(a, b candidate) bool { return a.Address == b.Address && a.Port == b.Port })
	return model.MapList(found, func(c candidate) Instance { return c.Instance })
}

func (reg *Registry) hasExpired(r incremental.Reader, w *model.Workload) bool {
	return w.Origin.Kind == object.WorkloadEntry.Name && reg.expired.Get(r, w.Origin.Ref) != nil
}

func (reg *Registry) workloadsOf(r incremental.Reader, service *model.Service) []*model.Workload {
	workloads := reg.selected(r, service.Origin.Namespace, service.Selector)
	inline := service.Inline.Items()
	for i := range inline {
		workloads = append(workloads, &inline[i])
	}
	return workloads
}

func (reg *Registry) sliceMembers(r incremental.Reader, service *model.Service, port model.ServicePort) (found []candidate) {
	for _, s := range reg.slicesByService.Get(r, service.Host) {
		// A dual-stack Service lists each Pod in both families. Its first address says which is primary.
		if addresses := service.Addresses.Items(); len(addresses) > 1 && addresses[0].Addr().Is6() != s.ipv6 {
			continue
		}
		for _, m := range s.members.Items() {
			w := &model.Workload{Node: m.node}
			if m.pod != (model.Ref{}) {
				// Without its Pod, an address has no subset and would be dialled without TLS.
				// The miss is recorded, so the address appears as soon as the Pod does.
				if w = reg.workloads.Get(r, m.pod); w == nil {
					continue
				}
			}
			c := reg.candidate(r, w, m.address, s.port(port.Name), m.ready)
			c.Locality = cmp.Or(c.Locality, model.Locality{Zone: m.zone})
			found = append(found, c)
		}
	}
	return found
}

func (reg *Registry) candidate(r incremental.Reader, w *model.Workload, address string, port uint32, healthy bool) candidate {
	locality := w.Locality
	if locality == (model.Locality{}) && w.Node != "" {
		locality = valueOf(reg.nodes.Get(r, w.Node))
	}
	if ip, err := netip.ParseAddr(address); err == nil && ip.Is6() {
		address = ip.String() // One IPv6 address has many spellings.
	}
	return candidate{registered: w.Registered, Instance: Instance{
		Labels: w.Labels, ServiceAccount: w.ServiceAccount,
		Endpoint: model.Endpoint{
			Address: address, Port: port, Locality: locality, Weight: max(w.Weight, 1), Healthy: healthy, MutualTLS: w.MutualTLS,
		},
	}}
}

func (reg *Registry) findAccounts(r incremental.Reader, key ServicePort) model.List[string] {
	var accounts []string
	for _, service := range reg.owners(r, key) {
		for _, w := range reg.workloadsOf(r, service) {
			if w.MutualTLS {
				accounts = append(accounts, cmp.Or(w.ServiceAccount, defaultAccount))
			}
		}
	}
	for _, instance := range reg.Instances(r, key) {
		if instance.MutualTLS {
			accounts = append(accounts, cmp.Or(instance.ServiceAccount, defaultAccount))
		}
	}
	slices.Sort(accounts)
	return model.ListOf(slices.Compact(accounts)...)
}

// Target is a port on which a workload serves a port of a service.
type Target struct {
	Service     model.Ref
	ServicePort uint32
	Port        uint32
	Protocol    model.Protocol
}

// TargetsOf returns the ports on which a workload serves, by the precedence of their services.
func (reg *Registry) TargetsOf(r incremental.Reader, w *model.Workload) []Target {
	namespace := w.Origin.Namespace
	var targets []Target
	add := func(service *model.Service, portOf func(model.ServicePort) uint32) {
		for _, port := range service.Ports.Items() {
			if number := portOf(port); number != 0 {
				targets = append(targets, Target{Service: service.Origin.Ref, ServicePort: port.Number, Port: number, Protocol: port.Protocol})
			}
		}
	}
	for _, service := range reg.bySelector.Selecting(r, namespace, w.Labels) {
		add(service, w.TargetPort)
	}
	for _, address := range w.Addresses.Items() {
		for _, s := range reg.slicesByAddress.Get(r, namespaced{namespace, address}) {
			if services := reg.byHost.Get(r, s.service); len(services) > 0 && services[0].Kubernetes {
				add(services[0], func(port model.ServicePort) uint32 { return s.port(port.Name) })
			}
		}
		for _, service := range reg.byInline.Get(r, namespaced{namespace, address}) {
			for _, inline := range service.Inline.Items() {
				if inline.Addresses.Has(address) {
					add(service, inline.TargetPort)
				}
			}
		}
	}
	return targets
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}
