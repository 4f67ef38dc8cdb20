package validation

import (
	"cmp"
	"math"
	"strings"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The checks in this file are the part of an API server's that protects proxies.
// They demand no field that an API server would fill in, and allow loopback addresses.

func checkService(f *field, service *core.ServiceSpec) {
	type transportPort struct {
		number   int32
		protocol core.Protocol
	}
	names, numbers := distinct[string]{}, distinct[transportPort]{}
	for f, port := range items(f.child("ports"), service.Ports) {
		if port.Name != "" {
			checkSyntax(f.child("name"), port.Name, validation.IsDNS1123Label)
			names.check(f.child("name"), port.Name)
		} else if len(service.Ports) > 1 {
			f.child("name").errorf("is required when there are several ports")
		}
		checkPort(f.child("port"), port.Port)
		checkTransport(f.child("protocol"), port.Protocol)
		numbers.check(f.child("port"), transportPort{port.Port, cmp.Or(port.Protocol, core.ProtocolTCP)})
		if port.TargetPort.Type == intstr.Int {
			checkOptionalPort(f.child("targetPort"), port.TargetPort.IntVal)
		} else if port.TargetPort.StrVal != "" {
			checkSyntax(f.child("targetPort"), port.TargetPort.StrVal, validation.IsValidPortName)
		}
	}
	checkClusterIP := func(f *field, address string) {
		if address != "" && address != core.ClusterIPNone {
			checkStoredIP(f, address)
		}
	}
	checkClusterIP(f.child("clusterIP"), service.ClusterIP)
	each(f.child("clusterIPs"), service.ClusterIPs, checkClusterIP)
	each(f.child("externalIPs"), service.ExternalIPs, checkStoredIP)
	checkKubernetesLabels(f.child("selector"), service.Selector)
	if service.Type != "" {
		checkOneOf(f.child("type"), string(service.Type), "ClusterIP", "NodePort", "LoadBalancer", "ExternalName")
	}
	if f := f.child("externalName"); service.Type == core.ServiceTypeExternalName && f.require(service.ExternalName != "") {
		checkStoredDomain(f, service.ExternalName)
	}
	const unheeded = "has no effect on the mesh's clients, which balance over all ready endpoints"
	if policy := service.InternalTrafficPolicy; policy != nil && *policy == core.ServiceInternalTrafficPolicyLocal {
		f.child("internalTrafficPolicy").warnf(unheeded)
	}
	if service.TrafficDistribution != nil {
		f.child("trafficDistribution").warnf(unheeded)
	}
	if service.SessionAffinity == core.ServiceAffinityClientIP {
		f.child("sessionAffinity").warnf(unheeded)
	}
}

func checkEndpointSlice(f *field, slice *discovery.EndpointSlice) {
	checkAddress := checkStoredIP
	if slice.AddressType == discovery.AddressTypeFQDN {
		checkAddress = checkStoredDomain
	} else if slice.AddressType != "" {
		checkOneOf(f.child("addressType"), string(slice.AddressType), "IPv4", "IPv6", "FQDN")
	}
	for f, endpoint := range items(f.child("endpoints"), slice.Endpoints) {
		f.child("addresses").require(len(endpoint.Addresses) > 0)
		each(f.child("addresses"), endpoint.Addresses, checkAddress)
	}
	names := distinct[string]{}
	for f, port := range items(f.child("ports"), slice.Ports) {
		name := ""
		if port.Name != nil {
			name = *port.Name
		}
		names.check(f.child("name"), name)
		if port.Port != nil {
			checkRange(f.child("port"), *port.Port, 0, math.MaxUint16)
		}
		if port.Protocol != nil {
			checkTransport(f.child("protocol"), *port.Protocol)
		}
	}
}

func checkPod(f *field, pod *core.Pod) {
	checkContainer := func(f *field, container core.Container) {
		for f, port := range items(f.child("ports"), container.Ports) {
			checkPort(f.child("containerPort"), port.ContainerPort)
			checkTransport(f.child("protocol"), port.Protocol)
		}
	}
	each(f.child("spec.containers"), pod.Spec.Containers, checkContainer)
	each(f.child("spec.initContainers"), pod.Spec.InitContainers, checkContainer)
	if pod.Status.PodIP != "" {
		checkStoredIP(f.child("status.podIP"), pod.Status.PodIP)
	}
	for f, address := range items(f.child("status.podIPs"), pod.Status.PodIPs) {
		checkStoredIP(f.child("ip"), address.IP)
	}
}

func checkTransport(f *field, protocol core.Protocol) {
	if protocol != "" {
		checkOneOf(f, string(protocol), "TCP", "UDP", "SCTP")
	}
}

func checkStoredDomain(f *field, name string) {
	checkSyntax(f, strings.TrimSuffix(name, "."), validation.IsDNS1123Subdomain)
}

// checkStoredIP only warns of leading zeros, which an API server may store, but which programs read differently.
func checkStoredIP(f *field, address string) {
	if !isIP(address) && len(validation.IsValidIPForLegacyField(nil, address, false, nil)) == 0 {
		f.warnf("%q is ambiguous because of its leading zeros, and is not used", address)
		return
	}
	checkIP(f, address)
}
