package xds

import (
	"testing"
	"time"
)

func TestMakeBeforeBreak(t *testing.T) {
	scripts{
		"clusters, endpoints, routes, and then removals": func(s *script) {
			s.startEnvoy()
			s.offer(routedToB).gets("cds [a=1] b=1")
			s.subscribe(Endpoint, "a", "b").gets("eds b=1")
			s.ack(Cluster)
			s.ack(Endpoint).gets("rds r=b")
			s.ack(Route).gets("cds -a [b=1]")
			s.subscribe(Endpoint, "b").ack(Cluster).wait(10 * patience)
		},
		"a route edit sends only its table, at once": func(s *script) {
			s.startEnvoy()
			s.offer("cds:a=1 eds:a=1 lds:l=1 rds:r=edited").gets("rds r=edited")
		},
		"a listener edit sends only listeners": func(s *script) {
			s.startEnvoy()
			s.offer("cds:a=1 eds:a=1 lds:l=2 rds:r=a").gets("lds l=2")
			s.ack(Listener)
		},
		"endpoints overtake configuration that is waiting": func(s *script) {
			s.startEnvoy()
			s.offer("cds:a=1 eds:a=1 lds:l=1 rds:r=2").gets("rds r=2")
			s.offer("cds:a=1 eds:a=2 lds:l=1 rds:r=3").gets("eds a=2")
			s.ack(Route).gets("rds r=3")
		},
		"a snapshot that arrives during a round waits for the next": func(s *script) {
			s.startEnvoy()
			s.offer(routedToB).gets("cds [a=1] b=1")
			s.offer("cds:c=1 eds:c=1 lds:l=1 rds:r=c")
			s.subscribe(Endpoint, "a", "b").gets("eds b=1")
			s.ack(Endpoint).ack(Cluster).gets("rds r=b")
			s.ack(Route).gets("cds -a [b=1]")
			s.subscribe(Endpoint, "b").ack(Cluster).gets("cds [b=1] c=1")
		},
		"a new client's routes wait for their clusters too": func(s *script) {
			s.offer("cds:a=1 lds:l=1").subscribe(Cluster).gets("cds a=1")
			s.subscribe(Listener).ack(Cluster).gets("lds l=1")
		},
		"a refusal counts as an answer": func(s *script) {
			s.startEnvoy()
			s.offer(routedToB).gets("cds [a=1] b=1")
			s.nack(Cluster).wait(subscribeGrace).gets("rds r=b")
			s.nack(Route).gets("cds -a [b=1]")
		},
		"silence counts as an answer once patience runs out": func(s *script) {
			s.startEnvoy()
			s.offer(routedToB).gets("cds [a=1] b=1")
			s.wait(patience - time.Second).wait(time.Second).gets("rds r=b")
			s.ack(Cluster).wait(patience).gets("cds -a [b=1]")
		},
		"routes never overtake clusters that could not be sent": func(s *script) {
			s.startEnvoy()
			s.offer("cds:a=1 cds:x=1 eds:a=1 lds:l=1 rds:r=a").gets("cds [a=1] x=1")
			s.wait(patience).offer("cds:a=1 cds:x=2 eds:a=1 lds:l=1 rds:r=edited").gets("rds r=edited")
			s.ack(Route).offer("cds:a=1 cds:x=2 cds:b=1 eds:a=1 lds:l=1 rds:r=b").wait(10 * patience)
			s.ack(Cluster).gets("cds [a=1] b=1 x=2")
			s.ack(Cluster).gets("rds r=b")
		},
		"clusters stay while the routes that leave them could not be sent": func(s *script) {
			s.startEnvoy()
			s.offer("cds:a=1 eds:a=1 lds:l=1 rds:r=edited").gets("rds r=edited")
			s.offer("lds:l=1 rds:r=none").wait(10 * patience)
			s.ack(Route).gets("rds r=none")
			s.ack(Route).gets("cds -a")
		},
		"gRPC gets routes at once, and keeps the old cluster for a while": func(s *script) {
			s.offer(routedToA).subscribe(Route, "r").gets("rds r=a")
			s.ack(Route).subscribe(Cluster, "a").gets("cds a=1")
			s.ack(Cluster).offer(routedToB).gets("rds r=b")
			s.ack(Route).subscribe(Cluster, "a", "b").gets("cds [a=1] b=1")
			s.ack(Cluster).wait(patience).gets("cds -a [b=1]")
		},
	}.run(t)
}

func TestNoClusterIsLeftWarming(t *testing.T) {
	const changed = "cds:a=2 eds:a=1 lds:l=1 rds:r=a"
	scripts{
		"a changed cluster is followed by the same endpoints": func(s *script) {
			s.startEnvoy()
			s.offer(changed).gets("cds a=2", "eds a=1")
		},
		"endpoints that overtook their cluster are sent again": func(s *script) {
			s.startEnvoy()
			s.offer("cds:a=1 eds:a=1 lds:l=1 rds:r=2").gets("rds r=2")
			s.offer("cds:a=2 eds:a=1 lds:l=1 rds:r=2").gets("eds a=1")
			s.ack(Endpoint).ack(Route).gets("cds a=2", "eds a=1")
		},
		"endpoints that are asked for first come before and after the clusters": func(s *script) {
			s.offer(changed).resume(routedToA, Endpoint, "a").gets("eds a=1")
			s.ack(Endpoint).resume(routedToA, Cluster).gets("cds a=2", "eds a=1")
		},
		"current endpoints are sent to a client that holds back its cluster request": func(s *script) {
			s.offer(routedToA).resume(routedToA, Endpoint, "a").gets("eds a=1")
		},
		"the stream broke between a cluster and its endpoints": func(s *script) {
			s.offer(changed).resume(changed, Cluster).gets("cds [a=2]")
			s.resume(routedToA, Endpoint, "a").gets("eds a=1")
		},
		"a cluster changed back while the client was away": func(s *script) {
			s.offer(routedToA).resume(changed, Cluster).gets("cds a=1")
			s.resume(routedToA, Endpoint, "a").gets("eds a=1")
		},
	}.run(t)
}

func TestEnvoyThatReconnectsWhileWarmingGetsClustersBeforeRoutes(t *testing.T) {
	const before, after = "cds:a=1 eds:a=1 lds:l=1 rds:r=a", "cds:a=1 cds:b=1 eds:a=1 lds:l=1 rds:r=b"
	reconnect := func(s *script) {
		s.offer(after).resume(before, Endpoint, "a").gets("eds a=1")
		s.resume(before, Listener).resume(before, Route, "r").ack(Endpoint)
	}
	scripts{
		"it asks for clusters once it is warm": func(s *script) {
			reconnect(s)
			if s.resume(before, Cluster); s.delta {
				s.gets("cds b=1")
			} else { // Nothing says which of its clusters are current.
				s.gets("cds a=1 b=1", "eds a=1")
				s.ack(Endpoint)
			}
			s.ack(Cluster).gets("lds [l=1]", "rds r=b")
		},
		"it never does": func(s *script) {
			reconnect(s)
			s.wait(patience).gets("lds [l=1]", "rds r=b")
		},
	}.run(t)
}
