package model

import "net/netip"

// Role is the job of a proxy.
type Role uint8

// Roles.
const (
	Sidecar Role = iota
	Gateway
	// GRPC is a process that speaks xDS itself.
	GRPC
)

// Interception is how a sidecar gets its workload's traffic.
type Interception uint8

// Modes of interception.
const (
	InterceptRedirect Interception = iota
	InterceptTProxy
	// InterceptNone captures nothing: the workload dials the sidecar's ports on loopback.
	InterceptNone
)

// Proxy is a client of the control plane, as it describes itself.
type Proxy struct {
	Role           Role
	Name           string
	Namespace      string
	ServiceAccount string
	IPs            List[netip.Addr]
	Labels         Labels
	Ports          List[NamedPort]
	// Entry is the WorkloadEntry that the proxy runs beside, if it names or registers one.
	Entry string
	// Verified says that Namespace and ServiceAccount were proved, not only claimed.
	Verified bool
	Traits   Traits
}

// Traits are what a proxy can do, and how it is deployed. Few combinations occur in one mesh.
type Traits struct {
	Interception Interception
	Credentials  Credentials
	IPv4, IPv6   bool
	// Unprivileged proxies cannot bind ports below 1024.
	Unprivileged bool
	// VirtualHosts says that route tables can be sent a host at a time.
	VirtualHosts bool
	// NameTable says that the proxy's agent answers DNS queries.
	NameTable   bool
	TrustedHops uint32
	// Files are those that the proxy says it has, for TLS settings to name.
	Files List[string]
}

// MissingFile returns a file of some TLS material that the proxy is not known to have, or "".
// Envoy refuses a whole update for one. Istio's agent reads files on its behalf, and fails only what needs them.
func (t Traits) MissingFile(m Material) string {
	for _, file := range []string{m.CertificateFile, m.KeyFile, m.RootsFile, m.RevocationsFile} {
		if file != "" && t.Credentials != AgentCredentials && !t.Files.Has(file) {
			return file
		}
	}
	return ""
}

// CanBind reports whether the proxy may listen on a port.
func (t Traits) CanBind(port uint32) bool { return port >= 1024 || !t.Unprivileged }

// DNSEntry is what a proxy's agent answers for one name.
type DNSEntry struct {
	Host Host
	IPs  List[netip.Addr]
	// Name and Namespace are set for a Kubernetes service, whose short names the agent derives.
	Name, Namespace string
}
