package xds

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// envoy models what Envoy does with responses. A listener's content names its route table,
// and that of a table or virtual host names its clusters.
type envoy struct {
	delta, separateHosts bool

	held   [typeCount]map[string]item
	names  [typeCount][]string
	active [typeCount]bool
	// While any cluster is warming, Envoy holds back its cluster requests. A new one cannot be routed to.
	warming, usable map[string]bool
	paused          []ask
	requests        []ask
}

func newEnvoy(delta, separateHosts bool) *envoy {
	e := &envoy{delta: delta, separateHosts: separateHosts, warming: map[string]bool{}, usable: map[string]bool{}}
	for t := range typeCount {
		e.held[t] = map[string]item{}
	}
	e.active[Cluster] = true
	return e
}

func (e *envoy) connect() {
	e.requests, e.paused = nil, nil
	for t := range typeCount {
		if e.active[t] {
			held := map[string]string{}
			for name, it := range e.held[t] {
				held[name] = it.version
			}
			e.send(ask{typ: t, names: e.names[t], held: held})
		}
	}
}

func (e *envoy) send(a ask) {
	if a.typ == Cluster && len(e.warming) > 0 {
		e.paused = append(e.paused, a)
	} else {
		e.requests = append(e.requests, a)
	}
}

func (e *envoy) want(t Type, names []string) {
	slices.Sort(names)
	names = slices.Compact(names)
	a := ask{typ: t, names: names}
	if e.delta {
		a.names, a.dropped = minus(names, e.names[t]), minus(e.names[t], names)
	}
	if !slices.Equal(names, e.names[t]) {
		e.names[t], e.active[t] = names, true
		maps.DeleteFunc(e.held[t], func(name string, _ item) bool { return !slices.Contains(names, name) })
		e.send(a)
	}
}

func (e *envoy) activate(t Type) {
	if !e.active[t] {
		e.active[t] = true
		e.send(ask{typ: t})
	}
}

func (e *envoy) holdsTableOf(host string) bool {
	table, _, _ := strings.Cut(host, "/")
	_, ok := e.held[Route][table]
	return ok
}

func (e *envoy) receive(t *rapid.T, r reply) {
	held, listed := e.held[r.typ], map[string]bool{}
	for _, it := range r.items {
		if listed[it.name] || slices.Contains(r.removed, it.name) {
			t.Fatalf("%s has a name twice", r)
		}
		listed[it.name] = true
		switch {
		case r.typ == Cluster && held[it.name].content != it.content:
			e.warming[it.name] = true
		case r.typ == VirtualHost && !e.holdsTableOf(it.name), !rules[r.typ].wildcard && !slices.Contains(e.names[r.typ], it.name):
			continue
		case r.typ == Endpoint:
			delete(e.warming, it.name)
			e.usable[it.name] = it.content != ""
		}
		held[it.name] = it
	}
	if rules[r.typ].wildcard { // Envoy ignores the removal of endpoints and tables.
		maps.DeleteFunc(held, func(name string, _ item) bool { return slices.Contains(r.removed, name) || !e.delta && !listed[name] })
	}

	switch r.typ {
	case Cluster:
		gone := func(name string, _ bool) bool { return held[name] == item{} }
		maps.DeleteFunc(e.warming, gone)
		maps.DeleteFunc(e.usable, gone)
		e.want(Endpoint, slices.Collect(maps.Keys(held)))
	case Listener:
		var tables []string
		for _, listener := range held {
			tables = append(tables, listener.content)
		}
		e.want(Route, tables)
		maps.DeleteFunc(e.held[VirtualHost], func(name string, _ item) bool { return !e.holdsTableOf(name) })
	case Route:
		if e.separateHosts {
			e.activate(VirtualHost)
		}
	}
	ack := ask{typ: r.typ, nonce: r.nonce}
	if !e.delta {
		ack.names = e.names[r.typ]
	}
	if e.send(ack); len(e.warming) == 0 {
		e.requests, e.paused = append(e.requests, e.paused...), nil
		e.activate(Listener)
	}
}

// routes gives each table's clusters, however they came.
func (e *envoy) routes() map[string][]string {
	routes := map[string][]string{}
	for _, t := range []Type{Route, VirtualHost} {
		for _, name := range slices.Sorted(maps.Keys(e.held[t])) {
			table, _, _ := strings.Cut(name, "/")
			routes[table] = append(routes[table], strings.FieldsFunc(e.held[t][name].content, func(r rune) bool { return r == ',' })...)
		}
	}
	return routes
}

func (e *envoy) String() string {
	var held []reply
	for _, t := range []Type{Cluster, Endpoint, Listener} {
		held = append(held, reply{typ: t, items: slices.Collect(maps.Values(e.held[t]))})
	}
	return fmt.Sprint(held, " routes ", e.routes(), " warming ", e.warming)
}

// world is a configuration in which every reference holds.
type world struct {
	// services holds the clusters, endpoints and listeners, as [snapshotOf] reads them.
	services string
	tables   map[string][]string
}

var worlds = rapid.Custom(func(t *rapid.T) world {
	w := world{tables: map[string][]string{}}
	revision := rapid.IntRange(1, 2)
	clusters := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"a", "b", "c", "d"}), 1, 3, rapid.ID).Draw(t, "clusters")
	for _, name := range clusters {
		w.services += fmt.Sprintf("cds:%s=%d eds:%[1]s=%[3]d ", name, revision.Draw(t, "cluster"), revision.Draw(t, "endpoints"))
	}
	for i, table := range rapid.SliceOfN(rapid.SampledFrom([]string{"p", "q", "r"}), 0, 2).Draw(t, "listeners") {
		w.services += fmt.Sprintf("lds:l%d=%s ", i, table)
		w.tables[table] = rapid.SliceOfN(rapid.SampledFrom(clusters), 1, 2).Draw(t, "routes")
	}
	return w
})

func (w world) snapshot(separateHosts bool) *Snapshot {
	var spec strings.Builder
	spec.WriteString(w.services)
	for _, table := range slices.Sorted(maps.Keys(w.tables)) {
		fmt.Fprintf(&spec, " rds:%s=", table)
		for i, cluster := range w.tables[table] {
			if separateHosts {
				fmt.Fprintf(&spec, " vhds:%s/%d=%s", table, i, cluster)
			} else {
				spec.WriteString(cluster + ",")
			}
		}
	}
	return snapshotOf(spec.String())
}

// link joins a client to a conversation, and holds what is under way between them.
type link struct {
	*envoy
	t       *rapid.T
	c       *conversation
	now     time.Time
	world   world
	replies []reply
	// excused is set once the client has been put where the protocol cannot keep its routes whole.
	excused bool
}

func newLink(t *rapid.T, client *envoy, w world) *link {
	l := &link{envoy: client, t: t, now: time.Unix(1, 0), world: w}
	l.reconnect()
	return l
}

func (l *link) reconnect() {
	l.c, l.replies = newConversation(l.delta, patience), nil
	l.offer(l.world)
	l.connect()
}

func (l *link) offer(w world) {
	l.world = w
	l.c.offer(w.snapshot(l.separateHosts), l.now)
}

func (l *link) advance() {
	l.c.advance(l.now)
	l.replies = append(l.replies, takeReplies(l.c, l.delta)...)
}

func (l *link) deliverRequest() {
	if len(l.requests) > 0 {
		a := l.requests[0]
		l.requests = l.requests[1:]
		l.t.Logf("-> %+v", a)
		must(l.c.receive(a.typ, a.decoded(l.delta), l.now))
		if l.c.wholeTables && l.separateHosts { // All that it held were the empty answers for unknown tables.
			l.separateHosts = false
			clear(l.held[VirtualHost])
			l.offer(l.world)
		}
		l.advance()
	}
}

func (l *link) deliverReply() {
	if len(l.replies) == 0 {
		return
	}
	r := l.replies[0]
	l.replies = l.replies[1:]
	l.t.Logf("<- %s", r)
	l.receive(l.t, r)
	for table, clusters := range l.routes() {
		for _, cluster := range clusters {
			if !l.usable[cluster] && !l.excused {
				l.t.Fatalf("table %s routes to %s, which cannot serve: %s", table, cluster, l.envoy)
			}
		}
	}
}

func (l *link) settle() {
	for steps := 0; len(l.requests)+len(l.replies) > 0 || !l.c.wakeAt.IsZero(); steps++ {
		if steps > 1000 {
			l.t.Fatal("the two sides never fall silent")
		}
		if len(l.requests)+len(l.replies) == 0 {
			// A client that came back warming a deleted cluster has the only copy of the endpoints that it waits for.
			if l.c.watches[Cluster].open || len(l.warming) == 0 {
				l.t.Fatalf("the server waits for a client that has answered everything: %s", l.envoy)
			}
			l.now, l.excused = l.c.wakeAt, true
			l.advance()
		}
		l.deliverRequest()
		l.deliverReply()
	}
}

func TestEnvoyEndsWhereAFreshClientDoesAndNeverRoutesToNothing(t *testing.T) {
	forms(t, func(t *testing.T, delta bool) {
		rapid.Check(t, func(t *rapid.T) {
			w := worlds.Draw(t, "world")
			l := newLink(t, newEnvoy(delta, delta && rapid.Bool().Draw(t, "separate hosts")), w)
			reconnects := rapid.Bool().Draw(t, "reconnects")
			for _, step := range rapid.SliceOfN(rapid.IntRange(0, 19), 100, 300).Draw(t, "steps") {
				switch {
				case step < 16 && step%2 == 0:
					l.deliverRequest()
				case step < 16:
					l.deliverReply()
				case step < 18:
					w = worlds.Draw(t, "world")
					l.offer(w)
					l.advance()
				case step == 18:
					l.settle()
				case reconnects:
					t.Log("reconnect")
					// State of the world does not say what it holds, so its first response drops the clusters that are gone.
					l.excused = l.excused || !delta
					l.reconnect()
				}
			}
			l.settle()

			fresh := newLink(t, newEnvoy(false, false), w)
			fresh.settle()
			if l.String() != fresh.String() || !maps.EqualFunc(l.routes(), w.tables, slices.Equal) || len(l.warming) > 0 {
				t.Fatalf("the client has\n%s\nand a fresh one\n%s\nof %v", l.envoy, fresh.envoy, w)
			}
			for i := range l.c.watches {
				if watch := &l.c.watches[i]; len(watch.kept) > 0 || watch.inFlight != nil {
					t.Fatalf("%s has not come to rest: %+v", watch.typ, watch)
				}
			}
		})
	})
}
