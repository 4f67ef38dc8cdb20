package snapshot

import (
	"maps"
	"slices"

	"fairlead/pkg/incremental"
	"fairlead/pkg/mesh"
	"fairlead/pkg/model"
	"fairlead/pkg/xds"
)

// demand holds the names that a gRPC process subscribes to, by type.
type demand [xds.Route + 1]model.List[string]

// proxylessKey is a demand, with each listener's name read as the client's namespace has it.
type proxylessKey struct {
	demand  demand
	dialled model.List[model.List[mesh.Target]]
}

func (b *builder) buildGRPC(r incremental.Reader, profile mesh.Profile, d demand) xds.Snapshot {
	v := mesh.NewViewer(r, profile.Scope)
	servers := b.gather(r, dialectOf(v))
	dialled := model.MapList(d[xds.Listener].Items(), func(name string) model.List[mesh.Target] {
		if listener, isServer := b.mesh.GRPCServer(r, profile, name); isServer {
			servers.addListeners([]model.Listener{listener})
		}
		return model.ListOf(b.mesh.DialledTargets(profile.Scope, name)...)
	})
	return b.union(r, []xds.Snapshot{b.proxyless.Get(v, proxylessKey{d, dialled}), servers.sets()})
}

// buildProxyless builds what was asked for, and all that it refers to.
func (b *builder) buildProxyless(v *mesh.Viewer, key proxylessKey) xds.Snapshot {
	g := b.gather(v.Reader, dialectOf(v))
	tables, clusters := map[string]model.VirtualHost{}, map[string]model.Cluster{}
	addTarget := func(target mesh.Target) (table string) {
		routes := b.mesh.GRPCRoutes(v, target)
		if table = routes.Host.Table; table != "" {
			tables[table] = routes.Host
		}
		for _, cluster := range routes.Clusters.Items() {
			clusters[cluster.Name] = cluster
		}
		return table
	}

	for i, name := range key.demand[xds.Listener].Items() {
		for _, target := range key.dialled.Items()[i].Items() {
			if table := addTarget(target); table != "" {
				g.add(xds.Listener, b.apiListeners.Get(v.Reader, [2]string{name, table}))
				break
			}
		}
	}
	for _, name := range key.demand[xds.Route].Items() {
		if target, _, ok := mesh.NamedTarget(name); ok {
			addTarget(target)
		}
	}
	for _, name := range slices.Concat(key.demand[xds.Cluster].Items(), key.demand[xds.Endpoint].Items()) {
		if target, subset, ok := mesh.NamedTarget(name); ok {
			if cluster, exists := b.mesh.GRPCCluster(v, target, subset); exists {
				clusters[name] = cluster
			}
		}
	}

	for _, table := range slices.Sorted(maps.Keys(tables)) {
		g.addWholeTable(table, g.chunkOf(tables[table]))
	}
	for _, name := range slices.Sorted(maps.Keys(clusters)) {
		g.addClusters([]model.Cluster{clusters[name]})
	}
	return g.sets()
}
