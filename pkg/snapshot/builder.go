package snapshot

import (
	"fairlead/pkg/envoy"
	"fairlead/pkg/incremental"
	"fairlead/pkg/ingress"
	"fairlead/pkg/mesh"
	"fairlead/pkg/model"
	"fairlead/pkg/xds"
)

// builder holds the memos that lead from a proxy to its snapshot. Each is keyed by the least that it
// depends on, so proxies share all that they can.
type builder struct {
	mesh    *mesh.Mesh
	ingress *ingress.Converter
	encoder

	profiles  *incremental.Memo[model.Proxy, mesh.Profile]
	snapshots *incremental.Memo[mesh.Profile, built]
	joined    *incremental.Memo[[2]xds.Snapshot, *xds.Snapshot]

	inbounds  *incremental.Memo[in[mesh.Inbound], xds.Snapshot]
	listeners *incremental.Memo[listenersKey, listenersPart]
	outbounds *mesh.Scoped[mesh.SidecarClass, xds.Snapshot]
	groups    *mesh.Scoped[mesh.Group, part]
	zones     *mesh.Scoped[mesh.Zone, part]

	gatewayMemos
	proxyless *mesh.Scoped[proxylessKey, xds.Snapshot]
}

// built is a proxy's snapshot.
type built struct {
	snapshot *xds.Snapshot
	// loading says that it lacks a Secret that is still being read.
	loading bool
}

func newBuilder(graph *incremental.Graph, m *mesh.Mesh, ingresses *ingress.Converter) *builder {
	b := &builder{mesh: m, ingress: ingresses, encoder: newEncoder(graph, m)}
	b.profiles = incremental.NewMemo(graph, m.ProfileOf)
	b.snapshots = incremental.NewMemo(graph, b.buildProfile)
	b.joined = incremental.NewMemo(graph, func(r incremental.Reader, pair [2]xds.Snapshot) *xds.Snapshot { return new(b.union(r, pair[:])) })
	b.inbounds = incremental.NewMemo(graph, b.buildInbound)
	b.listeners = incremental.NewMemo(graph, b.buildListeners)
	b.outbounds = mesh.NewScoped(graph, b.buildOutbound)
	b.groups = mesh.NewScoped(graph, b.buildGroup)
	b.zones = mesh.NewScoped(graph, b.buildZone)
	b.gatewayMemos = b.newGatewayMemos(graph)
	b.proxyless = mesh.NewScoped(graph, b.buildProxyless)
	return b
}

func (b *builder) build(r incremental.Reader, proxy model.Proxy, d demand, own model.List[model.Secret]) built {
	profile := b.profiles.Get(r, proxy)
	if proxy.Role == model.GRPC {
		return built{snapshot: b.join(r, b.buildGRPC(r, profile, d), xds.Snapshot{})}
	}
	result := b.snapshots.Get(r, profile)
	if !own.Empty() {
		secrets := b.gather(r, envoy.Dialect{})
		secrets.addSecrets(own.Items())
		result.snapshot = b.join(r, *result.snapshot, secrets.sets())
	}
	return result
}

func (b *builder) buildProfile(r incremental.Reader, profile mesh.Profile) built {
	v := mesh.NewViewer(r, profile.Scope)
	if profile.Scope.Role == model.Gateway {
		gateway := b.gateways.Get(v, profile.Gateway)
		return built{b.join(r, gateway.sets, xds.Snapshot{}), gateway.loading}
	}
	inbound := b.inbounds.Get(r, in[mesh.Inbound]{dialectOf(v), profile.Inbound})
	return built{snapshot: b.join(r, b.outbounds.Get(v, profile.Sidecar), inbound)}
}

// join returns one pointer for all the proxies that get the same.
func (b *builder) join(r incremental.Reader, first, second xds.Snapshot) *xds.Snapshot {
	return b.joined.Get(r, [2]xds.Snapshot{first, second})
}

func dialectOf(v *mesh.Viewer) envoy.Dialect { return envoy.DialectOf(v.Role(), v.Traits()) }
