package mesh

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
)

// Claim asks for a chain on one of a sidecar's outbound listeners.
type Claim struct {
	// address is the zero value for all addresses, or for loopback if the listener is bound.
	address netip.Addr
	port    uint32
	bound   bool
	chain   model.Chain
	// origin is zero for the route table that a port's HTTP services share.
	origin     model.Origin
	kubernetes bool
}

// CompactClaims drops repeated claims, so that another HTTP service on a port leaves the list as it was.
func CompactClaims(claims []Claim) model.List[Claim] {
	var shared, own []Claim
	for _, claim := range claims {
		if claim.origin == (model.Origin{}) {
			shared = append(shared, claim)
		} else {
			own = append(own, claim)
		}
	}
	slices.SortFunc(shared, byPlace)
	return model.ListOf(append(slices.Compact(shared), own...)...)
}

func byPlace(a, b Claim) int {
	return cmp.Or(cmp.Compare(a.port, b.port), a.address.Compare(b.address))
}

// SidecarClass is all that a sidecar's outbound listeners depend on, besides the claims on them.
type SidecarClass struct {
	Traits model.Traits
	// RegistryOnly refuses traffic to unknown destinations.
	RegistryOnly bool
	// taken is where the workload, or the sidecar's inbound side, listens.
	taken model.List[netip.AddrPort]
}

// SidecarListeners is the part of a sidecar's outbound configuration that belongs to no one host.
type SidecarListeners struct {
	Listeners model.List[model.Listener]
	Clusters  model.List[model.Cluster]
	// Fallbacks has, for the route table of each port, the virtual host that takes unknown hosts.
	Fallbacks model.List[model.VirtualHost]
}

// proxyPorts are those on which Istio's agent and its Envoy listen for themselves.
var proxyPorts = []uint32{15000, 15020, 15021, 15090}

// OutboundListeners settles the claims of all the hosts that a sidecar sees. It reorders them.
func (m *Mesh) OutboundListeners(r incremental.Reader, class SidecarClass, claims []Claim) SidecarListeners {
	settings := m.meshSettings(r)
	captures := class.Traits.Interception != model.InterceptNone
	unknown := model.Cluster{Name: model.PassthroughCluster, Resolution: model.OriginalDestination, Pool: settings.pool}
	blackHole := model.Cluster{Name: model.BlackHoleCluster, Protocol: model.TCP, Pool: settings.pool}
	clusters := model.ListOf(blackHole, unknown)
	if class.RegistryOnly || !captures {
		unknown = blackHole
	}

	var listeners []model.Listener
	if captures {
		loop := forwardTo(blackHole)
		loop.Match.Port = settings.outboundPort
		listeners = append(listeners, model.Listener{
			Name: "virtualOutbound", Addresses: wildcardsOf(class.Traits), Port: settings.outboundPort, Binding: model.Dispatching,
			Chains: model.ListOf(loop), Fallback: model.Some(forwardTo(unknown)), Options: settings.listeners,
		})
	}

	claims = slices.DeleteFunc(claims, func(c Claim) bool {
		reserved := c.port == settings.outboundPort || c.port == settings.inboundPort || slices.Contains(proxyPorts, c.port)
		return reserved && (c.bound || !c.address.IsValid() || c.address.IsUnspecified()) ||
			c.bound && class.Traits.Unprivileged && c.port < 1024 ||
			class.taken.Has(netip.AddrPortFrom(listenAddress(c, class.Traits), uint16(c.port)))
	})
	for i := range claims {
		claims[i].address = listenAddress(claims[i], class.Traits)
	}
	slices.SortStableFunc(claims, byPrecedence)

	var fallbacks []model.VirtualHost
	for len(claims) > 0 {
		end := 1
		for end < len(claims) && byPlace(claims[0], claims[end]) == 0 {
			end++
		}
		listener := m.settleClaims(r, class.Traits, claims[:end], forwardTo(unknown))
		claims = claims[end:]
		listener.Options = settings.listeners
		listeners = append(listeners, listener)

		table := portTable(listener.Port)
		sharesTable := slices.ContainsFunc(listener.Chains.Items(), func(c model.Chain) bool { return c.HTTP.Value.Table == table })
		if sharesTable && (len(fallbacks) == 0 || fallbacks[len(fallbacks)-1].Table != table) {
			fallbacks = append(fallbacks, fallbackHost(table, unknown))
		}
	}
	return SidecarListeners{Listeners: model.ListOf(listeners...), Clusters: clusters, Fallbacks: model.ListOf(fallbacks...)}
}

func byPrecedence(a, b Claim) int {
	if order := byPlace(a, b); order != 0 || a.kubernetes == b.kubernetes {
		return cmp.Or(order, a.origin.Compare(b.origin))
	}
	if a.kubernetes {
		return -1
	}
	return 1
}

func listenAddress(claim Claim, traits model.Traits) netip.Addr {
	switch {
	case claim.address.IsValid() && !claim.address.IsUnspecified():
		return claim.address
	case claim.address.IsValid() || !claim.bound:
		return wildcardsOf(traits).Items()[0]
	default:
		return loopbackOf(traits)
	}
}

// settleClaims makes one listener of the claims on an address, which come by precedence.
func (m *Mesh) settleClaims(r incremental.Reader, traits model.Traits, claims []Claim, unknown model.Chain) model.Listener {
	first := claims[0]
	listener := model.Listener{
		Name: listenerName(first.address, first.port), Addresses: model.ListOf(first.address), Port: first.port,
		Binding: model.Virtual, Fallback: model.Some(unknown),
	}
	if first.address.IsUnspecified() {
		listener.Addresses = wildcardsOf(traits)
	}
	var chains []model.Chain
	owners := map[model.ChainMatch]Claim{}
	for _, claim := range claims {
		if owner, taken := owners[claim.chain.Match]; taken {
			if owner.chain != claim.chain && owner.origin != claim.origin {
				m.warn(r, claim.origin.Ref, "", "its traffic to %s goes to %s, which has the same address and port",
					netip.AddrPortFrom(first.address, uint16(first.port)), owner.origin.Ref)
			}
			continue
		}
		owners[claim.chain.Match] = claim
		// Envoy never goes back to a wider chain once a narrower one has matched in part. It does go to the fallback.
		if claim.chain.Match == (model.ChainMatch{}) {
			listener.Fallback = model.Some(claim.chain)
		} else {
			chains = append(chains, claim.chain)
		}
	}
	if first.bound {
		listener.Binding = model.Bound
		if len(owners) == 1 && len(chains) == 1 && chains[0].HTTP.Set {
			// There is nowhere else to send a connection, so nothing to sniff for.
			chains[0].Match, listener.Fallback = model.ChainMatch{}, model.Optional[model.Chain]{}
		}
	}
	listener.Chains = model.ListOf(chains...)
	return listener
}

func fallbackHost(table string, unknown model.Cluster) model.VirtualHost {
	route := model.Route{Name: "block_all", Respond: model.Some(model.Response{Status: http.StatusBadGateway})}
	if unknown.Name == model.PassthroughCluster {
		route = defaultForward(unknown, model.Retry{})
		route.Name = "allow_any"
	}
	return model.VirtualHost{Table: table, Name: route.Name, Domains: model.ListOf("*"), Routes: model.ListOf(route)}
}

func listenerName(address netip.Addr, port uint32) string { return fmt.Sprintf("%s_%d", address, port) }

// wildcardsOf returns the addresses that stand for all of a proxy's.
func wildcardsOf(traits model.Traits) model.List[netip.Addr] {
	switch {
	case traits.IPv4 && traits.IPv6:
		return model.ListOf(netip.IPv4Unspecified(), netip.IPv6Unspecified())
	case traits.IPv6:
		return model.ListOf(netip.IPv6Unspecified())
	default:
		return model.ListOf(netip.IPv4Unspecified())
	}
}

func loopbackOf(traits model.Traits) netip.Addr {
	if traits.IPv6 && !traits.IPv4 {
		return netip.IPv6Loopback()
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}
