// Package adsclient simulates the ADS side of Envoy and of proxyless gRPC, for tests and the benchmark. A client
// subscribes to what its resources refer to, ACKs everything and reconnects with what it holds. Clients that share a
// [Cache] are cheap enough for thousands to run beside the server that they measure.
package adsclient

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"fairlead/test/rig"
)

// Protocol is the kind of client to simulate.
type Protocol int

// Delta and SotW are Envoy over delta and state-of-the-world ADS. GRPC is a proxyless gRPC client.
const (
	Delta Protocol = iota
	SotW
	GRPC
)

func (p Protocol) String() string { return [...]string{"delta", "sotw", "grpc"}[p] }

// Options describes a client.
type Options struct {
	Node     Node
	Protocol Protocol
	Targets  []string    // the listeners that a gRPC client asks for, each "host:port"
	TLS      *tls.Config // nil for plaintext
	Token    string      // a bearer token
	Cache    *Cache      // by default the client's own

	// OnResponse replaces the log. It is called after each response has been applied, and may call the client's
	// queries.
	OnResponse func(*Client, Response)
}

const (
	// Envoy's windows are this large and fixed, so it sends no pings to estimate the bandwidth.
	streamWindow     = 16 << 20
	connectionWindow = 24 << 20
	// Envoy's first retry comes within this time too, but it then backs off, which would only slow tests down.
	retryWithin = 500 * time.Millisecond
)

// Client is one simulated proxy. Its queries may be called from any goroutine. The messages that they return are
// shared and must not be changed.
type Client struct {
	options    Options
	disconnect func()

	mu      sync.Mutex
	state   *state
	log     []Response
	streams int
	err     error
}

// New returns a client that holds nothing and is not yet connected.
func New(options Options) *Client {
	if options.Cache == nil {
		options.Cache = NewCache()
	}
	return &Client{options: options, state: newState(options), disconnect: func() {}}
}

// Run connects a new client for the length of a test.
func Run(t testing.TB, address string, options Options) *Client {
	t.Helper()
	c := New(options)
	rig.Check(t, c.Connect(address))
	t.Cleanup(c.Disconnect)
	return c
}

// Connect leaves the current server, if any, and keeps a stream open to the one at address, on a connection of its
// own. It does not wait.
func (c *Client) Connect(address string) error {
	c.Disconnect()
	transport := insecure.NewCredentials()
	if c.options.TLS != nil {
		transport = credentials.NewTLS(c.options.TLS)
	}
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(transport),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(connectionWindow),
		grpc.WithWriteBufferSize(16<<10),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{BaseDelay: retryWithin / 5, Multiplier: 2, MaxDelay: retryWithin}, MinConnectTimeout: rig.Patience,
		}),
		grpc.WithDisableRetry(), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	if c.options.Token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.options.Token)
	}
	var running sync.WaitGroup
	running.Go(func() { c.keepStreaming(ctx, conn) })
	c.disconnect = func() {
		cancel()
		running.Wait()
		_ = conn.Close()
	}
	return nil
}

// Disconnect closes the connection. The client keeps what it holds.
func (c *Client) Disconnect() { c.disconnect() }

func (c *Client) keepStreaming(ctx context.Context, conn *grpc.ClientConn) {
	for {
		err := c.stream(ctx, conn)
		if ctx.Err() != nil {
			return
		}
		c.mu.Lock()
		c.err = err
		c.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(rand.N(retryWithin)):
		}
	}
}

func (c *Client) stream(ctx context.Context, conn *grpc.ClientConn) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	delta, method := c.options.Protocol == Delta, discoveryv3.AggregatedDiscoveryService_StreamAggregatedResources_FullMethodName
	if delta {
		method = discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResources_FullMethodName
	}
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method,
		grpc.ForceCodecV2(newCodec(c.options.Cache, delta)), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.streams++
	requests := c.state.open()
	c.mu.Unlock()
	for {
		for _, request := range requests {
			// EOF means that the server has ended the stream, and receiving tells why.
			if err := stream.SendMsg(request); err != nil && !errors.Is(err, io.EOF) {
				return err
			}
		}
		var response Response
		if err := stream.RecvMsg(&response); err != nil {
			return err
		}
		if requests, err = c.receive(&response); err != nil {
			return err
		}
		if c.options.OnResponse != nil {
			c.options.OnResponse(c, response)
		}
	}
}

func (c *Client) receive(response *Response) ([]proto.Message, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.options.OnResponse == nil {
		c.log = append(c.log, *response)
	}
	return c.state.receive(response)
}

// Await fails the test unless check returns nil in time.
func (c *Client) Await(t testing.TB, check func() error) {
	t.Helper()
	rig.Eventually(t, func() error {
		err := check()
		if streamErr := c.Err(); err != nil && streamErr != nil {
			return fmt.Errorf("%w; a stream ended with: %w", err, streamErr)
		}
		return err
	})
}
