package mesh

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/registry"
	"fairlead/pkg/validation"
)

// GRPCServerPrefix starts the name of the listener of a gRPC server. Its address follows.
const GRPCServerPrefix = "xds.istio.io/grpc/lds/inbound/"

// Target is a host and port that a gRPC client dials.
type Target struct {
	Host model.Host
	Port uint32
}

// GRPCRoutes is what a gRPC client needs for one target.
type GRPCRoutes struct {
	// Host is the whole route table. It is zero if the target is unknown.
	Host     model.VirtualHost
	Clusters model.List[model.Cluster]
}

// DialledTargets returns what "host:port" may mean to a client, in the order in which to try.
func (m *Mesh) DialledTargets(scope Scope, name string) []Target {
	text, portText, _ := net.SplitHostPort(name)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || text == "" {
		return nil
	}
	host, suffix := model.HostOf(text), model.Host("."+m.options.Domain)
	hosts := []model.Host{host, host + ".svc" + suffix, host + suffix}
	if !strings.Contains(text, ".") {
		hosts = []model.Host{host, m.options.Domain.ServiceHost(scope.namespace, text)}
	}
	return convertAll(hosts, func(host model.Host) Target { return Target{host, uint32(port)} })
}

// NamedTarget reads the name of an outbound cluster, or of the route table that is named like one.
func NamedTarget(name string) (target Target, subset string, ok bool) {
	parts := strings.Split(name, "|")
	if len(parts) != 4 {
		return Target{}, "", false
	}
	port, err := strconv.ParseUint(parts[1], 10, 16)
	target = Target{model.HostOf(parts[3]), uint32(port)}
	return target, parts[2], err == nil && model.OutboundClusterName(target.Host, target.Port, parts[2]) == name
}

// GRPCRoutes returns the routes of a target, and their clusters.
func (m *Mesh) GRPCRoutes(v *Viewer, target Target) GRPCRoutes {
	d := m.destinations.Get(v, target.Host)
	if d.service.Resolution == model.Alias {
		d = m.destinations.Get(v, d.service.AliasOf)
	}
	if _, exists := d.cluster(target.Port, ""); !exists {
		return GRPCRoutes{}
	}
	found := m.sidecarRoutes(v, &d, target.Port)
	m.warnOfGRPCLimits(v, d.service.Host, target.Port, found.used)
	// gRPC applies no routes until it has all their clusters, so one that is missing is sent without endpoints.
	clusters := slices.Concat(found.used, convertAll(found.missing, func(name string) model.Cluster { return model.Cluster{Name: name} }))
	return GRPCRoutes{
		Host: model.VirtualHost{
			Table: model.OutboundClusterName(target.Host, target.Port, ""), Name: hostPort(target.Host, target.Port),
			Domains: model.ListOf("*"), Routes: model.ListOf(found.routes...),
		},
		Clusters: model.ListOf(clusters...),
	}
}

// warnOfGRPCLimits reports what a gRPC client cannot honour of the routes to a host, and of their clusters.
func (m *Mesh) warnOfGRPCLimits(v *Viewer, host model.Host, port uint32, clusters []model.Cluster) {
	if vs := m.routesOf(v, host.Wildcards(), port, httpMatches); vs != nil {
		m.note(v.Reader, validation.BeyondGRPC(vs.Ref, vs.Spec))
	}
	for _, cluster := range clusters {
		target, _, _ := NamedTarget(cluster.Name)
		d := m.destinations.Get(v, target.Host)
		for _, rule := range m.rulesOf(v, &d.service) {
			m.note(v.Reader, validation.BeyondGRPC(rule.Ref, rule.Spec))
			if cluster.Balancer.Algorithm == model.Random {
				m.warn(v.Reader, rule.Ref, "spec", "proxyless gRPC clients use ROUND_ROBIN in place of RANDOM")
			}
		}
	}
}

// GRPCCluster returns one cluster of a target.
func (m *Mesh) GRPCCluster(v *Viewer, target Target, subset string) (model.Cluster, bool) {
	d := m.destinations.Get(v, target.Host)
	return d.cluster(target.Port, subset)
}

// GRPCServer returns the listener of a gRPC server, if the name is one.
func (m *Mesh) GRPCServer(r incremental.Reader, profile Profile, name string) (model.Listener, bool) {
	text, isServer := strings.CutPrefix(name, GRPCServerPrefix)
	address, err := netip.ParseAddrPort(text)
	if !isServer || err != nil {
		return model.Listener{}, false
	}
	scope := profile.Scope
	chain := model.Chain{Name: "inbound", HTTP: model.Some(model.HTTPHandler{})}
	modes := m.peerModes.Get(r, workloadLabels{scope.namespace, scope.labels})
	mode := modes.of(uint32(address.Port()))
	if mode == permissive {
		// gRPC cannot take both on one port. The label that tells clients to use TLS decides.
		effective := "plaintext"
		if mode = disabled; scope.labels.Get(registry.TLSModeLabel) == "istio" {
			mode, effective = strict, "mutual TLS"
		}
		if modes.from != (model.Ref{}) {
			m.warn(r, modes.from, "spec.mtls", "proxyless gRPC servers cannot be PERMISSIVE, so some take only %s", effective)
		}
	}
	if mode == strict {
		if chain.TLS = m.meshServerTLS(r); scope.Traits.Credentials == model.NoCredentials {
			m.warn(r, modes.from, "spec.mtls", "some gRPC servers have no certificate for mutual TLS, so they do not serve")
			return model.Listener{}, false
		}
	}
	return model.Listener{
		Name: name, Addresses: model.ListOf(address.Addr()), Port: uint32(address.Port()),
		Direction: model.Inbound, Chains: model.ListOf(chain), Access: profile.access,
	}, true
}
