package traffic

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/xds"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"fairlead/test/adsclient"
	"fairlead/test/rig"
)

// channel is a gRPC client of one target.
type channel struct{ *grpc.ClientConn }

func dialGRPC(t *testing.T, target string, options ...grpc.DialOption) channel {
	conn, err := grpc.NewClient(target, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry(), grpc.WithNoProxy())...)
	rig.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return channel{conn}
}

func (m *mesh) dialXDS(t *testing.T, target string) channel {
	resolver, err := xds.NewXDSResolverWithConfigForTesting([]byte(m.Bootstrap(t, "grpc", "--namespace", "shop", "--name", "proxyless")))
	rig.Check(t, err)
	return dialGRPC(t, "xds:///"+target, grpc.WithResolvers(resolver))
}

// call returns the name of the backend that answered, or the error's text.
func (c channel) call(method string, headers ...string) string {
	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(context.Background(), headers...), patience)
	defer cancel()
	var name wrapperspb.StringValue
	if err := c.Invoke(ctx, "/shop.Shop/"+method, &emptypb.Empty{}, &name); err != nil {
		return err.Error()
	}
	return name.GetValue()
}

// expect waits until ten calls in a row have an outcome.
func (c channel) expect(t *testing.T, want, method string, headers ...string) {
	t.Helper()
	eventually(t, func() error {
		for range 10 {
			if err := contains(c.call(method, headers...), want); err != nil {
				return err
			}
		}
		return nil
	})
}

func testGRPCRoutes(t *testing.T, m *mesh) {
	vip := freshVIP()
	m.put(t, "grpc", service("shop/rpc", vip, m.v1, m.v2.notReady()))
	c := m.dialXDS(t, "rpc:7070")
	c.expect(t, "v1", "Get")
	m.dialXDS(t, fqdn("rpc")+":7070").expect(t, "v1", "Get")

	local, server := listen(t, "127.0.0.1:0"), grpc.NewServer(answerWith("local"))
	go func() { _ = server.Serve(local) }()
	t.Cleanup(server.Stop)
	m.put(t, "named", istio("ServiceEntry", "shop/named", `
  hosts: [named.test]
  resolution: DNS
  ports: [{name: grpc, number: 7070, targetPort: %d, protocol: GRPC}]
  endpoints: [{address: localhost}]`, local.Addr().(*net.TCPAddr).Port))
	m.dialXDS(t, "named.test:7070").expect(t, "local", "Get")

	rpc := service("shop/rpc", vip, m.v1, m.v2)
	m.put(t, "grpc", rpc, versions("rpc"), routes("rpc", `
  - match: [{uri: {exact: /shop.Shop/New}}, {headers: {x-user: {exact: ann}}}]
    route: [{destination: {host: rpc, subset: v2}}]
  - match: [{uri: {exact: /shop.Shop/Split}}]
    route: [{destination: {host: rpc, subset: v1}, weight: 85}, {destination: {host: rpc, subset: v2}, weight: 15}]
  - match: [{uri: {exact: /shop.Shop/Abort}}]
    fault: {abort: {grpcStatus: DATA_LOSS, percentage: {value: 100}}}
    route: [{destination: {host: rpc}}]
  - match: [{uri: {exact: /shop.Shop/Slow}}]
    timeout: 0.01s
    route: [{destination: {host: rpc}}]
  - match: [{uri: {exact: /shop.Shop/Lost}}]
    route: [{destination: {host: rpc, subset: absent}}]
  - match: [{uri: {exact: /shop.Shop/Direct}}]
    directResponse: {status: 403}
  - route: [{destination: {host: rpc, subset: v1}}]`))
	c.expect(t, "v2", "New")
	c.expect(t, "v1", "Get")
	c.expect(t, "v2", "Get", "x-user", "ann")
	c.expect(t, "code = DataLoss", "Abort")
	c.expect(t, "code = DeadlineExceeded", "Slow")
	c.expect(t, "code = Unavailable", "Lost")
	c.expect(t, "code = Unavailable", "Direct")
	expectSplit(t, 72, 97, func(int) string { return c.call("Split") })

	m.put(t, "grpc", rpc, istio("DestinationRule", "shop/rpc", "{host: rpc, trafficPolicy: {loadBalancer: {consistentHash: {httpHeaderName: x-user}}}}"))
	expectSplit(t, 20, 80, func(user int) string {
		if first := c.call("Get", "x-user", strconv.Itoa(user)); c.call("Get", "x-user", strconv.Itoa(user)) == first {
			return first
		}
		return "both"
	})
}

func testGRPCServerThatDials(t *testing.T, m *mesh) {
	listener := listen(t, rig.FreshIP()+":7070")
	var stops atomic.Int32
	server, err := xds.NewGRPCServer(answerWith("served"),
		xds.BootstrapContentsForTesting([]byte(m.Bootstrap(t, "grpc", "--namespace", "shop", "--name", "server"))),
		xds.ServingModeCallback(func(_ net.Addr, change xds.ServingModeChangeArgs) {
			if change.Mode != connectivity.ServingModeServing {
				stops.Add(1)
			}
		}))
	rig.Check(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	own := dialGRPC(t, "passthrough:///"+listener.Addr().String())
	own.expect(t, "served", "Get")

	m.put(t, "second", service("shop/second", freshVIP(), m.v1))
	m.dialXDS(t, "second:7070").expect(t, "v1", "Get")
	late := m.dialXDS(t, "late:7070")
	late.Connect()
	// grpc-go has a stream for each target. This client has one for all, like others and like older versions.
	serving := "xds.istio.io/grpc/lds/inbound/" + listener.Addr().String()
	shared := adsclient.Run(t, m.XDS, adsclient.Options{
		Node: adsclient.Node{Namespace: "shop"}, Protocol: adsclient.GRPC, Targets: []string{serving, "second:7070", "late:7070"},
	})
	holds := func(listeners ...string) {
		t.Helper()
		eventually(t, func() error {
			if got := shared.Names(adsclient.LDS); !slices.Equal(got, listeners) {
				return fmt.Errorf("listeners = %q, want %q", got, listeners)
			}
			return nil
		})
	}
	holds("second:7070", serving)
	m.put(t, "late", service("shop/late", freshVIP(), m.v2))
	late.expect(t, "v2", "Get")
	holds("late:7070", "second:7070", serving)
	if outcome := own.call("Get"); outcome != "served" || stops.Load() > 0 {
		t.Fatalf("the server stopped serving %d times, and a call gave %s", stops.Load(), outcome)
	}
}
