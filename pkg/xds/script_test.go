package xds

import (
	"slices"
	"strings"
	"testing"
	"time"
)

const patience = 5 * time.Second

// script plays the client of a conversation. Each step must be followed by what it makes the server send,
// if anything, so a test also pins what is not sent.
type script struct {
	t     *testing.T
	delta bool
	c     *conversation
	now   time.Time

	names   [typeCount][]string
	nonces  [typeCount]string
	pending []string
}

type scripts map[string]func(*script)

func (all scripts) run(t *testing.T) {
	for name, play := range all {
		t.Run(name, func(t *testing.T) { forms(t, func(t *testing.T, delta bool) { playScript(t, delta, play) }) })
	}
}

func playScript(t *testing.T, delta bool, play func(*script)) {
	s := &script{t: t, delta: delta, c: newConversation(delta, patience), now: time.Unix(1, 0)}
	play(s)
	s.gets()
}

func (s *script) step(do func()) *script {
	s.t.Helper()
	s.gets()
	do()
	s.c.advance(s.now)
	for _, r := range takeReplies(s.c, s.delta) {
		if r.nonce == "" || r.nonce == s.nonces[r.typ] {
			s.t.Fatalf("%s has the nonce %q", r, r.nonce)
		}
		s.nonces[r.typ], s.pending = r.nonce, append(s.pending, r.String())
	}
	return s
}

// gets checks the responses to the last step. Only state of the world has the words in brackets,
// and only delta has removals, which start with a minus.
func (s *script) gets(want ...string) {
	s.t.Helper()
	for i, response := range want {
		words := slices.DeleteFunc(strings.Fields(response), func(word string) bool {
			return s.delta && word[0] == '[' || !s.delta && word[0] == '-'
		})
		want[i] = strings.NewReplacer("[", "", "]", "").Replace(strings.Join(words, " "))
	}
	if !slices.Equal(s.pending, want) {
		s.t.Fatalf("the server sent %q, want %q", s.pending, want)
	}
	s.pending = nil
}

func (s *script) offer(spec string) *script {
	s.t.Helper()
	return s.step(func() { s.c.offer(snapshotOf(spec), s.now) })
}

func (s *script) send(a ask) *script {
	s.t.Helper()
	return s.step(func() { must(s.c.receive(a.typ, a.decoded(s.delta), s.now)) })
}

// change sends a request whose names are the whole subscription, in either form.
func (s *script) change(a ask) *script {
	s.t.Helper()
	before := s.names[a.typ]
	if s.names[a.typ] = a.names; s.delta {
		a.names, a.dropped = minus(a.names, before), minus(before, a.names)
	}
	return s.send(a)
}

func (s *script) subscribe(t Type, names ...string) *script {
	s.t.Helper()
	return s.change(ask{typ: t, names: names})
}

// resume subscribes as a client that holds all of a type in a snapshot.
func (s *script) resume(spec string, t Type, names ...string) *script {
	s.t.Helper()
	held := map[string]string{}
	for r := range snapshotOf(spec)[t].All() {
		held[r.name] = r.version
	}
	return s.change(ask{typ: t, names: names, held: held})
}

func (s *script) ack(t Type) *script {
	s.t.Helper()
	return s.change(ask{typ: t, names: s.names[t], nonce: s.nonces[t]})
}

func (s *script) nack(t Type) *script {
	s.t.Helper()
	return s.change(ask{typ: t, names: s.names[t], nonce: s.nonces[t], refusal: "no"})
}

// wait lets time pass, but like a stream, looks at the conversation only if it asked to be woken.
func (s *script) wait(d time.Duration) *script {
	s.t.Helper()
	if s.now = s.now.Add(d); s.c.wakeAt.IsZero() || s.now.Before(s.c.wakeAt) {
		return s
	}
	return s.step(func() {})
}

// A route to one cluster, and the same route moved to another.
const (
	routedToA = "cds:a=1 eds:a=1 lds:l=1 rds:r=a"
	routedToB = "cds:b=1 eds:b=1 lds:l=1 rds:r=b"
)

// startEnvoy takes routedToA in the order in which Envoy starts.
func (s *script) startEnvoy() {
	s.t.Helper()
	s.offer(routedToA)
	s.subscribe(Cluster).gets("cds a=1")
	s.subscribe(Endpoint, "a").gets("eds a=1")
	s.ack(Endpoint).ack(Cluster)
	s.subscribe(Listener).gets("lds l=1")
	s.subscribe(Route, "r").gets("rds r=a")
	s.ack(Listener).ack(Route)
}
