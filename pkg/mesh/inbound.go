package mesh

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/store"
)

// Inbound is what a sidecar needs in order to take calls for its workload.
type Inbound struct {
	Listeners model.List[model.Listener]
	Clusters  model.List[model.Cluster]
	// taken is where no outbound listener may be: at the inbound ones, and on loopback at their ports and the workload's.
	taken model.List[netip.AddrPort]
}

// inboundKey is all that an Inbound depends on.
type inboundKey struct {
	workload workloadLabels
	traits   model.Traits
	ports    model.List[inboundPort]
	guard    guard
}

// inboundPort is a port on which a sidecar takes calls. Number zero stands for all that no other is.
type inboundPort struct {
	number   uint32
	protocol model.Protocol
	// bind is set for a port that clients dial directly, with no capture.
	bind netip.Addr
	// to is where calls go, if not to the address that was dialled.
	to model.Endpoint
	// closed is set where a Sidecar's listener is invalid, or asks for TLS of its own, which the port must not go without.
	closed bool
}

func (m *Mesh) inboundOf(r incremental.Reader, proxy model.Proxy, workload *model.Workload, sidecar *store.Sidecar) Inbound {
	var ports []inboundPort
	if sidecar != nil {
		ports = ingressPorts(sidecar, proxy)
	}
	// Without capture, the workload itself has the ports of its services. Only a Sidecar can give the proxy others.
	if len(ports) == 0 && proxy.Traits.Interception != model.InterceptNone {
		for _, target := range m.registry.TargetsOf(r, workload) {
			ports = append(ports, inboundPort{number: target.Port, protocol: target.Protocol})
		}
	}
	slices.SortStableFunc(ports, func(a, b inboundPort) int { return cmp.Compare(a.number, b.number) })
	ports = slices.CompactFunc(ports, func(a, b inboundPort) bool { return a.number == b.number })
	return m.inbounds.Get(r, inboundKey{
		workload: workloadLabels{proxy.Namespace, workload.Labels}, traits: proxy.Traits,
		ports: model.ListOf(ports...), guard: m.guardOf(r, proxy, workload),
	})
}

func ingressPorts(sidecar *store.Sidecar, proxy model.Proxy) (ports []inboundPort) {
	for i, listener := range sidecar.Spec.GetIngress() {
		path := fmt.Sprintf("spec.ingress[%d]", i)
		switch port := ingressPort(listener, proxy); {
		case port.number == 0 || sidecar.Faulty(path+".port.number"):
		case port.protocol == model.UDP: // It says nothing of the TCP port of that number, which may have a policy.
		case !sidecar.Faulty(path):
			ports = append(ports, port)
		case !port.bind.IsValid(): // Where nothing is captured, a port is closed by not listening on it.
			ports = append(ports, inboundPort{number: port.number, closed: true})
		}
	}
	return ports
}

func ingressPort(listener *networking.IstioIngressListener, proxy model.Proxy) inboundPort {
	own := proxy.IPs.Items()[0]
	port := inboundPort{number: listener.GetPort().GetNumber(), protocol: model.ParseProtocol(listener.GetPort().GetProtocol())}
	port.closed = listener.GetTls() != nil
	if listener.GetCaptureMode() == networking.CaptureMode_NONE || proxy.Traits.Interception == model.InterceptNone {
		bind, _ := netip.ParseAddr(listener.GetBind())
		port.bind = cmp.Or(bind, own)
	}
	target := listener.GetDefaultEndpoint()
	if strings.HasPrefix(target, ":") {
		target = netip.IPv4Unspecified().String() + target
	}
	if address, err := netip.ParseAddrPort(target); err == nil {
		if !address.Addr().IsUnspecified() {
			own = address.Addr()
		}
		port.to = model.Endpoint{Address: own.String(), Port: uint32(address.Port()), Weight: 1, Healthy: true}
	} else if strings.HasPrefix(target, model.UnixPrefix) {
		port.to = model.Endpoint{Address: target, Weight: 1, Healthy: true}
	}
	return port
}

func (m *Mesh) buildInbound(r incremental.Reader, key inboundKey) Inbound {
	settings := m.meshSettings(r)
	modes := m.peerModes.Get(r, key.workload)
	captures := key.traits.Interception != model.InterceptNone
	ports := slices.Clone(key.ports.Items())
	if captures {
		// A port that has only a policy of its own needs chains of its own too.
		for _, own := range modes.ports.Items() {
			if !slices.ContainsFunc(ports, func(p inboundPort) bool { return p.number == own.port }) {
				ports = append(ports, inboundPort{number: own.port})
			}
		}
		ports = append(ports, inboundPort{})
	}

	var listeners []model.Listener
	clusters := slices.Clone(key.guard.clusters.Items())
	var taken []netip.AddrPort
	// Dialling the capturing port itself would loop, so its chain closes the connection.
	captured := []model.Chain{{Name: "virtualInbound-blackhole", Match: model.ChainMatch{Port: settings.inboundPort}}}
	for _, port := range ports {
		if port.number == settings.inboundPort {
			continue
		}
		if port.protocol == model.TCP || port.protocol == model.TLS {
			m.note(r, key.guard.ifTCP.Items())
		}
		cluster := inboundCluster(port, key.traits, settings.pool)
		clusters = append(clusters, cluster)
		chains := m.inboundChains(r, key, port, cluster.Name, modes)
		if port.bind.IsValid() {
			own, loopback := uint16(port.number), loopbackOf(key.traits)
			taken = append(taken,
				netip.AddrPortFrom(port.bind, own), netip.AddrPortFrom(loopback, own), netip.AddrPortFrom(loopback, uint16(port.to.Port)))
			listeners = append(listeners, model.Listener{
				Name: listenerName(port.bind, port.number), Addresses: model.ListOf(port.bind), Port: port.number,
				Direction: model.Inbound, Chains: model.ListOf(chains...), Options: settings.listeners, Access: key.guard.access,
			})
			continue
		}
		for _, chain := range chains {
			chain.Match.Port = port.number
			captured = append(captured, chain)
		}
	}
	if captures {
		listener := model.Listener{
			Name: "virtualInbound", Addresses: wildcardsOf(key.traits), Port: settings.inboundPort,
			Direction: model.Inbound, Binding: model.Capturing, Chains: model.ListOf(captured...),
			Options: settings.listeners, Access: key.guard.access,
		}
		if key.traits.Interception == model.InterceptTProxy {
			listener.Binding = model.Transparent
		}
		listeners = append(listeners, listener)
	}
	return Inbound{Listeners: model.ListOf(listeners...), Clusters: model.ListOf(clusters...), taken: model.ListOf(taken...)}
}

func inboundCluster(port inboundPort, traits model.Traits, defaults model.Pool) model.Cluster {
	cluster := model.Cluster{
		Name: fmt.Sprintf("inbound|%d||", port.number), Protocol: port.protocol, Pool: model.Pool{ConnectTimeout: defaults.ConnectTimeout},
	}
	if port.number == 0 {
		cluster.Name = model.InboundPassthroughCluster
	}
	if port.to != (model.Endpoint{}) {
		cluster.Endpoints = model.ListOf(port.to)
	} else if !port.bind.IsValid() {
		cluster.Resolution = model.OriginalDestination
	}
	// The capture rules let connections from these addresses through, rather than redirect them again.
	to, _ := netip.ParseAddr(port.to.Address)
	leavesLoopback := cluster.Resolution == model.OriginalDestination || to.IsValid() && !to.IsLoopback()
	if leavesLoopback && traits.Interception != model.InterceptNone {
		cluster.Source = netip.MustParseAddr("127.0.0.6")
		if !traits.IPv4 {
			cluster.Source = netip.MustParseAddr("::6")
		}
	}
	return cluster
}

// lane is one way in which a port takes connections.
type lane struct {
	opening model.Opening
	meshTLS bool
	http    bool
}

// lanesOf says how a port tells the mesh's TLS from the workload's own, and HTTP from other traffic.
func lanesOf(mode peerMode, protocol model.Protocol) []lane {
	sniffed, isHTTP := protocol == model.Sniffed, protocol.IsHTTP()
	switch {
	case mode == strict && sniffed:
		return []lane{{model.MeshHTTPOpening, true, true}, {model.TLSOpening, true, false}}
	case mode == strict:
		return []lane{{model.TLSOpening, true, isHTTP}}
	case mode == disabled && sniffed:
		return []lane{{model.PlainHTTPOpening, false, true}, {model.PlainOpening, false, false}}
	case mode == disabled:
		return []lane{{model.AnyOpening, false, isHTTP}}
	case sniffed:
		return []lane{
			{model.MeshHTTPOpening, true, true}, {model.MeshTCPOpening, true, false},
			{model.PlainHTTPOpening, false, true}, {model.PlainOpening, false, false}, {model.TLSOpening, false, false},
		}
	case isHTTP:
		return []lane{{model.MeshOpening, true, true}, {model.PlainOpening, false, true}}
	default:
		return []lane{{model.MeshOpening, true, false}, {model.PlainOpening, false, false}, {model.TLSOpening, false, false}}
	}
}

func (m *Mesh) inboundChains(r incremental.Reader, key inboundKey, port inboundPort, cluster string, modes peerModes) []model.Chain {
	if port.closed {
		return []model.Chain{{Name: cluster}}
	}
	mode := modes.of(port.number)
	if key.traits.Credentials == model.NoCredentials {
		if mode == strict {
			m.warn(r, modes.from, "spec.mtls", "some proxies have no certificate for STRICT, so they refuse all connections")
			return []model.Chain{{Name: cluster}}
		}
		mode = disabled
	}
	route := defaultForward(model.Cluster{Name: cluster}, model.Retry{Attempts: 2, On: model.ListOf("reset-before-request")})
	return convertAll(lanesOf(mode, port.protocol), func(l lane) model.Chain {
		chain := model.Chain{Name: cluster, Match: model.ChainMatch{Opening: l.opening}}
		if l.meshTLS {
			chain.TLS = m.meshServerTLS(r)
		}
		if l.http {
			chain.HTTP = model.Some(model.HTTPHandler{Inline: model.VirtualHost{
				Table: cluster, Name: fmt.Sprintf("inbound|http|%d", port.number), Domains: model.ListOf("*"), Routes: model.ListOf(route),
			}})
		} else {
			chain.Backends = route.Forward.Value.Backends
		}
		return chain
	})
}
