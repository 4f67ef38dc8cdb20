package model

import (
	"cmp"
	"net/netip"
	"strings"
)

// Origin is the object that something was made from.
type Origin struct {
	Ref
	// Created is in Unix seconds, and zero for a file that does not say.
	Created int64
}

// Compare puts the older first, which is the one that wins a conflict.
func (o Origin) Compare(other Origin) int {
	return cmp.Or(cmp.Compare(o.Created, other.Created), o.Ref.Compare(other.Ref))
}

// Protocol is what a port carries.
type Protocol uint8

// Protocols.
const (
	// Sniffed ports are told apart as HTTP or TCP by their first bytes.
	Sniffed Protocol = iota
	HTTP
	HTTP2
	TCP
	// TLS is TCP that can be routed by its server name.
	TLS
	UDP
)

var protocolNames = map[string]Protocol{
	"http": HTTP, "http_proxy": HTTP, "kubernetes.io/ws": HTTP,
	"http2": HTTP2, "grpc": HTTP2, "grpc-web": HTTP2, "kubernetes.io/h2c": HTTP2,
	"https": TLS, "tls": TLS, "kubernetes.io/wss": TLS,
	"tcp": TCP, "mongo": TCP, "mysql": TCP, "redis": TCP,
	"udp": UDP,
}

// ParseProtocol reads a protocol's name as Istio does. Any other name leaves the port to be sniffed.
func ParseProtocol(name string) Protocol { return protocolNames[strings.ToLower(name)] }

// IsHTTP reports whether the port is known to carry a version of HTTP.
func (p Protocol) IsHTTP() bool { return p == HTTP || p == HTTP2 }

// Resolution says where a service's endpoints come from.
type Resolution uint8

// Resolutions.
const (
	// Discovered endpoints are addresses that the control plane knows.
	Discovered Resolution = iota
	// DNS endpoints are all the addresses of their names.
	DNS
	// LogicalDNS connects to the first address of one name.
	LogicalDNS
	// OriginalDestination connects to the address that the client dialled.
	OriginalDestination
	// Alias is another name for a service, and has no endpoints of its own.
	Alias
)

// Service is one host of a Kubernetes Service or a ServiceEntry.
type Service struct {
	Origin     Origin
	Host       Host
	Addresses  List[netip.Prefix]
	Ports      List[ServicePort]
	Resolution Resolution
	AliasOf    Host
	// Kubernetes services outrank ServiceEntries, and have short names.
	Kubernetes bool
	// External services are outside the mesh, and get no automatic mutual TLS.
	External bool
	// ExportTo is as the user wrote it.
	ExportTo List[string]
	// Selector picks workloads of the service's namespace. If it is empty, it picks none.
	Selector        Labels
	SubjectAltNames List[string]
	// Inline are the endpoints that a ServiceEntry lists.
	Inline List[Workload]
}

// ServicePort is one port of a service.
type ServicePort struct {
	Name     string
	Number   uint32
	Protocol Protocol
	// Target is the workloads' port, unless they have one called TargetName.
	Target     uint32
	TargetName string
}

// Port returns the port with a number.
func (s *Service) Port(number uint32) (ServicePort, bool) {
	for _, port := range s.Ports.Items() {
		if port.Number == number {
			return port, true
		}
	}
	return ServicePort{}, false
}

// Workload is a Pod, a WorkloadEntry, or an endpoint that a ServiceEntry lists.
type Workload struct {
	Origin Origin
	// Addresses are IP addresses. For a service that is resolved by DNS, they may be names.
	Addresses      List[string]
	Labels         Labels
	ServiceAccount string
	Ports          List[NamedPort]
	Node           string
	// Locality is empty for a workload that has its node's.
	Locality Locality
	Weight   uint32
	Ready    bool
	// MutualTLS says that the workload has a proxy that accepts the mesh's TLS.
	MutualTLS bool
	// Registered is when the VM behind an auto-registered entry connected, in Unix nanoseconds, or 1 if it has left.
	// It is zero for every other workload.
	Registered int64
}

// NamedPort is a port of a workload.
type NamedPort struct {
	Name   string
	Number uint32
}

// TargetPort returns the port on which the workload serves a port of a service, or zero.
func (w *Workload) TargetPort(port ServicePort) uint32 {
	for _, name := range []string{port.TargetName, port.Name} {
		for _, own := range w.Ports.Items() {
			// The ports of an entry are named after the service's; those of a Pod are not.
			if own.Name == name && name != "" && (name == port.TargetName || w.Origin.Kind != "Pod") {
				return own.Number
			}
		}
	}
	return port.Target
}

// Locality is where a workload runs.
type Locality struct {
	Region, Zone, Subzone string
}

// ParseLocality reads "region/zone/subzone", in which the later parts are optional.
func ParseLocality(text string) Locality {
	var l Locality
	l.Region, text, _ = strings.Cut(text, "/")
	l.Zone, text, _ = strings.Cut(text, "/")
	l.Subzone, _, _ = strings.Cut(text, "/")
	return l
}

// Compare orders localities by region, zone and subzone.
func (l Locality) Compare(other Locality) int {
	return cmp.Or(cmp.Compare(l.Region, other.Region), cmp.Compare(l.Zone, other.Zone), cmp.Compare(l.Subzone, other.Subzone))
}

// Endpoint is one address that serves one port of a service.
type Endpoint struct {
	// Address is an IP address, or a name for a service that is resolved by DNS.
	Address   string
	Port      uint32
	Locality  Locality
	Weight    uint32
	Healthy   bool
	MutualTLS bool
}

// EndpointQuery names the endpoints of one cluster.
type EndpointQuery struct {
	Host      Host
	Namespace string
	Port      uint32
	Subset    Labels
	// OmitUnhealthy leaves out what a proxy in panic mode would use.
	OmitUnhealthy bool
}

// UnixPrefix starts the address of an endpoint that is a Unix socket.
const UnixPrefix = "unix://"
