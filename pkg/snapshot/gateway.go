package snapshot

import (
	"fairlead/pkg/mesh"
	"fairlead/pkg/xds"
)

type gatewayPart struct {
	sets    xds.Snapshot
	loading bool
}

func (b *builder) buildGateway(v *mesh.Viewer, workload mesh.GatewayWorkload) gatewayPart {
	gateway := b.mesh.Gateway(v, workload)
	g := b.gather(v.Reader, dialectOf(v))
	g.addListeners(gateway.Listeners.Items())
	g.addClusters(gateway.Clusters.Items())
	g.addSecrets(gateway.Secrets.Items())
	for _, table := range gateway.Tables.Items() {
		hosts := table.Items()
		if v.Traits().VirtualHosts {
			g.addHostlessTable(hosts[0].Table)
			g.addSeparateHosts(hosts)
			continue
		}
		chunks := make([]*xds.Chunk, len(hosts))
		for i, host := range hosts {
			chunks[i] = g.chunkOf(host)
		}
		g.addWholeTable(hosts[0].Table, chunks...)
	}
	return gatewayPart{g.sets(), gateway.Loading}
}
