package xds

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

const responseTimeout = time.Minute

// harness is a server on real gRPC and a fake clock. It is also the server's provider and observer.
type harness struct {
	t     *testing.T
	delta bool
	conn  *grpc.ClientConn
	// built holds up the first build of the nodes named "heavy" until it is closed.
	built chan struct{}

	mu       sync.Mutex
	snapshot *Snapshot
	streams  map[*Stream]bool
	events   []string
}

func serve(t *testing.T, test func(*harness)) {
	forms(t, func(t *testing.T, delta bool) {
		synctest.Test(t, func(t *testing.T) {
			h := &harness{t: t, delta: delta, built: make(chan struct{}), snapshot: snapshotOf("cds:a=1 lds:l=1"), streams: map[*Stream]bool{}}
			server := NewServer(Options{
				Provider: h, Observer: h, StreamsPerSecond: 20, MaxBuilding: 2, Patience: patience, ResponseTimeout: responseTimeout,
			}).GRPCServer()
			listener := bufconn.Listen(1 << 20)
			go func() { _ = server.Serve(listener) }()
			defer server.Stop()
			h.conn = must(grpc.NewClient("passthrough:///memory", grpc.WithTransportCredentials(insecure.NewCredentials()),
				grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
				grpc.WithStaticStreamWindowSize(64<<10), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1<<30))))
			test(h)
			check(h.conn.Close())
			h.wantStreams(0)
		})
	})
}

func (h *harness) offer(spec string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.snapshot = snapshotOf(spec)
	for stream := range h.streams {
		stream.Update(h.snapshot, new(time.Now()))
	}
}

func (h *harness) note(format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, fmt.Sprintf(format, args...))
}

func (h *harness) wantEvents(want ...string) {
	h.t.Helper()
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.Equal(h.events, want) {
		h.t.Errorf("events are %q, want %q", h.events, want)
	}
	h.events = nil
}

func (h *harness) wantStreams(want int) {
	h.t.Helper()
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.streams) != want {
		h.t.Errorf("%d sessions are open, want %d", len(h.streams), want)
	}
}

func (h *harness) Sent(Type, int)                       {}
func (h *harness) Accepted(t Type, delay time.Duration) { h.note("%s accepted after %s", t, delay) }
func (h *harness) Rejected(node string, t Type, reason string) {
	h.note("%s refused %s: %s", node, t, reason)
}

func (h *harness) Admit(_ context.Context, node *corev3.Node, _ bool) (Session, error) {
	if node.GetId() == "stranger" {
		return nil, status.Error(codes.PermissionDenied, "not one of ours")
	}
	return &session{harness: h, node: node.GetId()}, nil
}

type session struct {
	*harness
	node   string
	stream *Stream
}

func (s *session) Start(stream *Stream) error {
	if s.node == "heavy" {
		<-s.built
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stream, s.streams[stream] = stream, true
	stream.Update(s.snapshot, nil)
	return nil
}

// Subscribed gives the node "lazy" the listeners that it names, as is done for gRPC.
func (s *session) Subscribed(_ Type, names iter.Seq[string]) {
	if s.node == "lazy" {
		s.stream.Update(snapshotOf("lds:"+strings.Join(slices.Sorted(names), "=1 lds:")+"=1"), nil)
	}
}

func (*session) KeepWholeTables() {}

func (s *session) Unserved(url string, detail *statuspb.Status) {
	s.note("%s: %s", url, detail.GetMessage())
}

func (s *session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.streams, s.stream)
}

type client struct {
	*harness
	grpc.ClientStream
}

func (h *harness) open(asks ...ask) client {
	method := discoveryv3.AggregatedDiscoveryService_StreamAggregatedResources_FullMethodName
	if h.delta {
		method = discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResources_FullMethodName
	}
	c := client{h, must(h.conn.NewStream(h.t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method))}
	for _, a := range asks {
		c.send(a)
	}
	return c
}

// send leaves errors to the next receive, which has the status.
func (c client) send(a ask) { _ = c.SendMsg(a.message(c.delta)) }

func (c client) sendBytes(data []byte) {
	message := &emptypb.Empty{}
	message.ProtoReflect().SetUnknown(data)
	_ = c.SendMsg(message)
}

func (c client) receive() (reply, error) {
	message := newResponseMessage(c.delta)
	err := c.RecvMsg(message)
	return replyOf(message), err
}

func (c client) gets(want string) reply {
	c.t.Helper()
	r, err := c.receive()
	if err != nil || r.String() != want {
		c.t.Fatalf("received %.100q, %v; want %.100q", r, err, want)
	}
	return r
}

func (c client) ack(r reply) { c.send(ask{typ: r.typ, nonce: r.nonce}) }

func (c client) endsWith(code codes.Code, text string) {
	c.t.Helper()
	if r, err := c.receive(); status.Code(err) != code || !strings.Contains(status.Convert(err).Message(), text) {
		c.t.Errorf("received %.100q, %v; want %s with %q", r, err, code, text)
	}
}

func TestOnlyTheFirstRequestNeedsANode(t *testing.T) {
	serve(t, func(h *harness) {
		c := h.open(ask{typ: Cluster, node: "n"}, ask{typ: Listener})
		c.ack(c.gets("cds a=1"))
		c.gets("lds l=1")
		check(c.CloseSend())
		if _, err := c.receive(); !errors.Is(err, io.EOF) {
			h.t.Errorf("a stream that the client finished ended with %v", err)
		}
	})
}

func TestAnUpdateMadeOnSubscriptionAnswersIt(t *testing.T) {
	serve(t, func(h *harness) {
		h.open(ask{typ: Listener, node: "lazy", names: []string{"x", "y"}}).gets("lds x=1 y=1")
	})
}

func TestObserverAndSessionHearWhatTheClientSays(t *testing.T) {
	serve(t, func(h *harness) {
		c := h.open(ask{typ: Cluster, node: "n"})
		c.ack(c.gets("cds a=1"))
		h.wantEvents()

		h.offer("cds:a=2")
		second := c.gets("cds a=2")
		h.offer("cds:a=3")
		time.Sleep(time.Second)
		c.ack(second)
		third := c.gets("cds a=3")
		time.Sleep(time.Second)
		c.ack(third)
		h.wantEvents("cds accepted after 1s", "cds accepted after 2s")

		// Envoy may cut its reason in the middle of a character.
		h.offer("cds:a=4")
		nack := must(proto.Marshal(ask{typ: Cluster, nonce: c.gets("cds a=4").nonce, refusal: "bad é"}.message(h.delta)))
		c.sendBytes([]byte(strings.Replace(string(nack), "é", " \xc3", 1)))
		h.wantEvents("n refused cds: bad  ?")

		c.sendBytes([]byte(strings.Replace(string(nack), "v3.Cluster", "v9.Cluster", 1)))
		h.wantEvents(urlPrefix + "envoy.config.cluster.v9.Cluster: bad é")
		h.offer("cds:a=5")
		c.gets("cds a=5")
	})
}

func TestBadStreamsGetAClearStatusAndOthersGoOn(t *testing.T) {
	names := make([]string, MaxNames+1)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	serve(t, func(h *harness) {
		good := h.open(ask{typ: Cluster, node: "n"})
		good.ack(good.gets("cds a=1"))

		h.open(ask{typ: Cluster}).endsWith(codes.InvalidArgument, "no node")
		h.open(ask{typ: Cluster, node: "stranger"}).endsWith(codes.PermissionDenied, "not one of ours")
		h.open(ask{typ: Secret, node: strings.Repeat("n", MaxRequestBytes)}).endsWith(codes.ResourceExhausted, "larger than max")
		h.open(ask{typ: Secret, node: "n", names: names}).endsWith(codes.ResourceExhausted, "250000 names")
		h.open().endsWith(codes.DeadlineExceeded, "no request")
		for data, text := range map[string]string{"\x1a\x7fcut short": "malformed", "": "no type URL"} {
			c := h.open(ask{typ: Secret, node: "n"})
			c.gets("sds")
			c.sendBytes([]byte(data))
			c.endsWith(codes.InvalidArgument, text)
		}
		if h.delta {
			c := h.open(ask{typ: Secret, node: "n", names: names[1:]})
			c.gets("sds")
			c.send(ask{typ: Secret, names: names[:1]})
			c.endsWith(codes.ResourceExhausted, "250000 names")
		}

		h.wantStreams(1)
		h.offer("cds:a=2")
		good.gets("cds a=2")
	})
}

func TestASilentClientIsWaitedForAndThenClosed(t *testing.T) {
	serve(t, func(h *harness) {
		start := time.Now()
		c := h.open(ask{typ: Cluster, node: "n"}, ask{typ: Listener})
		c.gets("cds a=1")
		if c.gets("lds l=1"); time.Since(start) != patience {
			h.t.Errorf("listeners came after %s", time.Since(start))
		}
		c.endsWith(codes.DeadlineExceeded, "no answer to a cds response")
		if waited := time.Since(start); waited < responseTimeout || waited > responseTimeout*3/2 {
			h.t.Errorf("the stream was closed after %s", waited)
		}
	})
}

func TestAClientThatStopsReadingDelaysNobodyAndIsClosed(t *testing.T) {
	serve(t, func(h *harness) {
		large := strings.Repeat("x", 1<<20)
		others := " eds:e=" + large + " sds:s=" + large + " nds:n=" + large
		h.offer("cds:a=0" + others)
		frozen := h.open(ask{typ: Endpoint, node: "n", names: []string{"e"}}, ask{typ: Secret, names: []string{"s"}}, ask{typ: NameTable})
		live := h.open(ask{typ: Cluster, node: "n"})
		live.ack(live.gets("cds a=0"))

		// Its requests are still read while the send is blocked.
		synctest.Wait()
		frozen.sendBytes([]byte(strings.Replace(string(must(proto.Marshal(ask{typ: Route}.message(h.delta)))), "v3", "v9", 1)))
		h.wantEvents(urlPrefix + "envoy.config.route.v9.RouteConfiguration: ")

		start := time.Now()
		for i := range 100 {
			h.offer(fmt.Sprint("cds:a=", i+1))
			live.ack(live.gets(fmt.Sprint("cds a=", i+1)))
		}
		if time.Since(start) != 0 {
			h.t.Errorf("the live client waited %s", time.Since(start))
		}
		h.wantStreams(2)
		time.Sleep(2 * responseTimeout)
		h.wantStreams(1)
	})
}

func TestNewStreamsAreRateLimited(t *testing.T) {
	serve(t, func(h *harness) {
		start := time.Now()
		var clients []client
		for range 100 {
			clients = append(clients, h.open(ask{typ: Cluster, node: "n"}))
		}
		outcomes := map[codes.Code]int{}
		for _, c := range clients {
			_, err := c.receive()
			outcomes[status.Code(err)]++
		}
		// The burst is served at once, and a second's worth more in turn. The last of those races its deadline.
		served := outcomes[codes.OK]
		if served < 39 || served > 40 || served+outcomes[codes.ResourceExhausted] != 100 || time.Since(start) > admissionWait {
			h.t.Errorf("after %s, the outcomes are %v", time.Since(start), outcomes)
		}
		time.Sleep(time.Second)
		h.open(ask{typ: Cluster, node: "n"}).gets("cds a=1")
	})
}

func TestFirstBuildsAreCapped(t *testing.T) {
	serve(t, func(h *harness) {
		connected := h.open(ask{typ: Cluster, node: "n"})
		connected.ack(connected.gets("cds a=1"))
		building := []client{h.open(ask{typ: Cluster, node: "heavy"}), h.open(ask{typ: Cluster, node: "heavy"})}
		synctest.Wait()
		h.open(ask{typ: Cluster, node: "n"}).endsWith(codes.ResourceExhausted, "retry")
		h.offer("cds:a=2")
		connected.gets("cds a=2")

		close(h.built)
		for _, c := range append(building, h.open(ask{typ: Cluster, node: "n"})) {
			c.gets("cds a=2")
		}
	})
}
