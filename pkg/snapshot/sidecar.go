package snapshot

import (
	"maps"
	"slices"

	"fairlead/pkg/envoy"
	"fairlead/pkg/incremental"
	"fairlead/pkg/mesh"
	"fairlead/pkg/model"
	"fairlead/pkg/xds"
)

// part is what a zone or a group adds to a sidecar's outbound configuration.
type part struct {
	sets xds.Snapshot
	// These become resources only once all parts are together.
	claims model.List[mesh.Claim]
	tables model.List[tableChunk]
	names  model.List[*xds.Chunk]
}

// tableChunk is a zone's virtual hosts in one route table, for a client that takes tables whole.
type tableChunk struct {
	table string
	chunk *xds.Chunk
}

func (b *builder) buildZone(v *mesh.Viewer, zone mesh.Zone) part {
	g := b.gather(v.Reader, dialectOf(v))
	var claims []mesh.Claim
	var entries []model.DNSEntry
	byTable := map[string][]model.VirtualHost{}
	for _, host := range b.mesh.Hosts(v.Reader, zone) {
		outbound := b.mesh.Outbound(v, host)
		g.addClusters(outbound.Clusters.Items())
		for _, own := range outbound.Own.Items() {
			g.addWholeTable(own.Table, g.chunkOf(own))
		}
		if v.Traits().VirtualHosts {
			g.addSeparateHosts(outbound.Shared.Items())
		} else {
			for _, shared := range outbound.Shared.Items() {
				byTable[shared.Table] = append(byTable[shared.Table], shared)
			}
		}
		claims = append(claims, outbound.Claims.Items()...)
		if !outbound.DNS.IPs.Empty() {
			entries = append(entries, outbound.DNS)
		}
	}
	result := part{
		sets:   g.sets(),
		claims: mesh.CompactClaims(claims),
		tables: model.MapList(slices.Sorted(maps.Keys(byTable)), func(table string) tableChunk {
			return tableChunk{table, g.chunkOf(byTable[table]...)}
		}),
	}
	if len(entries) > 0 {
		result.names = model.ListOf(b.nameChunks.Get(v.Reader, model.ListOf(entries...)))
	}
	return result
}

func (b *builder) buildGroup(v *mesh.Viewer, group mesh.Group) part {
	var sets []xds.Snapshot
	var claims []mesh.Claim
	var tables []tableChunk
	var names []*xds.Chunk
	for _, zone := range b.mesh.Zones(v.Reader, group) {
		p := b.zones.Get(v, zone)
		if p != (part{}) { // A zone that the scope does not see leaves no trace in it.
			sets, claims = append(sets, p.sets), append(claims, p.claims.Items()...)
			tables, names = append(tables, p.tables.Items()...), append(names, p.names.Items()...)
		}
	}
	return part{b.union(v.Reader, sets), mesh.CompactClaims(claims), model.ListOf(tables...), model.ListOf(names...)}
}

func (b *builder) buildOutbound(v *mesh.Viewer, class mesh.SidecarClass) xds.Snapshot {
	groups := mesh.Groups()
	sets := make([]xds.Snapshot, 0, len(groups)+2)
	claims := make([]model.List[mesh.Claim], 0, len(groups))
	var names []*xds.Chunk
	byTable := map[string][]*xds.Chunk{}
	for _, group := range groups {
		p := b.groups.Get(v, group)
		sets, claims, names = append(sets, p.sets), append(claims, p.claims), append(names, p.names.Items()...)
		for _, t := range p.tables.Items() {
			byTable[t.table] = append(byTable[t.table], t.chunk)
		}
	}
	listeners := b.listeners.Get(v.Reader, listenersKey{class, model.ListOf(claims...)})

	g := b.gather(v.Reader, dialectOf(v))
	for _, fallback := range listeners.fallbacks.Items() {
		g.addWholeTable(fallback.Table, append(byTable[fallback.Table], g.chunkOf(fallback))...)
	}
	if class.Traits.NameTable {
		// The agent takes a response without a table for no answer, so there is one even if it is empty.
		g.add(xds.NameTable, b.nameTables.Get(v.Reader, model.ListOf(names...)))
	}
	return b.union(v.Reader, append(sets, listeners.sets, g.sets()))
}

// listenersKey has no namespace in it, so all sidecars that see the same ports share their listeners.
type listenersKey struct {
	class  mesh.SidecarClass
	claims model.List[model.List[mesh.Claim]]
}

type listenersPart struct {
	sets xds.Snapshot
	// fallbacks close the route tables that are still to be put together.
	fallbacks model.List[model.VirtualHost]
}

func (b *builder) buildListeners(r incremental.Reader, key listenersKey) listenersPart {
	var claims []mesh.Claim
	for _, group := range key.claims.Items() {
		claims = append(claims, group.Items()...)
	}
	settled := b.mesh.OutboundListeners(r, key.class, claims)
	g := b.gather(r, envoy.DialectOf(model.Sidecar, key.class.Traits))
	g.addListeners(settled.Listeners.Items())
	g.addClusters(settled.Clusters.Items())
	if !key.class.Traits.VirtualHosts {
		return listenersPart{g.sets(), settled.Fallbacks}
	}
	g.addSeparateHosts(settled.Fallbacks.Items())
	for _, fallback := range settled.Fallbacks.Items() {
		g.addHostlessTable(fallback.Table)
	}
	return listenersPart{sets: g.sets()}
}

func (b *builder) buildInbound(r incremental.Reader, inbound in[mesh.Inbound]) xds.Snapshot {
	g := b.gather(r, inbound.dialect)
	g.addListeners(inbound.value.Listeners.Items())
	g.addClusters(inbound.value.Clusters.Items())
	return g.sets()
}
