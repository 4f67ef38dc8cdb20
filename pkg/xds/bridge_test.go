package xds

import (
	"strings"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"
)

// offerRouteTo offers a snapshot whose table "r" sends everything to its only cluster.
func (s *script) offerRouteTo(cluster string) *script {
	s.t.Helper()
	snapshot := snapshotOf("cds:" + cluster + "=1 eds:" + cluster + "=1")
	snapshot[Route] = NewSet(NewResource(Route, "r", Encode(&routev3.RouteConfiguration{
		Name:         "r",
		VirtualHosts: []*routev3.VirtualHost{{Routes: []*routev3.Route{{Name: "live", Action: unmatchableRoute(cluster).GetAction()}}}},
	})))
	return s.step(func() { s.c.offer(snapshot, s.now) })
}

// getsRoutes checks that the last step sent the table, with routes given as "name:cluster", and accepts it.
func (s *script) getsRoutes(want string) {
	s.t.Helper()
	s.gets("rds r=")
	var table routev3.RouteConfiguration
	check(proto.Unmarshal(s.c.watches[Route].sent.find("r").Bytes(), &table))
	var routes []string
	for _, route := range table.GetVirtualHosts()[0].GetRoutes() {
		routes = append(routes, route.GetName()+":"+route.GetRoute().GetCluster())
	}
	if got := strings.Join(routes, " "); got != want {
		s.t.Fatalf("the routes are %q, want %q", got, want)
	}
	s.ack(Route)
}

// startBridge has a client that routes to the cluster a learn of a move to b.
func (s *script) startBridge() {
	s.t.Helper()
	s.offerRouteTo("a").subscribe(Route, "r").getsRoutes("live:a")
	s.subscribe(Cluster, "a").gets("cds a=1")
	s.ack(Cluster).subscribe(Endpoint, "a").gets("eds a=1")
	s.ack(Endpoint).offerRouteTo("b").getsRoutes("live:a fairlead-bridge:b")
}

func (s *script) fetch(cluster string) {
	s.t.Helper()
	s.subscribe(Cluster, "a", cluster).gets("cds [a=1] " + cluster + "=1")
	s.ack(Cluster).subscribe(Endpoint, "a", cluster).gets("eds " + cluster + "=1")
	s.ack(Endpoint)
}

func TestBridge(t *testing.T) {
	scripts{
		"the route moves once its cluster has been fetched": func(s *script) {
			s.startBridge()
			s.fetch("b")
			s.getsRoutes("live:b")
		},
		"a newer move replaces the bridge": func(s *script) {
			s.startBridge()
			s.offerRouteTo("c").getsRoutes("live:a fairlead-bridge:c")
			s.fetch("c")
			s.getsRoutes("live:c")
		},
		"a move that is undone takes the bridge away": func(s *script) {
			s.startBridge()
			s.offerRouteTo("a").getsRoutes("live:a")
		},
		"a client that does not fetch gets the route in the end": func(s *script) {
			s.startBridge()
			s.wait(patience - 1).wait(1).gets("rds r=")
		},
	}.run(t)
}
