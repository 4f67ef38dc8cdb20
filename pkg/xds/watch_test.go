package xds

import (
	"fmt"
	"testing"
)

func TestNonces(t *testing.T) {
	scripts{
		"nothing is sent before the first snapshot": func(s *script) {
			s.subscribe(Cluster).wait(10 * patience)
			s.offer("cds:a=1").gets("cds a=1")
		},
		"the first request is answered whatever it carries": func(s *script) {
			s.offer("")
			s.send(ask{typ: Cluster, nonce: "7", refusal: "of another stream"}).gets("cds")
		},
		"an ACK gets no answer, and nor does an equal snapshot": func(s *script) {
			s.startEnvoy()
			s.ack(Cluster).ack(Endpoint).ack(Listener).ack(Route).offer(routedToA)
		},
		"a nonce of an earlier stream is no ACK": func(s *script) {
			var earlier string
			playScript(s.t, s.delta, func(s *script) {
				s.offer("cds:a=1").subscribe(Cluster).gets("cds a=1")
				earlier = s.nonces[Cluster]
			})
			s.offer("cds:a=1").subscribe(Cluster).gets("cds a=1")
			s.offer("cds:a=2").send(ask{typ: Cluster, nonce: earlier})
		},
		"a stale nonce is not answered, but its names count": func(s *script) {
			s.offer("rds:a=1 rds:b=1").subscribe(Route, "a").gets("rds a=1")
			stale := s.nonces[Route]
			s.ack(Route).offer("rds:a=2 rds:b=1").gets("rds a=2")
			s.change(ask{typ: Route, names: []string{"a", "b"}, nonce: stale})
			s.ack(Route).gets("rds b=1")
		},
		"a slow client gets only the newest state": func(s *script) {
			s.offer("eds:a=0").subscribe(Endpoint, "a").gets("eds a=0")
			for i := range 100 {
				s.offer(fmt.Sprint("eds:a=", i+1)).wait(patience)
			}
			s.ack(Endpoint).gets("eds a=100")
		},
		"a change that is undone meanwhile is not sent": func(s *script) {
			s.offer("cds:a=1").subscribe(Cluster).gets("cds a=1")
			s.offer("cds:a=2").offer("").offer("cds:a=1").ack(Cluster)
		},
	}.run(t)
}

func TestRefusals(t *testing.T) {
	scripts{
		"refused content is not sent again, but the next change is": func(s *script) {
			s.offer("rds:a=bad rds:b=1").subscribe(Route, "a").gets("rds a=bad")
			s.nack(Route).wait(10 * patience).offer("rds:a=bad rds:b=2")
			s.offer("rds:a=good rds:b=2").gets("rds a=good")
		},
		"the rest of a refused batch comes with the fix": func(s *script) {
			s.offer("rds:a=bad rds:b=1").subscribe(Route, "a", "b").gets("rds a=bad b=1")
			s.nack(Route).offer("rds:a=good rds:b=1").gets("rds a=good b=1")
			s.ack(Route).offer("rds:a=better rds:b=1").gets("rds a=better")
		},
		"names on a NACK count": func(s *script) {
			s.offer("rds:a=bad rds:b=1").subscribe(Route, "a").gets("rds a=bad")
			s.change(ask{typ: Route, names: []string{"a", "b"}, nonce: s.nonces[Route], refusal: "no"}).gets("rds b=1")
		},
		"a NACK is not a request for endpoints": func(s *script) {
			s.startEnvoy()
			s.offer("cds:a=2 eds:a=1 lds:l=1 rds:r=a").gets("cds a=2", "eds a=1")
			s.nack(Endpoint).ack(Cluster).wait(10 * patience)
		},
	}.run(t)
}

func TestSubscriptions(t *testing.T) {
	scripts{
		"a star and an empty list both mean everything": func(s *script) {
			s.offer("cds:a=1 nds:n=1").subscribe(Cluster, "*").gets("cds a=1")
			s.subscribe(NameTable).gets("nds n=1")
			s.ack(Cluster).offer("cds:a=1 cds:b=1 nds:n=1").gets("cds [a=1] b=1")
		},
		"after a name, an empty list means nothing": func(s *script) {
			s.offer("lds:a=1 lds:b=1").subscribe(Listener, "a").gets("lds a=1")
			s.ack(Listener).subscribe(Listener).offer("lds:a=2 lds:b=2")
		},
		"a dropped star means nothing": func(s *script) {
			s.offer("lds:a=1").subscribe(Listener, "*").gets("lds a=1")
			s.ack(Listener).subscribe(Listener).offer("lds:a=2")
			s.subscribe(Listener, "*").gets("lds a=2")
		},
		"routes, endpoints and secrets have no wildcard": func(s *script) {
			s.offer("rds:a=1 eds:a=1 sds:a=1")
			s.subscribe(Route).gets("rds")
			s.subscribe(Endpoint).gets("eds")
			s.subscribe(Secret, "*").gets("sds")
		},
		"a name that returns is sent again, and dropping it sends nothing": func(s *script) {
			s.offer("eds:a=1 eds:b=1").subscribe(Endpoint, "a", "b").gets("eds a=1 b=1")
			s.ack(Endpoint).subscribe(Endpoint, "b")
			s.subscribe(Endpoint, "a", "b").gets("eds a=1")
			s.subscribe(Endpoint, "b").subscribe(Endpoint, "a", "b")
			s.ack(Endpoint).gets("eds a=1")
		},
		"a name that is listed twice, or is also under the wildcard, is sent once": func(s *script) {
			s.offer("cds:a=1 eds:e=1").subscribe(Endpoint, "e", "e").gets("eds e=1")
			s.subscribe(Cluster, "*", "a").gets("cds a=1")
		},
		"a name that is both new and changed is sent once": func(s *script) {
			s.offer("eds:a=1 eds:b=1").subscribe(Endpoint, "a").gets("eds a=1")
			s.subscribe(Endpoint, "a", "b").offer("eds:a=1 eds:b=2").ack(Endpoint).gets("eds b=2")
		},
		"listeners come in full, and routes as they change": func(s *script) {
			s.offer("lds:a=1 lds:b=1 lds:c=1 rds:a=1 rds:b=1").subscribe(Listener, "a").gets("lds a=1")
			s.ack(Listener).subscribe(Listener, "a", "b").gets("lds [a=1] b=1")
			s.ack(Listener).subscribe(Listener, "a", "b", "absent").gets("lds -absent [a=1] [b=1]")
			s.ack(Listener).subscribe(Route, "a", "b").gets("rds a=1 b=1")
			s.ack(Route).offer("rds:a=2 rds:b=1").gets("lds -a -b", "rds a=2")
		},
		"an unknown name is answered empty, and stays subscribed": func(s *script) {
			s.offer("eds:a=1").subscribe(Endpoint, "a", "later").gets("eds a=1 later=")
			s.subscribe(Route, "later").gets("rds later=")
			s.ack(Endpoint).ack(Route).offer("eds:a=1 eds:later=1 rds:later=1").gets("eds later=1", "rds later=1")
		},
		"endpoints that go are cleared, not removed": func(s *script) {
			s.offer("eds:a=1").subscribe(Endpoint, "a").gets("eds a=1")
			s.ack(Endpoint).offer("").gets("eds a=")
		},
		"an unknown secret is neither made up nor removed": func(s *script) {
			s.offer("").subscribe(Secret, "key").gets("sds")
			s.ack(Secret).offer("sds:key=1").gets("sds key=1")
		},
	}.run(t)
}

func TestDeltaSubscriptions(t *testing.T) {
	for name, play := range (scripts{
		"a repeated subscription is answered": func(s *script) {
			s.offer("eds:a=1").subscribe(Endpoint, "a").gets("eds a=1")
			s.ack(Endpoint).send(ask{typ: Endpoint, names: []string{"a"}}).gets("eds a=1")
		},
		"dropping an unknown name does nothing": func(s *script) {
			s.offer("cds:a=1").subscribe(Cluster).gets("cds a=1")
			s.ack(Cluster).send(ask{typ: Cluster, dropped: []string{"unknown"}})
		},
		"a name dropped under the wildcard is settled": func(s *script) {
			s.offer("cds:a=1").subscribe(Cluster, "*", "a", "b").gets("cds -b a=1")
			s.ack(Cluster).subscribe(Cluster, "*").gets("cds -b a=1")
		},
		"a reconnecting client gets what it lacks, and loses what is gone": func(s *script) {
			s.offer("lds:same=1 lds:changed=2 lds:new=1")
			s.resume("lds:same=1 lds:changed=1 lds:gone=1", Listener, "same", "changed", "gone", "new").gets("lds -gone changed=2 new=1")
		},
		"a reconnecting client that is current gets empty answers": func(s *script) {
			s.offer(routedToA).resume(routedToA, Cluster).gets("cds")
			s.resume(routedToA, Endpoint, "a").gets("eds")
			s.resume(routedToA, Listener).resume(routedToA, Route, "r")
			s.ack(Cluster).gets("lds", "rds")
		},
		"virtual hosts follow their table, and come one by one": func(s *script) {
			s.offer("rds:r= rds:q= vhds:r/a=1 vhds:r/b=1 vhds:q/a=1").subscribe(Route, "r").gets("rds r=")
			s.subscribe(VirtualHost).ack(Route).gets("vhds r/a=1 r/b=1")
			s.ack(VirtualHost).offer("rds:r= rds:q= vhds:r/a=2 vhds:q/a=2").gets("vhds -r/b r/a=2")
			s.ack(VirtualHost).subscribe(Route, "r", "q").gets("rds q=")
			s.ack(Route).gets("vhds q/a=2")
		},
		"a client that comes with whole tables hears nothing of the hosts that it once had": func(s *script) {
			s.offer("rds:r=new").resume("vhds:r/a=1", VirtualHost).resume("rds:r=old", Route, "r").gets("rds r=new")
			s.ack(Route).resume("vhds:r/a=1", VirtualHost)
		},
		"the hosts of a table stay while a draining listener has it": func(s *script) {
			s.offer("rds:r= vhds:r/a=1").subscribe(Route, "r").gets("rds r=")
			s.subscribe(VirtualHost).ack(Route).gets("vhds r/a=1")
			s.ack(VirtualHost).offer("").gets("rds -r")
			s.ack(Route).subscribe(Route).gets("vhds -r/a")
		},
	}) {
		t.Run(name, func(t *testing.T) { playScript(t, true, play) })
	}
}
