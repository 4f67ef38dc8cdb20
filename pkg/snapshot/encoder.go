package snapshot

import (
	"google.golang.org/protobuf/proto"

	"fairlead/pkg/envoy"
	"fairlead/pkg/incremental"
	"fairlead/pkg/mesh"
	"fairlead/pkg/model"
	"fairlead/pkg/xds"
)

// in is a value of the model, and the dialect in which it is to be written.
type in[T comparable] struct {
	dialect envoy.Dialect
	value   T
}

// encoder turns values of the model into resources and sets. Its memos are keyed by those values,
// so equal ones give the same pointer, whoever asks.
type encoder struct {
	clusters     *incremental.Memo[in[model.Cluster], *xds.Resource]
	endpoints    *incremental.Memo[endpointsKey, *xds.Resource]
	assignments  *incremental.Memo[assignmentKey, *xds.Resource]
	listenerOf   *incremental.Memo[in[model.Listener], *xds.Resource]
	apiListeners *incremental.Memo[[2]string, *xds.Resource]
	secrets      *incremental.Memo[model.Secret, *xds.Resource]

	separateHosts  *incremental.Memo[in[model.VirtualHost], *xds.Resource]
	hostlessTables *incremental.Memo[string, *xds.Resource]
	hostChunks     *incremental.Memo[in[model.List[model.VirtualHost]], *xds.Chunk]
	wholeTables    *incremental.Memo[tableChunks, *xds.Resource]
	nameChunks     *incremental.Memo[model.List[model.DNSEntry], *xds.Chunk]
	nameTables     *incremental.Memo[model.List[*xds.Chunk], *xds.Resource]

	leaves *incremental.Memo[model.List[*xds.Resource], *xds.Set]
	unions *incremental.Memo[model.List[*xds.Set], *xds.Set]
}

type endpointsKey struct {
	cluster *xds.Resource
	query   model.EndpointQuery
}

type assignmentKey struct {
	cluster   *xds.Resource
	endpoints model.List[model.Endpoint]
}

// tableChunks is a route table, or part of one, as encoded virtual hosts.
type tableChunks struct {
	table  string
	chunks model.List[*xds.Chunk]
}

func newEncoder(graph *incremental.Graph, m *mesh.Mesh) encoder {
	resource := func(t xds.Type, name string, message proto.Message) *xds.Resource {
		return xds.NewResource(t, name, xds.Encode(message))
	}
	e := encoder{
		clusters: pure(graph, func(c in[model.Cluster]) *xds.Resource {
			chunk := xds.Encode(c.dialect.Cluster(c.value))
			if c.dialect.SeparatesEndpoints(c.value) {
				return xds.NewEndpointCluster(c.value.Name, chunk)
			}
			return xds.NewResource(xds.Cluster, c.value.Name, chunk)
		}),
		assignments: pure(graph, func(a assignmentKey) *xds.Resource {
			return xds.NewEndpoints(a.cluster, xds.Encode(envoy.LoadAssignment(a.cluster.Name(), a.endpoints.Items())))
		}),
		listenerOf: pure(graph, func(l in[model.Listener]) *xds.Resource {
			return resource(xds.Listener, l.value.Name, l.dialect.Listener(l.value))
		}),
		apiListeners: pure(graph, func(names [2]string) *xds.Resource {
			return resource(xds.Listener, names[0], envoy.APIListener(names[0], names[1]))
		}),
		secrets: pure(graph, func(s model.Secret) *xds.Resource { return resource(xds.Secret, s.Name, envoy.Secret(s)) }),
		separateHosts: pure(graph, func(h in[model.VirtualHost]) *xds.Resource {
			host := h.dialect.SeparateHost(h.value)
			return resource(xds.VirtualHost, host.GetName(), host)
		}),
		hostlessTables: pure(graph, func(name string) *xds.Resource {
			return xds.NewHostlessTable(name, xds.Encode(envoy.HostlessRouteTable(name)))
		}),
		hostChunks: pure(graph, func(h in[model.List[model.VirtualHost]]) *xds.Chunk {
			return xds.Encode(h.dialect.TableHosts(h.value))
		}),
		wholeTables: pure(graph, func(t tableChunks) *xds.Resource {
			return xds.NewResource(xds.Route, t.table, append([]*xds.Chunk{xds.Encode(envoy.RouteTable(t.table))}, t.chunks.Items()...)...)
		}),
		nameChunks: pure(graph, func(entries model.List[model.DNSEntry]) *xds.Chunk { return xds.Encode(envoy.NameTable(entries)) }),
		nameTables: pure(graph, func(chunks model.List[*xds.Chunk]) *xds.Resource {
			return xds.NewResource(xds.NameTable, "name-table", chunks.Items()...)
		}),
		leaves: pure(graph, func(resources model.List[*xds.Resource]) *xds.Set { return xds.NewSet(resources.Items()...) }),
		unions: pure(graph, func(parts model.List[*xds.Set]) *xds.Set { return xds.Union(parts.Items()...) }),
	}
	e.endpoints = incremental.NewMemo(graph, func(r incremental.Reader, key endpointsKey) *xds.Resource {
		return e.assignments.Get(r, assignmentKey{key.cluster, m.Endpoints(r, key.query)})
	})
	return e
}

// pure makes a memo that reads nothing but its key.
func pure[K, V comparable](graph *incremental.Graph, compute func(K) V) *incremental.Memo[K, V] {
	return incremental.NewMemo(graph, func(_ incremental.Reader, key K) V { return compute(key) })
}

// union joins snapshots type by type.
func (e *encoder) union(r incremental.Reader, snapshots []xds.Snapshot) (joined xds.Snapshot) {
	parts := make([]*xds.Set, len(snapshots))
	for t := range joined {
		empty := true
		for i := range snapshots {
			parts[i] = snapshots[i][t]
			empty = empty && parts[i] == nil
		}
		if !empty {
			joined[t] = e.unions.Get(r, model.ListOf(parts...))
		}
	}
	return joined
}

// gathering collects resources, on their way into a set of each type.
type gathering struct {
	*encoder
	r         incremental.Reader
	dialect   envoy.Dialect
	resources [len(xds.Snapshot{})][]*xds.Resource
}

func (e *encoder) gather(r incremental.Reader, dialect envoy.Dialect) *gathering {
	return &gathering{encoder: e, r: r, dialect: dialect}
}

func (g *gathering) add(t xds.Type, resource *xds.Resource) {
	g.resources[t] = append(g.resources[t], resource)
}

func (g *gathering) addClusters(clusters []model.Cluster) {
	for _, c := range clusters {
		cluster := g.clusters.Get(g.r, in[model.Cluster]{g.dialect, c})
		g.add(xds.Cluster, cluster)
		if g.dialect.SeparatesEndpoints(c) {
			g.add(xds.Endpoint, g.endpoints.Get(g.r, endpointsKey{cluster, c.Query}))
		}
	}
}

func (g *gathering) addListeners(listeners []model.Listener) {
	for _, l := range listeners {
		g.add(xds.Listener, g.listenerOf.Get(g.r, in[model.Listener]{g.dialect, l}))
	}
}

func (g *gathering) addSecrets(secrets []model.Secret) {
	for _, s := range secrets {
		g.add(xds.Secret, g.secrets.Get(g.r, s))
	}
}

func (g *gathering) addSeparateHosts(hosts []model.VirtualHost) {
	for _, h := range hosts {
		g.add(xds.VirtualHost, g.separateHosts.Get(g.r, in[model.VirtualHost]{g.dialect, h}))
	}
}

func (g *gathering) chunkOf(hosts ...model.VirtualHost) *xds.Chunk {
	return g.hostChunks.Get(g.r, in[model.List[model.VirtualHost]]{g.dialect, model.ListOf(hosts...)})
}

func (g *gathering) addWholeTable(table string, chunks ...*xds.Chunk) {
	g.add(xds.Route, g.wholeTables.Get(g.r, tableChunks{table, model.ListOf(chunks...)}))
}

func (g *gathering) addHostlessTable(table string) {
	g.add(xds.Route, g.hostlessTables.Get(g.r, table))
}

func (g *gathering) sets() (sets xds.Snapshot) {
	for t, resources := range g.resources {
		if len(resources) > 0 {
			sets[t] = g.leaves.Get(g.r, model.ListOf(resources...))
		}
	}
	return sets
}
