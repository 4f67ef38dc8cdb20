package registry

import (
	"cmp"
	"net/netip"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// slice is what matters of an EndpointSlice.
type slice struct {
	ref     model.Ref
	service model.Host
	ipv6    bool
	// bySelector says that Kubernetes wrote it from the Service's selector.
	bySelector bool
	ports      model.List[model.NamedPort]
	members    model.List[member]
}

type member struct {
	address    string
	pod        model.Ref
	node, zone string
	ready      bool
}

func (reg *Registry) indexSlices() {
	byRef := func(a, b *slice) int { return a.ref.Compare(b.ref) }
	reg.slicesByService = incremental.NewIndex(reg.slices, byRef, func(s *slice) []model.Host {
		return []model.Host{s.service}
	})
	// Workloads find the Services that select them by their labels. Indexing those slices too would wake
	// every proxy of a Service whenever one of its Pods changed.
	reg.slicesByAddress = incremental.NewIndex(reg.slices, byRef, func(s *slice) (keys []namespaced) {
		if !s.bySelector {
			for _, m := range s.members.Items() {
				keys = append(keys, namespaced{s.ref.Namespace, m.address})
			}
		}
		return keys
	})
}

func (reg *Registry) fromSlice(origin model.Origin, o *discovery.EndpointSlice) *slice {
	name := o.Labels[discovery.LabelServiceName]
	if name == "" || o.AddressType == discovery.AddressTypeFQDN {
		return nil
	}
	var ports []model.NamedPort
	for _, port := range o.Ports {
		if port.Port != nil && cmp.Or(valueOf(port.Protocol), core.ProtocolTCP) == core.ProtocolTCP {
			ports = append(ports, model.NamedPort{Name: valueOf(port.Name), Number: uint32(*port.Port)})
		}
	}
	var members []member
	for _, endpoint := range o.Endpoints {
		ready := endpoint.Conditions.Ready == nil || *endpoint.Conditions.Ready
		if len(endpoint.Addresses) == 0 || !ready && valueOf(endpoint.Conditions.Terminating) {
			continue
		}
		// Kubernetes gives no meaning to an endpoint's addresses after the first. It may store one with
		// leading zeros, for which Envoy would refuse the whole response.
		if _, err := netip.ParseAddr(endpoint.Addresses[0]); err != nil {
			continue
		}
		m := member{address: endpoint.Addresses[0], node: valueOf(endpoint.NodeName), zone: valueOf(endpoint.Zone), ready: ready}
		if target := endpoint.TargetRef; target != nil && target.Kind == string(object.Pod.Name) {
			m.pod = object.Pod.Ref(cmp.Or(target.Namespace, o.Namespace), target.Name)
		}
		members = append(members, m)
	}
	return &slice{
		ref:        origin.Ref,
		service:    reg.domain.ServiceHost(o.Namespace, name),
		ipv6:       o.AddressType == discovery.AddressTypeIPv6,
		bySelector: o.Labels[discovery.LabelManagedBy] == "endpointslice-controller.k8s.io",
		ports:      model.ListOf(ports...),
		members:    model.ListOf(members...),
	}
}

// port returns the workloads' port for the Service's port of a name, or zero.
func (s *slice) port(name string) uint32 {
	for _, port := range s.ports.Items() {
		if port.Name == name {
			return port.Number
		}
	}
	return 0
}

func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
