package xds

import (
	"slices"
	"time"
)

// subscribeGrace is how long a client that has accepted new clusters may take to ask for their endpoints.
// Envoy asks before it accepts.
const subscribeGrace = 250 * time.Millisecond

// conversation is the protocol state of one stream. It does no I/O and reads no clock.
//
// Configuration reaches the client in rounds, each of one snapshot, and makes before it breaks:
//  1. New and changed clusters are sent, then their endpoints. Routes do not wait for clusters to warm.
//  2. Once those are accepted, listeners, route tables and virtual hosts are sent.
//  3. Once those are accepted, the clusters that are gone are removed.
//
// Snapshots that arrive during a round merge into the next. Endpoints and secrets are always the newest.
// A refusal counts as an answer, and silence as one after patience has passed. But however slow the client,
// routes do not overtake new clusters that are waiting to be sent.
type conversation struct {
	watches  [typeCount]watch
	patience time.Duration

	latest, round *Snapshot
	phase         phase
	// causes holds, for each type, when the oldest event that it has not caught up with was received.
	causes [typeCount]time.Time

	// warming are the clusters whose endpoints the client has yet to accept.
	warming      *names
	warmingSince time.Time
	// emptyTables are the route tables that were sent, and whose virtual hosts must follow.
	emptyTables *names
	// wholeTables says that the client came with tables that have their hosts in them. Given a hostless one
	// in place of such a table, Envoy would answer 404 until the hosts followed.
	wholeTables bool
	bridge      bridge
	// keptSince is when a client that picks its clusters by name was last left one that is gone.
	keptSince time.Time
	// resumedAt is when an Envoy that already has configuration asked for listeners.
	resumedAt time.Time

	outbox []*response
	// wakeAt is when patience with the client runs out, if anything waits for it.
	wakeAt time.Time
}

type phase uint8

const (
	settled phase = iota
	addingClusters
	switchingRoutes
)

func newConversation(delta bool, patience time.Duration) *conversation {
	c := &conversation{patience: patience}
	for t := range typeCount {
		c.watches[t] = watch{typ: t, delta: delta}
	}
	return c
}

// offer replaces the newest snapshot. Cause is when the oldest event behind it was received.
func (c *conversation) offer(snapshot *Snapshot, cause time.Time) {
	for t := range typeCount {
		if c.latest != nil && snapshot[t] != c.latest[t] && c.watches[t].open && c.causes[t].IsZero() {
			c.causes[t] = cause
		}
	}
	c.latest = snapshot
}

// receive applies a request, and returns the update that it answers, if any.
func (c *conversation) receive(t Type, r *request, now time.Time) (*update, error) {
	w := &c.watches[t]
	first := !w.open
	if err := w.subscribe(r); err != nil {
		return nil, err
	}
	switch {
	case !first:
	case t == Cluster:
		c.phase = settled // A round that began without clusters starts again.
	case t == Endpoint && !c.watches[Cluster].open:
		// Envoy holds back its cluster request while a cluster warms. Whatever versions it has,
		// only endpoints will end that.
		w.owe(w.names)
	case t == Listener && w.wildcard() && (r.hasVersion || len(r.held) > 0 || c.watches[Endpoint].open):
		c.resumedAt = now
	case t == Route && len(r.held) > 0 && !slices.ContainsFunc(r.held, (*Resource).hostless):
		c.wholeTables, c.phase = true, settled // The round may have hostless tables, so it starts again.
	}
	if c.wholeTables {
		// A subscription may be left from earlier hostless tables. An answer would have Envoy rebuild those.
		c.watches[VirtualHost].open = false
	}
	answered := w.answer(r, now)
	if answered != nil && t == Endpoint && w.owed == nil && c.warming.without(w.names) == nil {
		c.warming = nil
	}
	return answered, nil
}

// advance queues every response that may be sent now.
func (c *conversation) advance(now time.Time) {
	c.wakeAt = time.Time{}
	for c.latest != nil {
		if c.phase == settled || c.pulls() {
			c.round, c.phase = c.latest, addingClusters
		}
		c.pushClusters(now, keepAll)
		c.pushEndpoints(now, keepAll)
		c.push(Secret, now, target{set: c.latest[Secret], fallback: c.round[Secret], keep: c.inRound(Secret)})
		c.push(NameTable, now, target{set: c.latest[NameTable]})

		if c.phase == addingClusters && c.clustersAccepted(now) {
			c.phase = switchingRoutes
		}
		if c.phase == addingClusters {
			return
		}
		if c.pushRoutes(now); !c.routesAccepted(now) {
			return
		}
		c.removeUnused(now)
		c.phase = settled
		if c.round == c.latest {
			return
		}
	}
}

func keepAll(*Resource) bool { return true }

// inRound picks, of the resources that the newest snapshot lacks, those that the round still has.
func (c *conversation) inRound(t Type) func(*Resource) bool {
	if c.round[t] == c.latest[t] {
		return nil
	}
	leaving := namesWhere(c.latest[t].since(c.round[t]).removed, (*Resource).Name)
	return func(r *Resource) bool { return leaving.has(r.name) }
}

// pulls reports whether the client fetches the clusters that its routes name, as gRPC does,
// and so keeps its own order.
func (c *conversation) pulls() bool {
	if clusters := &c.watches[Cluster]; clusters.open {
		return !clusters.wildcard()
	}
	return c.resumedAt.IsZero()
}

// push queues a response if the watch has anything to say and nothing in flight.
func (c *conversation) push(t Type, now time.Time, to target) *update {
	w := &c.watches[t]
	if !w.open || w.inFlight != nil {
		return nil
	}
	cause := c.causes[t]
	if to.set == c.latest[t] {
		c.causes[t] = time.Time{}
	}
	if w.sent == to.set && w.owed == nil && len(w.kept) == 0 && w.nonce != 0 {
		return nil
	}
	u := w.next(to)
	encoded := w.encode(&u)
	if encoded == nil {
		return nil
	}
	w.inFlight = &update{changed: u.changed, removed: u.removed, sentAt: now, cause: cause}
	c.outbox = append(c.outbox, encoded)
	return w.inFlight
}

func (c *conversation) pushClusters(now time.Time, keep func(*Resource) bool) {
	keptBefore := len(c.watches[Cluster].kept)
	sent := c.push(Cluster, now, target{set: c.round[Cluster], keep: keep})
	if len(c.watches[Cluster].kept) > keptBefore {
		c.keptSince = now
	}
	if sent == nil {
		return
	}
	// A new or changed cluster warms until endpoints follow it, even if they are the same as before.
	warming := namesWhere(sent.changed, func(r *Resource) string {
		if r.needsEndpoints {
			return r.name
		}
		return ""
	})
	if warming != nil {
		c.watches[Endpoint].owe(warming)
		c.warming, c.warmingSince = c.warming.with(warming), now
	}
}

func (c *conversation) pushEndpoints(now time.Time, keep func(*Resource) bool) {
	c.push(Endpoint, now, target{set: c.latest[Endpoint], fallback: c.round[Endpoint], keep: keep})
}

func (c *conversation) pushRoutes(now time.Time) {
	c.push(Listener, now, target{set: c.round[Listener]})
	if sent := c.push(Route, now, target{set: c.routeTables(now)}); sent != nil {
		c.emptyTables = c.emptyTables.with(namesWhere(where(sent.changed, (*Resource).hostless), (*Resource).Name))
	}
	c.pushVirtualHosts(now)
}

// pushVirtualHosts follows the route tables. Envoy subscribes once for all tables, and silently drops
// the hosts of a table that it does not hold yet, so they are sent after each table is accepted.
func (c *conversation) pushVirtualHosts(now time.Time) {
	hosts, tables := &c.watches[VirtualHost], &c.watches[Route]
	if !hosts.open || hosts.inFlight != nil || !tables.open || tables.inFlight != nil || tables.nonce == 0 {
		return
	}
	if c.emptyTables != nil && !hosts.owed.has(wildcardName) {
		all := c.round[VirtualHost].selectNames(namesOf(wildcardName)).found
		hosts.owe(namesWhere(all, func(r *Resource) string {
			if c.emptyTables.has(r.table()) {
				return r.name
			}
			return ""
		}))
	}
	c.emptyTables = nil
	c.push(VirtualHost, now, target{
		set:      c.round[VirtualHost],
		withhold: func(r *Resource) bool { return !tables.names.has(r.table()) },
		// A table that is gone but still subscribed to serves a draining listener.
		keep: func(r *Resource) bool {
			return tables.names.has(r.table()) && c.round[Route].find(r.table()) == nil
		},
	})
}

func (c *conversation) clustersAccepted(now time.Time) bool {
	clusters, endpoints := &c.watches[Cluster], &c.watches[Endpoint]
	if c.pulls() {
		c.warming = nil
		return true
	}
	if !clusters.open {
		// The Envoy asks for clusters once those that it has are warm. Its old routes serve until then.
		return !c.waitUntil(c.resumedAt.Add(c.patience), now)
	}
	if c.awaits(clusters, now) || c.hasUnsentClusters() {
		return false
	}
	if c.warming != nil {
		deadline := c.warmingSince.Add(c.patience)
		if clusters.inFlight == nil && c.warming.without(endpoints.names) != nil {
			deadline = clusters.answeredAt.Add(subscribeGrace)
		}
		if c.waitUntil(deadline, now) {
			return false
		}
		c.warming = nil
	}
	return true
}

// hasUnsentClusters reports whether the round adds clusters that an unanswered response is holding back.
func (c *conversation) hasUnsentClusters() bool {
	sent := c.watches[Cluster].sent
	changed := c.round[Cluster].since(sent).changed
	return len(changed) > 0 && len(sent.selectNames(namesWhere(changed, (*Resource).Name)).missing) > 0
}

func (c *conversation) routesAccepted(now time.Time) bool {
	if c.round == c.latest && len(c.watches[Cluster].kept)+len(c.watches[Endpoint].kept) == 0 {
		// Nothing waits for the answers, which spares a timer on most pushes.
		return c.watches[Listener].inFlight == nil && c.watches[Route].inFlight == nil && c.watches[VirtualHost].inFlight == nil
	}
	return !c.awaits(&c.watches[Listener], now) && !c.awaits(&c.watches[Route], now) && !c.awaits(&c.watches[VirtualHost], now)
}

// removeUnused removes the clusters that left the snapshot, and then their endpoints.
func (c *conversation) removeUnused(now time.Time) {
	clusters := &c.watches[Cluster]
	for _, t := range [...]Type{Listener, Route, VirtualHost} {
		if w := &c.watches[t]; w.open && w.sent != c.round[t] {
			return // A silent client still has the old routes.
		}
	}
	// gRPC accepts a route at once, but uses the old cluster until it has fetched the new one.
	if len(clusters.kept) > 0 && c.pulls() && c.waitUntil(c.keptSince.Add(c.patience), now) {
		return
	}
	c.pushClusters(now, nil)
	if len(clusters.kept) == 0 && clusters.inFlight == nil {
		c.pushEndpoints(now, c.inRound(Endpoint))
	}
}

// awaits reports whether a response is unanswered, and patience with it has not run out.
func (c *conversation) awaits(w *watch, now time.Time) bool {
	return w.inFlight != nil && c.waitUntil(w.inFlight.sentAt.Add(c.patience), now)
}

// waitUntil reports whether a deadline is still ahead, and if so asks to be woken then.
func (c *conversation) waitUntil(deadline, now time.Time) bool {
	if !now.Before(deadline) {
		return false
	}
	if c.wakeAt.IsZero() || deadline.Before(c.wakeAt) {
		c.wakeAt = deadline
	}
	return true
}

// unanswered returns a type whose response was sent before the given time and is still unanswered.
func (c *conversation) unanswered(before time.Time) (Type, bool) {
	for t := range typeCount {
		if u := c.watches[t].inFlight; u != nil && u.sentAt.Before(before) {
			return t, true
		}
	}
	return 0, false
}
