package mesh

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/registry"
	"fairlead/pkg/store"
)

// GatewayWorkload is what a gateway's configuration depends on, besides its scope.
type GatewayWorkload struct {
	namespace string
	// account is empty unless the proxy proved it.
	account string
	targets model.List[registry.Target]
	guard   guard
}

func (m *Mesh) gatewayWorkload(r incremental.Reader, proxy model.Proxy, workload *model.Workload) GatewayWorkload {
	g := GatewayWorkload{
		namespace: proxy.Namespace, targets: model.ListOf(m.registry.TargetsOf(r, workload)...), guard: m.guardOf(r, proxy, workload),
	}
	if proxy.Verified {
		g.account = proxy.ServiceAccount
	}
	return g
}

// Identity returns the workload's namespace, and its service account if it has proved that.
func (g GatewayWorkload) Identity() (namespace, account string) { return g.namespace, g.account }

// ListenPort returns the port on which the workload receives what its Service takes on a Gateway's port.
func (g GatewayWorkload) ListenPort(port uint32) uint32 {
	for _, target := range g.targets.Items() {
		if target.ServicePort == port {
			return target.Port
		}
	}
	return port
}

// server is one server of a Gateway.
type server struct {
	*networking.Server
	gateway *store.Gateway
	path    string
	traffic traffic
}

// traffic is what a server expects on its port.
type traffic uint8

const (
	plainHTTP traffic = iota
	plainTCP
	terminatedHTTP
	terminatedTCP
	passedTLS
)

func trafficOf(s *networking.Server) traffic {
	protocol := s.GetPort().GetProtocol()
	switch mode := s.GetTls().GetMode(); {
	case model.ParseProtocol(protocol).IsHTTP():
		return plainHTTP
	case model.ParseProtocol(protocol) != model.TLS:
		return plainTCP
	case mode == networking.ServerTLSSettings_PASSTHROUGH || mode == networking.ServerTLSSettings_AUTO_PASSTHROUGH:
		return passedTLS
	case strings.EqualFold(protocol, "HTTPS"):
		return terminatedHTTP
	default:
		return terminatedTCP
	}
}

// sharesPortWith reports whether a proxy can tell the two kinds of traffic apart: by Host header or by server name.
func (t traffic) sharesPortWith(other traffic) bool {
	return t == plainHTTP && other == plainHTTP || t >= terminatedHTTP && other >= terminatedHTTP
}

func (s server) gatewayName() string { return s.gateway.Namespace + "/" + s.gateway.Name }

// hostsFor returns the server's hosts that VirtualServices of a namespace may route, or for "*", all of them.
func (s server) hostsFor(namespace string) (hosts []model.Host) {
	for _, pattern := range s.GetHosts() {
		allowed, host, restricted := strings.Cut(pattern, "/")
		if !restricted {
			allowed, host = "*", pattern
		} else if allowed == "." {
			allowed = s.gateway.Namespace
		}
		if (allowed == "*" || allowed == namespace || namespace == "*") && !slices.Contains(hosts, model.HostOf(host)) {
			hosts = append(hosts, model.HostOf(host))
		}
	}
	return hosts
}

// gatewayPort is an address on which a gateway listens, with the servers that share it, oldest first.
type gatewayPort struct {
	model.EdgePort
	servers []server
}

// gatewayPorts gathers the servers of the Gateways that select the viewer, and drops those that conflict.
func (m *Mesh) gatewayPorts(v *Viewer, workload GatewayWorkload) (ports []*gatewayPort) {
	byAddress := map[model.EdgePort]*gatewayPort{}
	for _, gateway := range m.index.gateways.Get(v.Reader, struct{}{}) {
		if !v.has(gateway.Spec.GetSelector()) || !m.discovered.Get(v.Reader, gateway.Namespace) {
			continue
		}
		for i, spec := range gateway.Spec.GetServers() {
			s := server{Server: spec, gateway: gateway, path: fmt.Sprintf("spec.servers[%d]", i), traffic: trafficOf(spec)}
			number := workload.ListenPort(spec.GetPort().GetNumber())
			if gateway.Faulty(s.path) || number == 0 || model.ParseProtocol(spec.GetPort().GetProtocol()) == model.UDP {
				continue
			}
			if v.scope.Traits.Credentials == model.AgentCredentials && slices.Contains(proxyPorts, number) {
				m.warn(v.Reader, gateway.Ref, s.path+".port", "gateways that run Istio's agent have port %d for their own use", number)
				continue
			}
			if !v.scope.Traits.CanBind(number) {
				m.warn(v.Reader, gateway.Ref, s.path+".port", "some gateways are unprivileged, and cannot listen on port %d", number)
				continue
			}
			bind, _ := netip.ParseAddr(spec.GetBind())
			if bind.IsUnspecified() {
				bind = netip.Addr{}
			}
			key := model.EdgePort{Address: bind, Number: number}
			port := byAddress[key]
			if port == nil {
				port = &gatewayPort{EdgePort: key}
				byAddress[key], ports = port, append(ports, port)
			} else if first := port.servers[0]; !first.traffic.sharesPortWith(s.traffic) {
				m.warn(v.Reader, gateway.Ref, s.path+".port", "port %d is already used for %s by %s",
					number, first.GetPort().GetProtocol(), first.gateway.Ref)
				continue
			}
			port.servers = append(port.servers, s)
		}
	}
	slices.SortFunc(ports, func(a, b *gatewayPort) int { return a.Compare(b.EdgePort) })
	return ports
}

// tableName returns Istio's name for the route table of a server.
func (p *gatewayPort) tableName(s server) string {
	if s.traffic != terminatedHTTP {
		return p.PlainTable()
	}
	name := fmt.Sprintf("https.%d.%s.%s.%s", s.GetPort().GetNumber(), s.GetPort().GetName(), s.gateway.Name, s.gateway.Namespace)
	if p.Address.IsValid() {
		name += "." + p.Address.String()
	}
	return name
}
