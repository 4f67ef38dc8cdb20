package ingress

import (
	"fmt"
	"maps"
	"slices"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
)

// site is the Ingresses that have rules for one host, oldest first.
type site struct {
	host            model.Host
	mains, canaries []member
	// clients is the oldest that asks for client certificates, and passthrough the oldest of all if it asks for that.
	// Neither can be had without a server name.
	clients, passthrough member
	// hasTLS says that HTTPS is meant to work, even if its Secret is missing.
	hasTLS bool
}

func newSite(host model.Host, members []member) *site {
	s := &site{host: host}
	for _, m := range members {
		switch {
		case !m.hosts.Has(host):
		case m.canary.Set:
			s.canaries = append(s.canaries, m)
		default:
			if s.mains = append(s.mains, m); host == anyHost {
				continue
			}
			if m.passthrough && len(s.mains) == 1 {
				s.passthrough = m
			}
			if m.clients != (clientAuth{}) && s.clients.spec == nil {
				s.clients = m
			}
		}
	}
	return s
}

// builder converts one host for one gateway.
type builder struct {
	*Converter
	r        incremental.Reader
	gateway  Gateway
	backends Backends

	chains   []model.EdgeChain
	hosts    []model.VirtualHost
	clusters map[string]model.Cluster
	secrets  map[string]model.Secret
	loading  bool
}

// Host converts one of [Converter.Hosts]. It reads the Ingresses that name the host, and few others.
func (c *Converter) Host(r incremental.Reader, g Gateway, backends Backends, host model.Host) model.Frontage {
	b := &builder{Converter: c, r: r, gateway: g, backends: backends, clusters: map[string]model.Cluster{}, secrets: map[string]model.Secret{}}
	b.convert(host)
	return model.Frontage{
		Chains: model.ListOf(b.chains...), Hosts: model.ListOf(b.hosts...),
		Clusters: byName(b.clusters), Secrets: byName(b.secrets), Loading: b.loading,
	}
}

func byName[T comparable](values map[string]T) model.List[T] {
	return model.MapList(slices.Sorted(maps.Keys(values)), func(name string) T { return values[name] })
}

func (b *builder) naming(host model.Host) []member {
	return b.members(b.r, b.gateway.classes, b.byHost.Get(b.r, host))
}

func (b *builder) convert(host model.Host) {
	members := b.naming(host)
	s := newSite(host, members)
	t, inherited := b.terminationOf(host)
	routes := func(secure bool) []model.Route { return b.hostRoutes(s, host, secure) }

	own := host == anyHost || len(s.mains) > 0
	if !own {
		b.pairCanaries(s, nil)
		if own = slices.ContainsFunc(members, func(m member) bool { return m.redirectTwin && m.hosts.Has(twinOf(host)) }); own {
			routes = func(bool) []model.Route { return []model.Route{redirectTo(twinOf(host))} }
		} else {
			// The host is only listed under tls, so its requests go where those of any name like it do.
			for _, wider := range covering(host)[1:] {
				if s = newSite(wider, b.naming(wider)); len(s.mains) > 0 {
					break
				}
			}
		}
	}
	s.hasTLS = t.owner.spec != nil

	if port := (model.EdgePort{Number: b.gateway.HTTPPort}); own && b.listens(port, members, 80) {
		b.addHost(port.PlainTable(), host, port, routes(false))
		if host == anyHost {
			b.addChain(port, host, model.Chain{HTTP: model.Some(model.HTTPHandler{Table: port.PlainTable()})})
		}
	}

	// Hosts share a route table, so that a browser may reuse one connection for all that a certificate covers.
	// A host that such a connection must not reach answers 421, which makes the browser open another.
	port := model.EdgePort{Number: b.gateway.HTTPSPort}
	table := fmt.Sprintf("https.%d.ingress", port.Number)
	if !s.hasTLS && s.passthrough.spec == nil {
		if host == anyHost && port.Number != 0 {
			b.addHost(table, host, port, misdirected())
		}
		if m := s.clients; m.spec != nil {
			b.warn(b.r, m.Ref, annotationField(nginxPrefix+"auth-tls-secret"), "%s cannot be reached, as no Ingress lists it under tls", s.host)
		}
		return
	}
	if !b.listens(port, members, 443) {
		return
	}
	if s.passthrough.spec != nil {
		b.addHost(table, host, port, misdirected())
		b.addChain(port, host, b.passthroughChain(s))
		return
	}
	// Without usable TLS, the chain stays empty and closes connections. Left out, it would pass them to a wider one.
	tls, usable := b.serverTLS(host, t, s.clients)
	if !usable {
		b.addHost(table, host, port, misdirected())
		b.addChain(port, host, model.Chain{})
		return
	}
	if s.clients.spec != nil {
		b.addHost(table, host, port, misdirected())
		table, inherited = table+"."+string(host), false
		b.addHost(table, anyHost, port, misdirected())
	}
	secure := routes(true)
	if len(secure) == 0 && host.IsWildcard() {
		secure = misdirected() // The name may well be an Istio Gateway's.
	}
	b.addHost(table, host, port, secure)
	if !inherited {
		b.addChain(port, host, model.Chain{TLS: tls, HTTP: model.Some(model.HTTPHandler{Table: table})})
	}
}

func (b *builder) listens(port model.EdgePort, members []member, public int) bool {
	if port.Number == 0 {
		for _, m := range members {
			b.warn(b.r, m.Ref, "spec", "some gateways are unprivileged, and have no Service that maps port %d to one that they can open", public)
		}
	}
	return port.Number != 0
}

func (b *builder) addHost(table string, host model.Host, port model.EdgePort, routes []model.Route) {
	b.hosts = append(b.hosts, model.VirtualHost{
		Table: table, Name: fmt.Sprintf("%s:%d", host, port.Number), Domains: model.ListOf(string(host)), Routes: model.ListOf(routes...),
	})
}

func (b *builder) addChain(port model.EdgePort, host model.Host, chain model.Chain) {
	if host != anyHost {
		chain.Match.ServerName = host
	}
	b.chains = append(b.chains, model.EdgeChain{Port: port, Chain: chain})
}

func misdirected() []model.Route { return []model.Route{model.Misdirected()} }

// passthroughChain sends a host's connections to the backend of its shortest path.
func (b *builder) passthroughChain(s *site) model.Chain {
	m := s.passthrough
	for _, other := range s.mains[1:] {
		b.warn(b.r, other.Ref, "spec.rules", "%s passes the TLS of %s through, so these paths are not served over it", m.Ref, s.host)
	}
	rules := m.rules.Where(func(r rule) bool { return r.host == s.host }).Items()
	if m.fallback.Set {
		rules = append(slices.Clip(rules), m.fallback.Value)
	}
	if m.closed || len(rules) == 0 {
		return model.Chain{}
	}
	r := slices.MinFunc(rules, func(a, b rule) int { return len(a.path) - len(b.path) })
	cluster, err := b.resolve(m.Namespace, r.backend)
	if err != nil {
		b.warn(b.r, m.Ref, r.field, "%s refuses TLS: %v", s.host, err)
		return model.Chain{}
	}
	return model.Chain{Backends: model.ListOf(model.Backend{Cluster: b.use(cluster).Name, Weight: 1}), OpaqueToMesh: cluster.AnnouncesHTTP()}
}

// findDefault picks the Ingress whose default backend takes what no rule of the classes does.
// One without rules comes before those that have some, and then the oldest.
func (c *Converter) findDefault(r incremental.Reader, classes model.List[class]) (winner member) {
	var withRules member
	for _, m := range c.members(r, classes, c.byHost.Get(r, anyHost)) {
		ruleless := m.hosts.Where(func(host model.Host) bool { return host != anyHost }).Empty()
		// With nginx's defaults, or with settings that belong to its hosts, an Ingress's default is only for them.
		general := !m.class.nginxDefaults && m.clients == clientAuth{} && !m.passthrough
		switch {
		case !m.fallback.Set:
		case ruleless && winner.spec == nil:
			winner = m
		case ruleless:
			c.warn(r, m.Ref, m.fallback.Value.field, "has no effect, as %s is older and has one too", winner.Ref)
		case general && withRules.spec == nil:
			withRules = m
		}
	}
	if winner.spec == nil {
		return withRules
	}
	return winner
}
