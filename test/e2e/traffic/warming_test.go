package traffic

import (
	"bytes"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"

	"fairlead/pkg/xds"
	"fairlead/test/rig"
	"fairlead/test/site"
)

// relay passes ADS streams on to a server. An Empty keeps all that it does not know, so it carries any message.
type relay struct {
	address string
	// holding has the relay withhold the next endpoints until cut gets a value, and then break the stream.
	holding atomic.Bool
	cut     chan struct{}
	// addition, if it is set, is merged into the first request of each stream.
	addition atomic.Pointer[[]byte]
}

func startRelay(t *testing.T, to string) *relay {
	listener, upstream := listen(t, rig.FreshIP()+":15010"), dialGRPC(t, "passthrough:///"+to)
	r := &relay{address: listener.Addr().String(), cut: make(chan struct{}, 1)}
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, down grpc.ServerStream) error {
		method, _ := grpc.MethodFromServerStream(down)
		up, err := upstream.NewStream(down.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
		if err != nil {
			return err
		}
		go func() {
			var request emptypb.Empty
			for addition := r.addition.Load(); down.RecvMsg(&request) == nil; addition = nil {
				if message := request.ProtoReflect(); addition != nil {
					message.SetUnknown(append(message.GetUnknown(), *addition...))
				}
				if up.SendMsg(&request) != nil {
					return
				}
			}
		}()
		return r.passResponses(up, down)
	}))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return r
}

func (r *relay) passResponses(up grpc.ClientStream, down grpc.ServerStream) error {
	for {
		var response emptypb.Empty
		if err := up.RecvMsg(&response); err != nil {
			return err
		}
		if bytes.Contains(response.ProtoReflect().GetUnknown(), []byte(xds.Endpoint.URL())) && r.holding.Swap(false) {
			select {
			case <-r.cut:
			case <-down.Context().Done():
			}
			return errors.New("cut by the test")
		}
		if err := down.SendMsg(&response); err != nil {
			return err
		}
	}
}

func TestChangedClusterFinishesWarming(t *testing.T) {
	t.Parallel()
	m := newMesh(t, site.Directory(t))
	m.put(t, "warm", service("shop/warm", freshVIP(), m.v1))
	seconds := 20
	for _, protocol := range []string{"delta", "sotw"} {
		r := startRelay(t, m.XDS)
		p := m.startSidecar(t, protocol, "--xds-address", r.address)
		p.expect(t, probe{host: "warm", want: "v1"})
		calls := p.startLoad(t, probe{host: "warm"})
		awaitWarming := func(want bool) {
			t.Helper()
			eventually(t, func() error {
				if count := p.stat(t, `^cluster_manager\.warming_clusters$`); (count > 0) != want {
					return fmt.Errorf("%s has %d clusters that warm", protocol, count)
				}
				return nil
			})
		}
		for _, breaks := range []bool{false, true} {
			seconds++
			r.holding.Store(breaks)
			m.put(t, "timeout", istio("DestinationRule", "shop/warm", "{host: warm, trafficPolicy: {connectionPool: {tcp: {connectTimeout: %ds}}}}", seconds))
			if breaks {
				awaitWarming(true)
				r.cut <- struct{}{}
			}
			p.shows(t, "/config_dump?resource=dynamic_active_clusters", fmt.Sprintf(`"connect_timeout": "%ds"`, seconds))
			awaitWarming(false)
		}
		calls.finish(t, "v1")
		if timeouts := p.stat(t, `init_fetch_timeout$`); timeouts > 0 {
			t.Errorf("%s gave up waiting %d times", protocol, timeouts)
		}
	}
	m.RequireNoNACK(t)
}

func TestAnEnvoyThatArrivesWithWholeTablesKeepsThem(t *testing.T) {
	t.Parallel()
	m := newMesh(t, site.Directory(t))
	vip := freshVIP()
	m.put(t, "whole", service("shop/whole", vip, m.v1))
	// The first stream stands for one to a control plane that has no VHDS.
	wholeTables, err := proto.Marshal(&discoveryv3.DeltaDiscoveryRequest{Node: &corev3.Node{
		Metadata: &structpb.Struct{Fields: map[string]*structpb.Value{"WHOLE_ROUTE_TABLES": structpb.NewStringValue("true")}},
	}})
	rig.Check(t, err)
	r := startRelay(t, m.XDS)
	r.addition.Store(&wholeTables)
	p := m.startSidecar(t, "delta", "--xds-address", r.address)
	calls := p.startLoad(t, probe{host: "whole"})
	calls.await(t, "v1")

	r.addition.Store(nil)
	r.holding.Store(true)
	r.cut <- struct{}{}
	m.put(t, "whole", service("shop/whole", vip, m.v2))
	calls.await(t, "v2")
	m.put(t, "later", service("shop/later", freshVIP(), m.v1))
	p.expect(t, probe{host: "later", want: "v1"})
	calls.finish(t, "v1", "v2")
	if routes, err := p.Admin("/config_dump?resource=dynamic_route_configs"); err != nil || contains(routes, `"vhds"`) == nil {
		t.Errorf("the sidecar was moved to VHDS (%v): %s", err, routes)
	}
	m.RequireNoNACK(t)
}
