package xds

import (
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Stream is one client's ADS stream.
//
// One goroutine receives. Another lasts as long as there is something to send, so that a blocked send never
// stops requests from being read. Either may advance the conversation, under mu.
type Stream struct {
	server  *Server
	wire    grpc.ServerStream
	delta   bool
	nodeID  string
	session Session

	// Update takes no lock, so that a provider never waits for a stream.
	offered atomic.Pointer[Snapshot]
	cause   atomic.Pointer[time.Time]
	queued  atomic.Bool
	ended   chan error

	mu           sync.Mutex
	conversation *conversation
	sending      bool
	closed       bool
	timer        *time.Timer
	timerAt      time.Time
}

// Update gives the stream a newer snapshot, and never blocks. Cause, which may be nil, is when the event
// behind it was received.
func (s *Stream) Update(snapshot *Snapshot, cause *time.Time) {
	s.cause.CompareAndSwap(nil, cause)
	s.offered.Store(snapshot)
	s.enqueue()
}

// End closes the stream with a gRPC status.
func (s *Stream) End(err error) {
	select {
	case s.ended <- err:
	default:
	}
}

func (s *Stream) enqueue() {
	if !s.queued.Swap(true) {
		s.server.waker.add(s)
	}
}

// run serves the stream until it ends. Only the handler's return interrupts a blocked send or receive,
// so it does neither itself.
func (s *Stream) run(first *request) error {
	s.mu.Lock()
	s.timerAt = time.Now().Add(s.server.options.ResponseTimeout)
	s.timer = time.AfterFunc(time.Until(s.timerAt), s.onTimer)
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.closed = true
		s.timer.Stop()
	}()
	go func() { s.End(s.receiveLoop(first)) }()
	return <-s.ended
}

func (s *Stream) receiveLoop(r *request) error {
	for {
		if err := s.handle(r); err != nil {
			return err
		}
		*r = request{delta: s.delta}
		if err := receive(s.wire, r); err != nil {
			return err
		}
	}
}

func (s *Stream) handle(r *request) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	t, served := typeOf(r.typeURL)
	if !served {
		if r.typeURL == "" {
			return status.Error(codes.InvalidArgument, "the request has no type URL")
		}
		s.session.Unserved(r.typeURL, r.errorDetail)
		return nil
	}

	now := time.Now()
	w := &s.conversation.watches[t]
	before, wholeBefore := w.names, s.conversation.wholeTables
	answered, err := s.conversation.receive(t, r, now)
	if err != nil {
		return err
	}
	if s.conversation.wholeTables != wholeBefore {
		s.session.KeepWholeTables()
	}
	if w.names != before {
		s.session.Subscribed(t, w.names.explicit())
	}
	switch {
	case answered == nil:
	case r.errorDetail != nil:
		s.server.options.Observer.Rejected(s.nodeID, t, r.errorDetail.GetMessage())
	case !answered.cause.IsZero():
		s.server.options.Observer.Accepted(t, now.Sub(answered.cause))
	}
	if s.hasWork(now) {
		go func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.sendAll()
		}()
	}
	return nil
}

// wake looks at a new snapshot, or at a deadline that has passed.
func (s *Stream) wake() {
	s.queued.Store(false)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasWork(time.Now()) {
		s.sendAll()
	}
}

// hasWork reports whether there are responses to send, in which case the caller must see to [Stream.sendAll].
// While some are being sent, no more are queued, whatever the client does.
func (s *Stream) hasWork(now time.Time) bool {
	if s.sending || s.closed {
		return false
	}
	s.advance(now)
	s.sending = len(s.conversation.outbox) > 0
	return s.sending
}

// sendAll is called with mu held, and releases it while it writes.
func (s *Stream) sendAll() {
	for more := true; more; more = s.hasWork(time.Now()) {
		batch := s.conversation.outbox
		s.mu.Unlock()
		for _, r := range batch {
			size := r.buffers.Len()
			if err := s.wire.SendMsg(r); err != nil {
				s.End(err)
				break
			}
			s.server.options.Observer.Sent(r.typ, size)
		}
		clear(batch)
		s.mu.Lock()
		s.conversation.outbox, s.sending = batch[:0], false
	}
}

// advance is called with mu held.
func (s *Stream) advance(now time.Time) {
	if snapshot := s.offered.Swap(nil); snapshot != nil {
		var cause time.Time
		if at := s.cause.Swap(nil); at != nil {
			cause = *at
		}
		s.conversation.offer(snapshot, cause)
	}
	s.conversation.advance(now)
	if at := s.conversation.wakeAt; !at.IsZero() && at.Before(s.timerAt) && !s.closed {
		s.timerAt = at
		s.timer.Reset(at.Sub(now))
	}
}

// onTimer ends a frozen client's stream, and has a live one look at its deadlines.
func (s *Stream) onTimer() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	now, timeout := time.Now(), s.server.options.ResponseTimeout
	if t, frozen := s.conversation.unanswered(now.Add(-timeout)); frozen {
		s.End(status.Errorf(codes.DeadlineExceeded, "no answer to a %s response for %s", t, timeout))
		return
	}
	s.timerAt = now.Add(timeout / 2)
	s.timer.Reset(timeout / 2)
	if !s.conversation.wakeAt.IsZero() {
		s.enqueue()
	}
}

// explicit yields the names other than the wildcard.
func (n *names) explicit() iter.Seq[string] {
	return func(yield func(string) bool) {
		for name := range n.all() {
			if name != wildcardName && !yield(name) {
				return
			}
		}
	}
}
