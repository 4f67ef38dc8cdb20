package mesh

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"fairlead/pkg/model"
)

// tcpChains converts the TCP rules, up to the first that takes every connection.
func (r *router) tcpChains() (chains []model.Chain) {
	for i, rule := range r.vs.Spec.GetTcp() {
		for _, match := range matchesOf(rule.GetMatch()) {
			if !r.applies(match) {
				continue
			}
			chain := r.tcpChain(fmt.Sprintf("spec.tcp[%d]", i), rule.GetRoute())
			for _, chain.Match.Destination = range subnetsOf(match.GetDestinationSubnets()) {
				chains = append(chains, chain)
			}
			if len(match.GetDestinationSubnets()) == 0 {
				return chains
			}
		}
	}
	return chains
}

// tlsChains converts the rules that route TLS by its server name, without terminating it.
func (r *router) tlsChains() (chains []model.Chain) {
	for i, rule := range r.vs.Spec.GetTls() {
		for _, match := range rule.GetMatch() {
			if !r.applies(match) {
				continue
			}
			chain := r.tcpChain(fmt.Sprintf("spec.tls[%d]", i), rule.GetRoute())
			for _, chain.Match.Destination = range subnetsOf(match.GetDestinationSubnets()) {
				for _, name := range match.GetSniHosts() {
					var matchable bool
					if chain.Match.ServerName, matchable = serverNameOf(model.HostOf(name)); matchable {
						chains = append(chains, chain)
					}
				}
			}
		}
	}
	return chains
}

// tcpChain forwards to a rule's destinations. A broken rule closes its connections.
func (r *router) tcpChain(path string, routes []*networking.RouteDestination) (chain model.Chain) {
	if r.vs.Faulty(path) {
		return chain
	}
	var backends []model.Backend
	eachBackend(r, routes, func(_ *networking.RouteDestination, cluster model.Cluster, weight uint32) {
		backends = append(backends, model.Backend{Cluster: cluster.Name, Weight: weight})
		one := forwardTo(cluster)
		chain.SourceAffinity, chain.OpaqueToMesh = chain.SourceAffinity || one.SourceAffinity, chain.OpaqueToMesh || one.OpaqueToMesh
		chain.IdleTimeout, chain.MaxAge = cmp.Or(chain.IdleTimeout, one.IdleTimeout), cmp.Or(chain.MaxAge, one.MaxAge)
	})
	chain.Backends = model.ListOf(backends...)
	return chain
}

// forwardTo returns the chain that sends all TCP to one cluster.
func forwardTo(cluster model.Cluster) model.Chain {
	return model.Chain{
		Backends:       model.ListOf(model.Backend{Cluster: cluster.Name, Weight: 1}),
		SourceAffinity: cluster.Balancer.Hash.SourceIP,
		IdleTimeout:    cluster.Pool.TCPIdleTimeout,
		MaxAge:         cluster.Pool.MaxConnectionAge,
		OpaqueToMesh:   cluster.AnnouncesHTTP(),
	}
}

// subnetsOf returns the destinations of a match. With none, that is the zero prefix, which matches any.
func subnetsOf(subnets []string) []netip.Prefix {
	if len(subnets) == 0 {
		return []netip.Prefix{{}}
	}
	return model.Prefixes(subnets).Items()
}

// serverNameOf returns the server name that matches a host, which is empty for any.
// Envoy cannot match a wildcard that stands for part of a label.
func serverNameOf(host model.Host) (name model.Host, matchable bool) {
	if host == "*" {
		return "", true
	}
	return host, !host.IsWildcard() || strings.HasPrefix(string(host), "*.")
}
