package snapshot

import (
	"maps"
	"slices"

	"fairlead/pkg/incremental"
	"fairlead/pkg/ingress"
	"fairlead/pkg/mesh"
	"fairlead/pkg/model"
	"fairlead/pkg/xds"
)

// gatewayMemos lead from what each input API asks of a gateway to its sets. The inputs are merged and encoded
// a shard of hosts at a time, so a change to one host reruns that host, its shard, and a join of the shards.
type gatewayMemos struct {
	gateways *mesh.Scoped[mesh.GatewayWorkload, gatewayPart]
	// splits keeps its array behind a pointer, so that only a new one is compared or copied.
	splits           *incremental.Memo[model.Frontage, *[model.EdgeShards]model.Frontage]
	ingressHosts     *mesh.Scoped[ingressHostKey, model.Frontage]
	gatewayShards    *mesh.Scoped[gatewayShardKey, gatewayShard]
	gatewayListeners *mesh.Scoped[gatewayListenersKey, gatewayListeners]
	distinct         *incremental.Memo[model.List[model.List[*xds.Resource]], *xds.Set]
}

type gatewayPart struct {
	sets    xds.Snapshot
	loading bool
}

type ingressHostKey struct {
	gateway ingress.Gateway
	host    model.Host
}

type gatewayShardKey struct {
	// istio is the shard's part of what Gateways ask for.
	istio   model.Frontage
	ingress ingress.Gateway
	shard   int
}

// gatewayShard holds its hosts in one of two forms, and lists of the resources that other shards may have too.
type gatewayShard struct {
	chains    model.List[model.EdgeChain]
	separate  *xds.Set
	chunks    model.List[tableChunk]
	resources [len(xds.Snapshot{})]model.List[*xds.Resource]
	loading   bool
}

type gatewayListenersKey struct {
	workload mesh.GatewayWorkload
	chains   model.List[model.List[model.EdgeChain]]
}

type gatewayListeners struct {
	// sets has the listeners, and their route tables if those have no hosts in them.
	sets   xds.Snapshot
	tables model.List[string]
}

func (b *builder) newGatewayMemos(graph *incremental.Graph) gatewayMemos {
	return gatewayMemos{
		gateways: mesh.NewScoped(graph, b.buildGateway),
		splits:   pure(graph, func(f model.Frontage) *[model.EdgeShards]model.Frontage { return new(f.Split()) }),
		ingressHosts: mesh.NewScoped(graph, func(v *mesh.Viewer, key ingressHostKey) model.Frontage {
			return b.ingress.Host(v.Reader, key.gateway, mesh.Backends{Mesh: b.mesh, Viewer: v}, key.host)
		}),
		gatewayShards:    mesh.NewScoped(graph, b.buildGatewayShard),
		gatewayListeners: mesh.NewScoped(graph, b.buildGatewayListeners),
		distinct:         incremental.NewMemo(graph, b.joinDistinct),
	}
}

func (b *builder) buildGateway(v *mesh.Viewer, workload mesh.GatewayWorkload) (part gatewayPart) {
	istio, ingresses := b.mesh.Gateway(v, workload), b.ingressGateway(v, workload)
	hostless := model.Frontage{Clusters: istio.Clusters, Secrets: istio.Secrets, Loading: istio.Loading}
	shards := []gatewayShard{b.gatewayShards.Get(v, gatewayShardKey{istio: hostless})}
	for shard, own := range b.splits.Get(v.Reader, istio) {
		shards = append(shards, b.gatewayShards.Get(v, gatewayShardKey{own, ingresses, shard}))
	}
	part.loading = slices.ContainsFunc(shards, func(s gatewayShard) bool { return s.loading })

	chains := model.MapList(shards, func(s gatewayShard) model.List[model.EdgeChain] { return s.chains })
	listeners := b.gatewayListeners.Get(v, gatewayListenersKey{workload, chains})
	part.sets = listeners.sets
	for _, t := range []xds.Type{xds.Cluster, xds.Endpoint, xds.Secret} {
		part.sets[t] = b.distinct.Get(v.Reader, model.MapList(shards, func(s gatewayShard) model.List[*xds.Resource] { return s.resources[t] }))
	}
	if listeners.tables.Empty() {
		return part
	}
	if v.Traits().VirtualHosts {
		part.sets[xds.VirtualHost] = b.unions.Get(v.Reader, model.MapList(shards, func(s gatewayShard) *xds.Set { return s.separate }))
		return part
	}
	chunks := map[string][]*xds.Chunk{}
	for _, shard := range shards {
		for _, c := range shard.chunks.Items() {
			chunks[c.table] = append(chunks[c.table], c.chunk)
		}
	}
	g := b.gather(v.Reader, dialectOf(v))
	for _, table := range listeners.tables.Items() {
		g.addWholeTable(table, chunks[table]...)
	}
	part.sets[xds.Route] = g.sets()[xds.Route]
	return part
}

func (b *builder) ingressGateway(v *mesh.Viewer, workload mesh.GatewayWorkload) ingress.Gateway {
	listenPort := func(public uint32) uint32 {
		if port := workload.ListenPort(public); v.Traits().CanBind(port) {
			return port
		}
		return 0
	}
	namespace, account := workload.Identity()
	return b.ingress.Gateway(v.Reader, ingress.Proxy{
		Namespace: namespace, Account: account, Matches: v.Matches,
		Settings: ingress.Settings{HTTPPort: listenPort(80), HTTPSPort: listenPort(443), Retry: b.mesh.DefaultRetry(v.Reader)},
	})
}

func (b *builder) buildGatewayShard(v *mesh.Viewer, key gatewayShardKey) gatewayShard {
	parts, hosts := []model.Frontage{key.istio}, b.ingress.Hosts(v.Reader, key.ingress, key.shard)
	for _, host := range hosts {
		parts = append(parts, b.ingressHosts.Get(v, ingressHostKey{key.ingress, host}))
	}
	merged := model.MergeFrontages(parts, func(part int, reason string) {
		if part > 0 {
			b.ingress.Overruled(v.Reader, key.ingress, hosts[part-1], reason)
		}
	})

	shard := gatewayShard{chains: merged.Chains, loading: merged.Loading}
	g := b.gather(v.Reader, dialectOf(v))
	if v.Traits().VirtualHosts {
		g.addSeparateHosts(merged.Hosts.Items())
		shard.separate = g.sets()[xds.VirtualHost]
	} else {
		shard.chunks = model.MapList(merged.Hosts.Items(), func(h model.VirtualHost) tableChunk { return tableChunk{h.Table, g.chunkOf(h)} })
	}
	g.addClusters(merged.Clusters.Items())
	g.addSecrets(merged.Secrets.Items())
	for t, resources := range g.resources {
		shard.resources[t] = model.ListOf(resources...)
	}
	return shard
}

func (b *builder) buildGatewayListeners(v *mesh.Viewer, key gatewayListenersKey) gatewayListeners {
	byPort, tables := map[model.EdgePort][]model.Chain{}, map[string]bool{}
	for _, shard := range key.chains.Items() {
		for _, chain := range shard.Items() {
			if byPort[chain.Port] = append(byPort[chain.Port], chain.Chain); chain.HTTP.Set {
				tables[chain.HTTP.Value.Table] = true
			}
		}
	}
	g := b.gather(v.Reader, dialectOf(v))
	for _, port := range slices.SortedFunc(maps.Keys(byPort), model.EdgePort.Compare) {
		g.addListeners([]model.Listener{b.mesh.GatewayListener(v, key.workload, port, byPort[port])})
	}
	names := slices.Sorted(maps.Keys(tables))
	if v.Traits().VirtualHosts {
		for _, table := range names {
			g.addHostlessTable(table)
		}
	}
	return gatewayListeners{g.sets(), model.ListOf(names...)}
}

// joinDistinct makes a set of lists that may overlap.
func (b *builder) joinDistinct(r incremental.Reader, lists model.List[model.List[*xds.Resource]]) *xds.Set {
	var resources []*xds.Resource
	seen := map[string]bool{}
	for _, list := range lists.Items() {
		for _, resource := range list.Items() {
			if !seen[resource.Name()] {
				seen[resource.Name()], resources = true, append(resources, resource)
			}
		}
	}
	if len(resources) == 0 {
		return nil
	}
	return b.leaves.Get(r, model.ListOf(resources...))
}
