package ingress

import (
	"slices"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
)

// Audit converts every Ingress of ours for an imaginary gateway of its class, so that claims and problems are
// noted whether or not any is connected. The auditor is run by a watch.
func (c *Converter) Audit(graph *incremental.Graph) func(incremental.Reader) {
	gatewayOf := func(classes model.List[class]) Gateway {
		return Gateway{Settings: Settings{HTTPPort: 80, HTTPSPort: 443}, classes: classes, trusted: classes}
	}
	hosts := incremental.NewMemo(graph, func(r incremental.Reader, key hostKey) (nothing struct{}) {
		c.Host(r, gatewayOf(key.classes), anyBackends{}, key.host)
		for _, m := range c.members(r, key.classes, c.byHost.Get(r, key.host)) {
			c.Claims.Add(r, Claim{Ingress: m.Ref, Service: m.class.service})
			for _, problem := range m.problems.Items() {
				c.options.Problems.Add(r, problem)
			}
		}
		return nothing
	})
	shards := incremental.NewMemo(graph, func(r incremental.Reader, key shardKey) (nothing struct{}) {
		for _, host := range c.hosts.Get(r, key).Items() {
			hosts.Get(r, hostKey{key.classes, host})
		}
		return nothing
	})
	return func(r incremental.Reader) {
		for _, class := range c.catalog.Get(r, struct{}{}).all() {
			classes := c.classesAt(r, class.selector.Match)
			for shard := range model.EdgeShards {
				shards.Get(r, shardKey{classes, shard})
			}
		}
	}
}

// anyBackends stands in for a mesh that has a plain cluster for every name.
type anyBackends struct{}

func (anyBackends) Cluster(host model.Host, port uint32) (model.Cluster, bool) {
	return model.Cluster{Name: model.OutboundClusterName(host, port, ""), Protocol: model.HTTP}, isRemote(host) && !slices.Contains(adminPorts, port)
}
