package mesh

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"

	"fairlead/pkg/model"
)

// Outbound is what a sidecar needs in order to call one host.
type Outbound struct {
	Clusters model.List[model.Cluster]
	// Shared virtual hosts belong to the route table of a port. Each of Own is a route table by itself.
	Shared, Own model.List[model.VirtualHost]
	Claims      model.List[Claim]
	DNS         model.DNSEntry
}

// Outbound returns a host's part in the configuration of the viewer's sidecars.
func (m *Mesh) Outbound(v *Viewer, host model.Host) Outbound { return m.outbounds.Get(v, host) }

// outboundBuilder gathers an Outbound.
type outboundBuilder struct {
	*Mesh
	v *Viewer
	destination
	shared, own []model.VirtualHost
	claims      []Claim
}

func (m *Mesh) buildOutbound(v *Viewer, host model.Host) Outbound {
	b := outboundBuilder{Mesh: m, v: v, destination: m.destinations.Get(v, host)}
	if b.known && b.service.Resolution != model.Alias {
		for _, port := range b.service.Ports.Items() {
			b.addPort(port)
		}
	} else {
		b.addRoutesWithoutService(host)
	}
	outbound := Outbound{Clusters: b.clusters, Shared: model.ListOf(b.shared...), Own: model.ListOf(b.own...), Claims: CompactClaims(b.claims)}
	if v.scope.Traits.NameTable && b.known {
		outbound.DNS = b.dnsEntry()
	}
	return outbound
}

// portWithoutService is where, as in Istio, a host is served that only a VirtualService knows.
const portWithoutService = 80

func (b *outboundBuilder) addRoutesWithoutService(host model.Host) {
	const port = portWithoutService
	vs := b.routesOf(b.v, []model.Host{host}, port, httpMatches)
	if _, _, inCluster := b.options.Domain.Split(host); vs == nil || host == "*" || inCluster && host.IsWildcard() {
		return
	}
	routes := (&router{Mesh: b.Mesh, v: b.v, vs: vs, gateway: meshGateway, port: port}).httpRoutes()
	if len(routes) == 0 {
		return
	}
	b.shared = append(b.shared, model.VirtualHost{
		Table: portTable(port), Name: hostPort(host, port), Domains: model.ListOf(domainOf(host)), Routes: model.ListOf(routes...),
	})
	if b.v.scope.captures() {
		b.claims = append(b.claims, Claim{port: port, chain: httpChain(portTable(port))})
	}
}

func (b *outboundBuilder) addPort(port model.ServicePort) {
	listener := b.v.scope.listenerOf(port.Number)
	protocol := cmp.Or(listener.protocol, port.Protocol)
	// Where the sidecar cannot tell which address was dialled, a whole port goes one way.
	place := Claim{address: listener.bind, port: port.Number, bound: listener.uncaptured || !b.v.scope.captures()}
	var addresses []netip.Prefix
	if !protocol.IsHTTP() && !place.bound && !place.address.IsValid() {
		addresses = b.addressesOf(port)
	}

	if protocol.IsHTTP() || protocol == model.Sniffed {
		host := model.VirtualHost{
			Table: portTable(port.Number), Name: hostPort(b.service.Host, port.Number),
			Domains: b.domainsOf(b.v, &b.service, port.Number), Routes: model.ListOf(b.sidecarRoutes(b.v, &b.destination, port.Number).routes...),
		}
		b.shared = append(b.shared, host)
		if len(addresses) == 0 {
			place.chain = httpChain(host.Table)
			b.claims = append(b.claims, place)
		} else if slices.ContainsFunc(addresses, netip.Prefix.IsSingleIP) {
			// The address already says which service is meant, whatever the Host header does.
			host.Table, host.Domains = host.Name, model.ListOf("*")
			b.own = append(b.own, host)
			b.claim(place, slices.DeleteFunc(slices.Clone(addresses), isRange), httpChain(host.Table))
		}
	}
	if !protocol.IsHTTP() {
		sharesAddress := len(addresses) == 0 || slices.ContainsFunc(addresses, isRange)
		chains := b.streamChains(port.Number, protocol == model.TLS, sharesAddress)
		if protocol == model.TLS && b.service.Host.IsWildcard() {
			chains = append(chains, b.narrowerTLSChains(port.Number)...)
		}
		for _, chain := range chains {
			b.claim(place, addresses, chain)
		}
	}
}

func isRange(prefix netip.Prefix) bool { return !prefix.IsSingleIP() }

// addressesOf returns the addresses at which clients dial a port: the service's own, or a headless one's endpoints.
func (b *outboundBuilder) addressesOf(port model.ServicePort) []netip.Prefix {
	if !b.headless() {
		return b.service.Addresses.Items()
	}
	query := model.EndpointQuery{Host: b.service.Host, Namespace: b.service.Origin.Namespace, Port: port.Number}
	addresses := convertAll(b.Endpoints(b.v.Reader, query).Items(), func(e model.Endpoint) string { return e.Address })
	if len(addresses) == 0 {
		return []netip.Prefix{{}} // It has no address now, which is not the same as having any.
	}
	return model.Prefixes(addresses).Items()
}

func (b *outboundBuilder) headless() bool {
	return b.service.Kubernetes && b.service.Resolution == model.OriginalDestination
}

// claim asks for a chain at each address, or for want of any, at all of them.
func (b *outboundBuilder) claim(place Claim, addresses []netip.Prefix, chain model.Chain) {
	place.chain, place.origin, place.kubernetes = chain, b.service.Origin, b.service.Kubernetes
	if len(addresses) == 0 {
		b.claims = append(b.claims, place)
	}
	for _, prefix := range addresses {
		at := place
		switch {
		case !prefix.IsValid():
			continue
		case prefix.IsSingleIP():
			at.address = prefix.Addr()
		default:
			at.chain.Match.Destination = cmp.Or(chain.Match.Destination, prefix)
		}
		b.claims = append(b.claims, at)
	}
}

// streamChains returns the chains for a port's TCP traffic.
func (b *outboundBuilder) streamChains(port uint32, isTLS, sharesAddress bool) []model.Chain {
	hosts := b.service.Host.Wildcards()
	r := router{Mesh: b.Mesh, v: b.v, gateway: meshGateway, port: port}
	if isTLS {
		if r.vs = b.routesOf(b.v, hosts, port, tlsMatches); r.vs != nil {
			if chains := r.tlsChains(); len(chains) > 0 {
				return chains
			}
		}
	}
	var chains []model.Chain
	if r.vs = b.routesOf(b.v, hosts, port, tcpMatches); r.vs != nil {
		chains = r.tcpChains()
	}
	if len(chains) == 0 || chains[len(chains)-1].Match.Destination.IsValid() {
		cluster, _ := b.cluster(port, "")
		chains = append(chains, forwardTo(cluster))
	}
	if isTLS && sharesAddress {
		// Only the server name tells this service from the others on its port.
		name, matchable := serverNameOf(b.service.Host)
		if !matchable {
			return nil
		}
		for i := range chains {
			chains[i].Match.ServerName = name
		}
	}
	return chains
}

// narrowerTLSChains returns the chains of the VirtualServices that route some of a wildcard service's names.
func (b *outboundBuilder) narrowerTLSChains(port uint32) (chains []model.Chain) {
	for _, vs := range b.index.tlsRoutesByWildcard.Get(b.v.Reader, b.service.Host) {
		if b.importsRoutes(b.v, vs, port) {
			chains = append(chains, (&router{Mesh: b.Mesh, v: b.v, vs: vs, gateway: meshGateway, port: port}).tlsChains()...)
		}
	}
	return chains
}

func (b *outboundBuilder) dnsEntry() model.DNSEntry {
	prefixes := b.service.Addresses.Items()
	if ports := b.service.Ports.Items(); len(prefixes) == 0 && len(ports) > 0 {
		// Without an address of its own, a service answers with those of its ready endpoints.
		query := model.EndpointQuery{Host: b.service.Host, Namespace: b.service.Origin.Namespace, Port: ports[0].Number, OmitUnhealthy: true}
		prefixes = model.Prefixes(convertAll(b.Endpoints(b.v.Reader, query).Items(), func(e model.Endpoint) string { return e.Address })).Items()
	}
	entry := model.DNSEntry{Host: b.service.Host, IPs: model.MapList(slices.DeleteFunc(slices.Clone(prefixes), isRange), netip.Prefix.Addr)}
	if b.service.Kubernetes {
		entry.Name, entry.Namespace = b.service.Origin.Name, b.service.Origin.Namespace
	}
	return entry
}

// serviceRoutes are the HTTP routes of one port of a service, and the clusters that they name.
type serviceRoutes struct {
	routes  []model.Route
	used    []model.Cluster
	missing []string
}

func (m *Mesh) sidecarRoutes(v *Viewer, d *destination, port uint32) serviceRoutes {
	if vs := m.routesOf(v, d.service.Host.Wildcards(), port, httpMatches); vs != nil {
		r := router{Mesh: m, v: v, vs: vs, gateway: meshGateway, port: port}
		if routes := r.httpRoutes(); len(routes) > 0 {
			return serviceRoutes{routes, r.used, r.missing}
		}
	}
	cluster, _ := d.cluster(port, "")
	return serviceRoutes{routes: []model.Route{defaultForward(cluster, m.meshSettings(v.Reader).retry)}, used: []model.Cluster{cluster}}
}

func httpChain(table string) model.Chain {
	return model.Chain{Match: model.ChainMatch{Opening: model.PlainHTTPOpening}, HTTP: model.Some(model.HTTPHandler{Table: table})}
}

func portTable(port uint32) string { return strconv.FormatUint(uint64(port), 10) }

func hostPort(host model.Host, port uint32) string { return string(host) + ":" + portTable(port) }
