package adsclient

import (
	"fmt"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
)

// state is the client's side of the protocol, with no I/O: responses go in and requests come out.
type state struct {
	protocol Protocol
	node     *corev3.Node
	cache    *Cache
	tables   [typeCount]table

	outbox []proto.Message
}

func newState(options Options) *state {
	s := &state{protocol: options.Protocol, node: options.Node.Proto(options.Protocol), cache: options.Cache}
	if s.protocol != GRPC {
		s.tables[CDS] = table{wildcard: true, active: true}
		s.tables[LDS].wildcard, s.tables[VHDS].wildcard = true, true
		return s
	}
	for _, target := range options.Targets {
		s.tables[LDS].addReaders([]*name{s.cache.intern(LDS, target)}, 1)
	}
	s.updateSubscription(LDS)
	s.takeOutbox()
	return s
}

// open returns the first requests of a stream: one for each type that the client has an interest in.
func (s *state) open() []proto.Message {
	for t := range typeCount {
		table := &s.tables[t]
		table.requested, table.nonce = false, ""
		if names := table.names(isSubscribed); len(names) > 0 || table.wildcard && table.active {
			s.request(t, names, nil, false)
		}
	}
	requests := s.takeOutbox()
	if len(requests) > 0 {
		switch first := requests[0].(type) {
		case *discoveryv3.DiscoveryRequest:
			first.Node = s.node
		case *discoveryv3.DeltaDiscoveryRequest:
			first.Node = s.node
		}
	}
	return requests
}

// receive applies a response and returns the requests that follow from it. As with Envoy, subscriptions to what the
// new resources need come before the ACK.
func (s *state) receive(response *Response) ([]proto.Message, error) {
	if err := s.apply(response); err != nil {
		return nil, err
	}
	for _, t := range []Type{RDS, CDS, EDS} { // each may drop readers of the next
		s.updateSubscription(t)
	}
	if response.Type == RDS && s.protocol == Delta {
		for _, r := range response.resources {
			if s.takesHosts(r.name) {
				s.activate(VHDS)
			}
		}
	}
	s.request(response.Type, nil, nil, true)
	if s.protocol != GRPC && s.tables[CDS].complete() && s.tables[EDS].complete() {
		s.activate(LDS)
	}
	return s.takeOutbox(), nil
}

func (s *state) apply(response *Response) error {
	t, table := response.Type, &s.tables[response.Type]
	if !table.requested {
		return fmt.Errorf("%s was not asked for", t)
	}
	table.answered, table.version, table.nonce = true, response.version, response.nonce

	for _, text := range response.Removed {
		if n := s.cache.lookup(t, text); n != nil {
			s.hold(t, n, nil)
		}
	}
	defer func() {
		for _, r := range response.resources {
			table.slot(r.name).listed = false
		}
	}()
	for _, r := range response.resources {
		slot := table.slot(r.name)
		if slot.listed {
			return fmt.Errorf("a %s response has %q twice", t, r.name.text)
		}
		slot.listed = true
		if slot.subscribed || table.wildcard && (t != VHDS || s.takesHosts(r.table)) {
			s.hold(t, r.name, r)
		}
	}
	if s.protocol != Delta && (t == CDS || t == LDS) {
		for r := range table.all() {
			if !table.slot(r.name).listed {
				s.hold(t, r.name, nil)
			}
		}
	}
	return nil
}

// hold replaces the resource of a name. Nil removes it.
func (s *state) hold(t Type, n *name, r *resource) {
	table := &s.tables[t]
	slot := table.slot(n)
	table.setAwaited(slot, false)
	old := slot.held
	if old == r {
		return
	}
	slot.held = r
	s.countReaders(t, old, -1)
	s.countReaders(t, r, +1)

	switch {
	case t == CDS && r != nil && s.protocol != GRPC && (old == nil || old.digest != r.digest):
		// A changed cluster warms again, until its endpoints are sent again.
		for _, endpoints := range r.needs {
			s.tables[EDS].setAwaited(s.tables[EDS].slot(endpoints), true)
		}
	case t == RDS && old != nil && old.usesVHDS && !s.takesHosts(n):
		for host := range s.tables[VHDS].all() {
			if host.table == n {
				s.hold(VHDS, host.name, nil)
			}
		}
	}
}

func (s *state) countReaders(t Type, r *resource, count int32) {
	switch {
	case r == nil:
	case t == CDS || t == LDS:
		s.tables[t.needed()].addReaders(r.needs, count)
	case t == RDS && s.protocol == GRPC:
		for _, host := range r.hosts {
			s.tables[CDS].addReaders(host.needs, count)
		}
	}
}

func (s *state) takesHosts(routeTable *name) bool {
	r := s.tables[RDS].get(routeTable)
	return r != nil && r.usesVHDS
}

// updateSubscription subscribes to names that have gained their first reader and drops those that have lost their last.
func (s *state) updateSubscription(t Type) {
	table := &s.tables[t]
	var added, dropped []string
	for _, n := range table.touched {
		slot := table.slot(n)
		switch wanted := slot.readers > 0; {
		case wanted && !slot.subscribed:
			slot.subscribed = true
			table.setAwaited(slot, true)
			added = append(added, n.text)
		case !wanted && slot.subscribed:
			slot.subscribed = false
			s.hold(t, n, nil)
			dropped = append(dropped, n.text)
		}
	}
	table.touched = nil
	if len(added)+len(dropped) > 0 {
		s.request(t, added, dropped, false)
	}
}

func (s *state) activate(t Type) {
	if !s.tables[t].active {
		s.tables[t].active = true
		s.request(t, nil, nil, false)
	}
}

func (s *state) request(t Type, added, dropped []string, ack bool) {
	table := &s.tables[t]
	first := !table.requested
	table.requested = true
	if s.protocol != Delta {
		request := &discoveryv3.DiscoveryRequest{TypeUrl: typeURLs[t], VersionInfo: table.version, ResponseNonce: table.nonce}
		if !table.wildcard {
			request.ResourceNames = table.names(isSubscribed)
		}
		s.outbox = append(s.outbox, request)
		return
	}
	request := &discoveryv3.DeltaDiscoveryRequest{TypeUrl: typeURLs[t], ResourceNamesSubscribe: added, ResourceNamesUnsubscribe: dropped}
	if ack {
		request.ResponseNonce = table.nonce
	}
	if first {
		request.InitialResourceVersions = map[string]string{}
		for r := range table.all() {
			request.InitialResourceVersions[r.name.text] = r.version
		}
	}
	s.outbox = append(s.outbox, request)
}

func (s *state) takeOutbox() []proto.Message {
	requests := s.outbox
	s.outbox = nil
	return requests
}

func isSubscribed(s *slot) bool { return s.subscribed }
