package xds

import (
	"cmp"
	"slices"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"
)

// bridgeRoute is the name of the routes that a bridge adds.
const bridgeRoute = "fairlead-bridge"

// bridge makes before it breaks for a client that fetches only the clusters that its routes name.
//
// grpc-go starts to use new routes a moment before its balancer knows their clusters, and fails the calls
// in between with "unknown cluster selected for RPC". So a table that names new clusters arrives in steps:
//  1. The old table is sent again, with a route to each new cluster that no call can match.
//  2. The client fetches and accepts those clusters and their endpoints.
//  3. The new table is sent.
type bridge struct {
	// tables stand in for to, until the client has the clusters. Without such clusters there is no bridge.
	to, tables *Set
	clusters   *names
	since      time.Time
}

// routeTables returns the route tables that the client may have now.
func (c *conversation) routeTables(now time.Time) *Set {
	w, next := &c.watches[Route], c.round[Route]
	if w.sent != nil && w.sent != next && c.watches[Cluster].open && c.pulls() {
		if c.bridge.to != next {
			// Changes that follow each other share one deadline, so they cannot hold routes back for ever.
			c.bridge = newBridge(w, next, cmp.Or(c.bridge.since, now))
		}
		if c.bridge.clusters != nil && !c.bridgeCrossed() && c.waitUntil(c.bridge.since.Add(c.patience), now) {
			return c.bridge.tables
		}
	}
	if w.inFlight == nil {
		c.bridge = bridge{}
	}
	return next
}

func (c *conversation) bridgeCrossed() bool {
	for _, t := range [...]Type{Route, Cluster, Endpoint} {
		if w := &c.watches[t]; w.inFlight != nil || w.owed != nil {
			return false
		}
	}
	return len(c.bridge.tables.since(c.watches[Route].sent).changed) == 0 &&
		!slices.ContainsFunc(c.round[Cluster].selectNames(c.bridge.clusters).found, func(r *Resource) bool {
			return !c.watches[Cluster].wants(r.name) || r.needsEndpoints && !c.watches[Endpoint].wants(r.name)
		})
}

func newBridge(w *watch, to *Set, since time.Time) bridge {
	b := bridge{to: to, since: since}
	tables := slices.Collect(to.All())
	for i, next := range tables {
		held := w.sent.find(next.name)
		if held == nil || held.version == next.version || !w.wants(next.name) || w.owed.has(next.name) {
			continue
		}
		var old, current routev3.RouteConfiguration
		if proto.Unmarshal(held.Bytes(), &old) != nil || proto.Unmarshal(next.Bytes(), &current) != nil || len(old.GetVirtualHosts()) == 0 {
			continue
		}
		for _, host := range old.GetVirtualHosts() { // What it holds may be a bridge to a table that has been superseded.
			host.Routes = slices.DeleteFunc(host.Routes, func(r *routev3.Route) bool { return r.GetName() == bridgeRoute })
		}
		added := clustersOf(&current).without(clustersOf(&old))
		if added == nil {
			continue
		}
		for _, cluster := range slices.Sorted(added.all()) {
			for _, host := range old.GetVirtualHosts() {
				host.Routes = append(host.Routes, unmatchableRoute(cluster))
			}
		}
		tables[i], b.clusters = NewResource(Route, next.name, Encode(&old)), b.clusters.with(added)
	}
	b.tables = NewSet(tables...)
	return b
}

func clustersOf(table *routev3.RouteConfiguration) *names {
	var clusters []string
	for _, host := range table.GetVirtualHosts() {
		for _, route := range host.GetRoutes() {
			if cluster := route.GetRoute().GetCluster(); cluster != "" {
				clusters = append(clusters, cluster)
			}
			for _, weighted := range route.GetRoute().GetWeightedClusters().GetClusters() {
				clusters = append(clusters, weighted.GetName())
			}
		}
	}
	return namesOf(clusters...)
}

// unmatchableRoute wants a header to be both present and absent.
func unmatchableRoute(cluster string) *routev3.Route {
	present := func(is bool) *routev3.HeaderMatcher {
		return &routev3.HeaderMatcher{Name: bridgeRoute, HeaderMatchSpecifier: &routev3.HeaderMatcher_PresentMatch{PresentMatch: is}}
	}
	return &routev3.Route{
		Name: bridgeRoute,
		Match: &routev3.RouteMatch{
			PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/"}, Headers: []*routev3.HeaderMatcher{present(true), present(false)},
		},
		Action: &routev3.Route_Route{Route: &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: cluster}}},
	}
}
