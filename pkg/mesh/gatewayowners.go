package mesh

import (
	"slices"

	networking "istio.io/api/networking/v1alpha3"

	"fairlead/pkg/model"
)

// nameOwners has, for each host on a TLS port, the first server that claims it.
type nameOwners map[model.Host]server

func ownersOf(servers []server) nameOwners {
	owners := nameOwners{}
	for _, s := range slices.Backward(servers) {
		for _, host := range s.hostsFor("*") {
			owners[host] = s
		}
	}
	return owners
}

// guardedFrom returns the hosts that the route table of some servers would serve, although another server owns them
// and demands a client certificate. The server name picks the TLS and the Host header the routes, so a client could
// otherwise come in under any name of a wildcard, and ask for such a host without one.
func (o nameOwners) guardedFrom(servers []server, served []model.Host) (guarded []model.Host) {
	candidates := slices.Clone(served)
	if wildcards := slices.DeleteFunc(slices.Clone(served), func(h model.Host) bool { return !h.IsWildcard() }); len(wildcards) > 0 {
		for host := range o {
			if slices.ContainsFunc(wildcards, func(wildcard model.Host) bool { return wildcard.Covers(host) }) {
				candidates = append(candidates, host)
			}
		}
	}
	for _, host := range candidates {
		if owner := o.of(host); owner.demandsCertificate() && !slices.Contains(servers, owner) {
			guarded = append(guarded, host)
		}
	}
	return guarded
}

// of returns the server that takes a host's connections, or the zero value.
func (o nameOwners) of(host model.Host) server {
	for _, pattern := range host.Wildcards() {
		if owner, claimed := o[pattern]; claimed {
			return owner
		}
	}
	return server{}
}

func (s server) demandsCertificate() bool {
	mode := s.GetTls().GetMode()
	return mode == networking.ServerTLSSettings_MUTUAL || mode == networking.ServerTLSSettings_ISTIO_MUTUAL
}
