package registry

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	core "k8s.io/api/core/v1"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/store"
)

func (reg *Registry) indexServices() {
	reg.byHost = incremental.NewIndex(reg.Services, ByPrecedence, func(s *model.Service) []model.Host {
		return []model.Host{s.Host}
	})
	reg.byAlias = incremental.NewIndex(reg.Services, ByPrecedence, func(s *model.Service) []model.Host {
		if s.Resolution != model.Alias {
			return nil
		}
		return []model.Host{s.AliasOf}
	})
	reg.byAddress = incremental.NewIndex(reg.Services, ByPrecedence, func(s *model.Service) (addresses []netip.Addr) {
		for _, prefix := range s.Addresses.Items() {
			if prefix.IsSingleIP() {
				addresses = append(addresses, prefix.Addr())
			}
		}
		return addresses
	})
	reg.byInline = incremental.NewIndex(reg.Services, ByPrecedence, func(s *model.Service) (keys []namespaced) {
		for _, w := range s.Inline.Items() {
			keys = append(keys, namespaced{s.Origin.Namespace, w.Addresses.Items()[0]})
		}
		return keys
	})
	reg.bySelector = store.NewSelectorIndex(reg.Services, ByPrecedence, func(s *model.Service) (string, model.Labels) {
		return s.Origin.Namespace, s.Selector
	})
}

// ServicesOf returns the services that claim a host, in any namespace, by precedence.
func (reg *Registry) ServicesOf(r incremental.Reader, host model.Host) []*model.Service {
	return reg.byHost.Get(r, host)
}

// ServicesAt returns the services that claim an address, by precedence.
func (reg *Registry) ServicesAt(r incremental.Reader, address netip.Addr) []*model.Service {
	return reg.byAddress.Get(r, address)
}

// AliasesOf returns the ExternalName Services that point to a host.
func (reg *Registry) AliasesOf(r incremental.Reader, host model.Host) []*model.Service {
	return reg.byAlias.Get(r, host)
}

func (reg *Registry) setServices(ref model.Ref, services []model.Service) {
	current := map[model.Host]*model.Service{}
	for _, host := range reg.hostsOf[ref] {
		current[host] = nil
	}
	delete(reg.hostsOf, ref)
	for i, service := range services {
		current[service.Host] = &services[i]
		reg.hostsOf[ref] = append(reg.hostsOf[ref], service.Host)
	}
	for host, service := range current {
		reg.Services.Set(ServiceKey{ref, host}, service)
	}
}

func (reg *Registry) fromService(origin model.Origin, o *core.Service) []model.Service {
	service := model.Service{
		Origin:     origin,
		Host:       reg.domain.ServiceHost(o.Namespace, o.Name),
		Kubernetes: true,
		Addresses:  model.Prefixes(o.Spec.ClusterIPs),
		Ports:      servicePorts(o.Spec.Ports),
		Selector:   model.LabelsOf(o.Spec.Selector),
		ExportTo:   model.ListOf(strings.Fields(strings.ReplaceAll(o.Annotations["networking.istio.io/exportTo"], ",", " "))...),
	}
	if service.Addresses.Empty() {
		service.Addresses = model.Prefixes([]string{o.Spec.ClusterIP})
	}
	switch {
	case o.Spec.Type == core.ServiceTypeExternalName:
		service.Resolution, service.AliasOf, service.Selector = model.Alias, model.HostOf(o.Spec.ExternalName), model.Labels{}
	case o.Spec.ClusterIP == core.ClusterIPNone:
		service.Resolution = model.OriginalDestination
	}
	return []model.Service{service}
}

// serverFirstPorts are well known for protocols in which the server speaks first, where sniffing would hang.
var serverFirstPorts = []int32{25, 53, 3306, 27017}

func servicePorts(ports []core.ServicePort) model.List[model.ServicePort] {
	var converted []model.ServicePort
	for _, port := range ports {
		protocol := protocolOf(port)
		if protocol == model.UDP {
			continue
		}
		if protocol == model.Sniffed && slices.Contains(serverFirstPorts, port.Port) {
			protocol = model.TCP
		}
		p := model.ServicePort{Name: port.Name, Number: uint32(port.Port), Protocol: protocol, TargetName: port.TargetPort.StrVal}
		if p.TargetName == "" {
			p.Target = uint32(cmp.Or(port.TargetPort.IntVal, port.Port))
		}
		converted = append(converted, p)
	}
	return model.ListOf(converted...)
}

func protocolOf(port core.ServicePort) model.Protocol {
	switch {
	case cmp.Or(port.Protocol, core.ProtocolTCP) != core.ProtocolTCP:
		return model.UDP
	case port.AppProtocol != nil:
		return model.ParseProtocol(*port.AppProtocol)
	}
	name, _, _ := strings.Cut(port.Name, "-")
	return model.ParseProtocol(name)
}

var resolutions = map[networking.ServiceEntry_Resolution]model.Resolution{
	networking.ServiceEntry_NONE:            model.OriginalDestination,
	networking.ServiceEntry_DYNAMIC_DNS:     model.OriginalDestination,
	networking.ServiceEntry_STATIC:          model.Discovered,
	networking.ServiceEntry_DNS:             model.DNS,
	networking.ServiceEntry_DNS_ROUND_ROBIN: model.LogicalDNS,
}

func fromServiceEntry(origin model.Origin, o *networkingv1.ServiceEntry) []model.Service {
	var ports []model.ServicePort
	for _, port := range o.Spec.GetPorts() {
		if protocol := model.ParseProtocol(port.GetProtocol()); protocol != model.UDP {
			ports = append(ports, model.ServicePort{
				Name: port.GetName(), Number: port.GetNumber(), Protocol: protocol,
				Target: cmp.Or(port.GetTargetPort(), port.GetNumber()), TargetName: port.GetName(),
			})
		}
	}
	shared := model.Service{
		Origin:          origin,
		Ports:           model.ListOf(ports...),
		Resolution:      resolutions[o.Spec.GetResolution()],
		External:        o.Spec.GetLocation() == networking.ServiceEntry_MESH_EXTERNAL,
		ExportTo:        model.ListOf(o.Spec.GetExportTo()...),
		Selector:        model.LabelsOf(o.Spec.GetWorkloadSelector().GetLabels()),
		SubjectAltNames: model.ListOf(o.Spec.GetSubjectAltNames()...),
		Inline: model.MapList(o.Spec.GetEndpoints(), func(e *networking.WorkloadEntry) model.Workload {
			return entryWorkload(origin, e, nil)
		}),
	}
	services := make([]model.Service, len(o.Spec.GetHosts()))
	for i, host := range o.Spec.GetHosts() {
		addresses := o.Spec.GetAddresses()
		if len(addresses) == 0 {
			addresses = allocatedAddresses(o, host)
		}
		services[i] = shared
		services[i].Host, services[i].Addresses = model.HostOf(host), model.Prefixes(addresses).Where(isSpecific)
	}
	return services
}

// isSpecific is false for 0.0.0.0 and 0.0.0.0/0, which mean what having no address does.
func isSpecific(prefix netip.Prefix) bool {
	return prefix.Bits() > 0 && (!prefix.IsSingleIP() || !prefix.Addr().IsUnspecified())
}

// allocatedAddresses returns the addresses that an allocator has stored for a host. Clients may have them cached.
func allocatedAddresses(o *networkingv1.ServiceEntry, host string) (addresses []string) {
	for _, allocated := range o.Status.GetAddresses() {
		if allocated.GetHost() == host {
			addresses = append(addresses, allocated.GetValue())
		}
	}
	return addresses
}
