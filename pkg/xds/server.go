package xds

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"golang.org/x/time/rate"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/status"
)

// Limits on what a client may send.
const (
	MaxRequestBytes = 32 << 20
	MaxNames        = 250_000
)

// admissionWait is how long a new stream may queue before it is told to retry.
const admissionWait = time.Second

// Provider decides who may connect, and supplies their configuration.
type Provider interface {
	// Admit accepts a client, or returns a gRPC status.
	Admit(ctx context.Context, node *corev3.Node, delta bool) (Session, error)
}

// Session is the provider's side of one stream. Its methods are never called concurrently.
type Session interface {
	// Start builds the first snapshot. From then until it is closed, the session calls [Stream.Update].
	// Nothing is sent before the first such call.
	Start(stream *Stream) error
	// Subscribed gives the names of a type after each change. An update made during the call answers them.
	Subscribed(t Type, names iter.Seq[string])
	// KeepWholeTables says that the client must not be sent hostless route tables. The session updates
	// the stream during the call, if it has offered any.
	KeepWholeTables()
	// Unserved passes on a request for any other type URL. It gets no response.
	Unserved(typeURL string, errorDetail *statuspb.Status)
	Close()
}

// Observer is told what streams do. It is called concurrently, and must be quick.
type Observer interface {
	Sent(t Type, bytes int)
	// Accepted gives the time from the receipt of an event to the ACK of a response that it caused.
	Accepted(t Type, delay time.Duration)
	Rejected(nodeID string, t Type, reason string)
}

// Options configure a [Server].
type Options struct {
	Provider Provider
	Observer Observer
	// StreamsPerSecond limits the rate of new streams. It is also the burst.
	StreamsPerSecond int
	// MaxBuilding caps the streams whose first configuration is being built.
	MaxBuilding int
	// Patience is how long one unanswered response holds back those that must follow it.
	Patience time.Duration
	// ResponseTimeout is how long a client may leave a response unanswered, or a new stream unused, before its stream is closed.
	ResponseTimeout time.Duration
}

// Server is the ADS service. One Server may be registered with several gRPC servers.
type Server struct {
	options  Options
	limiter  *rate.Limiter
	building chan struct{}
	waker    waker
}

// NewServer makes a server.
func NewServer(options Options) *Server {
	return &Server{
		options:  options,
		limiter:  rate.NewLimiter(rate.Limit(options.StreamsPerSecond), options.StreamsPerSecond),
		building: make(chan struct{}, options.MaxBuilding),
	}
}

// GRPCServer returns a gRPC server on which ADS is registered. Other services may be added to it.
func (s *Server) GRPCServer(options ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(append(options,
		grpc.ForceServerCodecV2(codec{encoding.GetCodecV2(proto.Name)}),
		grpc.MaxRecvMsgSize(MaxRequestBytes),
		// Fixed windows turn off bandwidth probing, which costs a ping for every ACK.
		grpc.StaticStreamWindowSize(1<<20),
		grpc.StaticConnWindowSize(1<<20),
		// Requests are small, and over TLS each connection keeps its read buffer.
		grpc.ReadBufferSize(4<<10),
	)...)
	description := discoveryv3.AggregatedDiscoveryService_ServiceDesc
	description.Streams = []grpc.StreamDesc{
		s.describe("StreamAggregatedResources", false),
		s.describe("DeltaAggregatedResources", true),
	}
	server.RegisterService(&description, nil)
	return server
}

func (s *Server) describe(method string, delta bool) grpc.StreamDesc {
	return grpc.StreamDesc{
		StreamName: method, ServerStreams: true, ClientStreams: true,
		Handler: func(_ any, wire grpc.ServerStream) error {
			if err := s.serve(wire, delta); !errors.Is(err, io.EOF) {
				return err
			}
			return nil
		},
	}
}

func (s *Server) serve(wire grpc.ServerStream, delta bool) error {
	first := &request{delta: delta, wantNode: true}
	if err := s.pace(wire.Context()); err != nil {
		return err
	}
	if err := s.receiveFirst(wire, first); err != nil {
		return err
	}
	if first.node == nil {
		return status.Error(codes.InvalidArgument, "the first request has no node")
	}
	session, err := s.options.Provider.Admit(wire.Context(), first.node, delta)
	if err != nil {
		return err
	}
	defer session.Close()
	stream := &Stream{
		server: s, wire: wire, delta: delta, nodeID: first.node.GetId(), session: session,
		ended:        make(chan error, 1),
		conversation: newConversation(delta, s.options.Patience),
	}
	if err := s.start(stream); err != nil {
		return err
	}
	return stream.run(first)
}

func (s *Server) pace(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, admissionWait)
	defer cancel()
	// Wait fails at once if the stream's turn would come after the deadline.
	if s.limiter.Wait(ctx) != nil {
		return status.Error(codes.ResourceExhausted, "too many new streams; retry shortly")
	}
	return nil
}

// receiveFirst gives up on a client that opens a stream and says nothing. The handler's return ends the receive.
func (s *Server) receiveFirst(wire grpc.ServerStream, first *request) error {
	received := make(chan error, 1)
	go func() { received <- receive(wire, first) }()
	select {
	case err := <-received:
		return err
	case <-time.After(s.options.ResponseTimeout):
		return status.Errorf(codes.DeadlineExceeded, "no request for %s", s.options.ResponseTimeout)
	}
}

func (s *Server) start(stream *Stream) error {
	select {
	case s.building <- struct{}{}:
		defer func() { <-s.building }()
		return stream.session.Start(stream)
	case <-time.After(admissionWait):
		return status.Error(codes.ResourceExhausted, "too many first configurations are being built; retry shortly")
	}
}

func receive(wire grpc.ServerStream, r *request) error {
	if err := wire.RecvMsg(r); err != nil {
		return err
	}
	return r.err
}
