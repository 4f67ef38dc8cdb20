package mesh

import (
	"cmp"
	"maps"
	"slices"

	"fairlead/pkg/model"
	"fairlead/pkg/store"
)

// Gateway returns what Gateways ask of the viewer's gateways. It has only the clusters that its routes name,
// and those that the workload's policies need.
func (m *Mesh) Gateway(v *Viewer, workload GatewayWorkload) model.Frontage {
	// Policies are put on afterwards, so that an edit to one does not have the routes gathered again.
	own := workload.guard
	workload.guard = guard{}
	edge := m.gateways.Get(v, workload)
	if !own.clusters.Empty() {
		edge.Clusters = model.ListOf(slices.Concat(edge.Clusters.Items(), own.clusters.Items())...)
	}
	return edge
}

// GatewayListener returns the listener for the chains on a port, whichever API asked for them.
// The workload's policies guard them all.
func (m *Mesh) GatewayListener(v *Viewer, workload GatewayWorkload, port model.EdgePort, chains []model.Chain) model.Listener {
	addresses := wildcardsOf(v.scope.Traits)
	if port.Address.IsValid() {
		addresses = model.ListOf(port.Address)
	}
	options := m.meshSettings(v.Reader).listeners
	options.TrustedHops = v.scope.Traits.TrustedHops
	if slices.ContainsFunc(chains, func(c model.Chain) bool { return !c.Backends.Empty() }) {
		m.note(v.Reader, workload.guard.ifTCP.Items())
	}
	return model.Listener{
		Name: listenerName(addresses.Items()[0], port.Number), Addresses: addresses, Port: port.Number,
		Direction: model.Edge, Chains: model.ListOf(chains...), Options: options, Access: workload.guard.access,
	}
}

type gatewayBuilder struct {
	*Mesh
	v        *Viewer
	workload GatewayWorkload
	chains   []model.EdgeChain
	hosts    []model.VirtualHost
	clusters map[string]model.Cluster
	secrets  map[string]model.Secret
	loading  bool
}

func (m *Mesh) buildGateway(v *Viewer, workload GatewayWorkload) model.Frontage {
	b := gatewayBuilder{Mesh: m, v: v, workload: workload, clusters: map[string]model.Cluster{}, secrets: map[string]model.Secret{}}
	for _, port := range m.gatewayPorts(v, workload) {
		b.addPort(port)
	}
	return model.Frontage{
		Chains: model.ListOf(b.chains...), Hosts: model.ListOf(b.hosts...),
		Clusters: byName(b.clusters), Secrets: byName(b.secrets), Loading: b.loading,
	}
}

func byName[T comparable](values map[string]T) model.List[T] {
	return model.MapList(slices.Sorted(maps.Keys(values)), func(name string) T { return values[name] })
}

func (b *gatewayBuilder) addPort(port *gatewayPort) {
	var chains []model.Chain
	switch first := port.servers[0]; first.traffic {
	case plainHTTP:
		chains = []model.Chain{{HTTP: b.addTable(port.tableName(first), port.servers, nil)}}
	case plainTCP:
		chains = b.streamChains(first)
	default:
		chains = b.tlsChains(port)
	}
	for _, chain := range chains {
		b.chains = append(b.chains, model.EdgeChain{Port: port.EdgePort, Chain: chain})
	}
}

// tlsChains gives each server name on a port to one chain. HTTPS servers with equal TLS share a route table,
// which also serves a browser that reuses one connection for two of their hosts.
func (b *gatewayBuilder) tlsChains(port *gatewayPort) (chains []model.Chain) {
	settings := convertAll(port.servers, b.serverTLS)
	sharing := map[model.ServerTLS][]server{}
	for i, s := range port.servers {
		if s.traffic == terminatedHTTP && settings[i].Set {
			sharing[settings[i].Value] = append(sharing[settings[i].Value], s)
		}
	}

	owners := ownersOf(port.servers)
	handlers := map[model.ServerTLS]model.Optional[model.HTTPHandler]{}
	type claim struct {
		chain model.Chain
		by    model.Ref
	}
	claims := map[model.ChainMatch]claim{}
	add := func(s server, chain model.Chain) {
		if first, taken := claims[chain.Match]; !taken {
			claims[chain.Match], chains = claim{chain, s.gateway.Ref}, append(chains, chain)
		} else if first.chain != chain {
			b.warn(b.v.Reader, s.gateway.Ref, s.path+".hosts", "%s on port %d is already served otherwise by %s",
				cmp.Or(chain.Match.ServerName, "*"), port.Number, first.by)
		}
	}
	for i, s := range port.servers {
		if s.traffic == passedTLS {
			for _, chain := range b.streamChains(s) {
				add(s, chain)
			}
			continue
		}
		// Without usable TLS, the chain stays empty and closes connections. Left out, it would pass them to a wider one.
		var chain model.Chain
		switch tls := settings[i].Value; {
		case !settings[i].Set:
		case s.traffic == terminatedHTTP:
			if !handlers[tls].Set {
				handlers[tls] = b.addTable(port.tableName(s), sharing[tls], owners)
			}
			chain = model.Chain{TLS: tls, HTTP: handlers[tls]}
		default:
			if forwarding := b.streamChains(s); len(forwarding) > 0 {
				chain = forwarding[len(forwarding)-1]
				chain.Match, chain.TLS = model.ChainMatch{}, tls
			}
		}
		for _, host := range s.hostsFor("*") {
			var matchable bool
			if chain.Match.ServerName, matchable = serverNameOf(host); matchable {
				add(s, chain)
			}
		}
	}
	return chains
}

// binding is one VirtualService on one port of one Gateway.
type binding struct {
	routes  model.Ref
	gateway string
	port    uint32
	traffic traffic
}

type boundRoutes struct {
	hosts    model.List[model.Host]
	routes   model.List[model.Route]
	chains   model.List[model.Chain]
	clusters model.List[model.Cluster]
}

func (m *Mesh) bindRoutes(v *Viewer, b binding) boundRoutes {
	vs := m.store.VirtualServices.Get(v.Reader, b.routes)
	if vs == nil || m.routeExposure(v, vs) == hidden {
		return boundRoutes{}
	}
	r := router{Mesh: m, v: v, vs: vs, gateway: b.gateway, port: b.port}
	bound := boundRoutes{hosts: model.ListOf(m.hostsOf(vs)...)}
	switch b.traffic {
	case plainHTTP, terminatedHTTP:
		bound.routes = model.ListOf(r.httpRoutes()...)
	case plainTCP, terminatedTCP:
		bound.chains = model.ListOf(r.tcpChains()...)
	case passedTLS:
		bound.chains = model.ListOf(r.tlsChains()...)
	}
	bound.clusters = model.ListOf(r.used...)
	return bound
}

// eachBinding visits the VirtualServices of a server, oldest first, with the hosts that they have in common.
func (b *gatewayBuilder) eachBinding(s server, visit func(vs *store.VirtualService, hosts []model.Host, bound boundRoutes)) {
	for _, vs := range b.index.routesByGateway.Get(b.v.Reader, s.gatewayName()) {
		bound := b.gatewayRoutes.Get(b.v, binding{vs.Ref, s.gatewayName(), s.GetPort().GetNumber(), s.traffic})
		var common []model.Host
		for _, served := range s.hostsFor(vs.Namespace) {
			for _, routed := range bound.hosts.Items() {
				if host, overlap := served.Intersect(routed); overlap && !slices.Contains(common, host) {
					common = append(common, host)
				}
			}
		}
		if len(common) > 0 {
			for _, cluster := range bound.clusters.Items() {
				b.clusters[cluster.Name] = cluster
			}
			visit(vs, common, bound)
		}
	}
}

// streamChains returns the chains of a server's TCP or TLS rules. Of two with one match, the older stays.
func (b *gatewayBuilder) streamChains(s server) (chains []model.Chain) {
	owners := map[model.ChainMatch]model.Ref{}
	b.eachBinding(s, func(vs *store.VirtualService, hosts []model.Host, bound boundRoutes) {
		routed := bound.chains.Items()
		if s.traffic == passedTLS {
			routed = confine(routed, hosts)
		}
		for _, chain := range routed {
			if owner, taken := owners[chain.Match]; !taken {
				owners[chain.Match], chains = vs.Ref, append(chains, chain)
			} else if owner != vs.Ref {
				b.warn(b.v.Reader, vs.Ref, "", "%s already routes %s on port %d of %s",
					owner, cmp.Or(chain.Match.ServerName, "*"), s.GetPort().GetNumber(), s.gateway.Ref)
			}
		}
	})
	return chains
}

// confine narrows chains to the server names that a Gateway gives them.
func confine(chains []model.Chain, hosts []model.Host) (confined []model.Chain) {
	for _, chain := range chains {
		wanted := cmp.Or(chain.Match.ServerName, "*")
		for _, host := range hosts {
			common, overlap := wanted.Intersect(host)
			if name, matchable := serverNameOf(common); overlap && matchable {
				chain.Match.ServerName = name
				confined = append(confined, chain)
			}
		}
	}
	return confined
}

// addTable merges the HTTP routes of servers into one route table. VirtualServices that share a host
// follow each other by age, with the rules that take every request moved last.
func (b *gatewayBuilder) addTable(table string, servers []server, owners nameOwners) model.Optional[model.HTTPHandler] {
	type merged struct {
		parts      []model.List[model.Route]
		requireTLS bool
	}
	byHost := map[model.Host]merged{}
	for _, s := range servers {
		redirects := s.traffic == plainHTTP && s.GetTls().GetHttpsRedirect()
		b.eachBinding(s, func(_ *store.VirtualService, hosts []model.Host, bound boundRoutes) {
			for _, host := range hosts {
				if known := byHost[host]; !bound.routes.Empty() && !slices.Contains(known.parts, bound.routes) {
					byHost[host] = merged{append(known.parts, bound.routes), known.requireTLS || redirects}
				}
			}
		})
		if redirects || s.traffic == terminatedHTTP {
			for _, host := range s.hostsFor("*") {
				byHost[host] = merged{byHost[host].parts, redirects}
			}
		}
	}
	for _, host := range owners.guardedFrom(servers, slices.Collect(maps.Keys(byHost))) {
		byHost[host] = merged{parts: []model.List[model.Route]{model.ListOf(model.Misdirected())}}
	}
	if _, served := byHost["*"]; !served {
		// Envoy waits for a table's first host, so there always is one. Over TLS it gets the requests that a browser
		// sends on the connection of another host with the same certificate, and 421 makes it open a new one.
		if byHost["*"] = (merged{}); servers[0].traffic == terminatedHTTP {
			byHost["*"] = merged{parts: []model.List[model.Route]{model.ListOf(model.Misdirected())}}
		}
	}
	for _, host := range slices.Sorted(maps.Keys(byHost)) {
		b.hosts = append(b.hosts, model.VirtualHost{
			Table: table, Name: hostPort(host, servers[0].GetPort().GetNumber()), Domains: model.ListOf(domainOf(host)),
			Routes: model.MergeRoutes(byHost[host].parts...), RequireTLS: byHost[host].requireTLS,
		})
	}
	return model.Some(model.HTTPHandler{Table: table})
}
