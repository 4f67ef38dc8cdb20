package adsclient_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http/httptest"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"fairlead/test/adsclient"
	"fairlead/test/rig"
)

func TestDeltaSubscribesAsEnvoyDoes(t *testing.T) {
	s, c := connect(t, adsclient.Options{})
	s.expect("Cluster node")
	s.send(cluster("a"), cluster("b"), &clusterv3.Cluster{Name: "static"})
	s.expect("ClusterLoadAssignment +a +b", "Cluster ack")
	s.send(endpoints("a"), endpoints("unwanted"))
	s.expect("ClusterLoadAssignment ack") // listeners wait for b
	s.send(endpoints("b"))
	s.expect("ClusterLoadAssignment ack", "Listener")
	s.send(listener(t, "l", "80"))
	s.expect("RouteConfiguration +80", "Listener ack")
	s.send(&routev3.RouteConfiguration{Name: "80", Vhds: &routev3.Vhds{}, VirtualHosts: []*routev3.VirtualHost{host("inline", "a")}})
	s.expect("VirtualHost", "RouteConfiguration ack")
	if c.Synced() == nil {
		t.Error("synced without virtual hosts")
	}
	s.send(host("80/x", "b"), host("81/y", "b"))
	s.expect("VirtualHost ack")
	rig.Check(t, c.Synced())
	equal(t, c.Names(adsclient.EDS), []string{"a", "b"})
	equal(t, c.Names(adsclient.VHDS), []string{"80/x"})
	equal(t, len(c.RouteTable("80").GetVirtualHosts()), 2)
	equal(t, adsclient.ClustersOf(c.VirtualHost("80", "inline.test")), []string{"a"})
	equal(t, adsclient.ClustersOf(c.VirtualHost("80", "80/x.test")), []string{"b"})
	equal(t, len(c.TakeLog()), 6)

	changed := cluster("a")
	changed.AltStatName = "changed"
	s.sendRemoving([]string{"b"}, changed)
	s.expect("ClusterLoadAssignment -b", "Cluster ack")
	if c.Synced() == nil {
		t.Error("a changed cluster does not warm")
	}
	s.send(endpoints("a"))
	s.expect("ClusterLoadAssignment ack")
	rig.Check(t, c.Synced())

	rig.Check(t, c.Connect(s.address))
	s.accept()
	s.expect("Cluster node map[a:v static:v]", "ClusterLoadAssignment +a map[a:v]", "Listener map[l:v]",
		"RouteConfiguration +80 map[80:v]", "VirtualHost map[80/x:v]")
	s.send(listener(t, "l", "81"))
	s.expect("RouteConfiguration +81 -80", "Listener ack")
	equal(t, len(c.Names(adsclient.VHDS)), 0)
}

func TestStateOfTheWorldDeletesByOmissionOnlyClustersAndListeners(t *testing.T) {
	s, c := connect(t, adsclient.Options{Protocol: adsclient.SotW})
	s.expect("Cluster node")
	s.send(cluster("a"), cluster("b"))
	s.expect("ClusterLoadAssignment a b", "Cluster ack")
	s.send(endpoints("a"))
	s.send(endpoints("b"))
	s.expect("ClusterLoadAssignment a b ack", "ClusterLoadAssignment a b ack", "Listener")
	equal(t, c.Names(adsclient.EDS), []string{"a", "b"})
	s.send(cluster("b"))
	s.expect("ClusterLoadAssignment b ack", "Cluster ack")
	equal(t, c.Names(adsclient.CDS), []string{"b"})
	equal(t, c.Names(adsclient.EDS), []string{"b"})
}

func TestGRPCFollowsNamesFromItsTargets(t *testing.T) {
	s, c := connect(t, adsclient.Options{Protocol: adsclient.GRPC, Targets: []string{"a:80"}})
	s.expect("Listener node a:80")
	s.send(listener(t, "a:80", "r"))
	s.expect("RouteConfiguration r", "Listener a:80 ack")
	s.send(&routev3.RouteConfiguration{Name: "r", VirtualHosts: []*routev3.VirtualHost{host("h", "a")}})
	s.expect("Cluster a", "RouteConfiguration r ack")
	s.send(cluster("a"))
	s.expect("ClusterLoadAssignment a", "Cluster a ack")
	s.send(endpoints("a"))
	s.expect("ClusterLoadAssignment a ack")
	rig.Check(t, c.Synced())
	s.send(&routev3.RouteConfiguration{Name: "r", VirtualHosts: []*routev3.VirtualHost{host("h", "b")}})
	s.expect("Cluster b ack", "ClusterLoadAssignment ack", "RouteConfiguration r ack")
}

func TestRepeatedNameEndsTheStream(t *testing.T) {
	s, c := connect(t, adsclient.Options{})
	s.expect("Cluster node")
	s.send(cluster("a"), cluster("a"))
	s.accept()
	if err := c.Err(); err == nil || !strings.Contains(err.Error(), "twice") {
		t.Errorf("error = %v", err)
	}
}

func TestTokenIsSentOverTLS(t *testing.T) {
	issuer := httptest.NewTLSServer(nil) // only for its certificate
	defer issuer.Close()
	roots := x509.NewCertPool()
	roots.AddCert(issuer.Certificate())
	s, _ := connect(t, adsclient.Options{TLS: &tls.Config{RootCAs: roots}, Token: "secret"},
		grpc.Creds(credentials.NewServerTLSFromCert(&issuer.TLS.Certificates[0])))
	equal(t, metadata.ValueFromIncomingContext(s.stream.Context(), "authorization"), []string{"Bearer secret"})
}

// script is an ADS server that the test drives, one message at a time.
type script struct {
	t       *testing.T
	address string
	delta   bool
	streams chan grpc.ServerStream
	stream  grpc.ServerStream
}

func connect(t *testing.T, options adsclient.Options, serverOptions ...grpc.ServerOption) (*script, *adsclient.Client) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Check(t, err)
	s := &script{t: t, address: listener.Addr().String(), delta: options.Protocol == adsclient.Delta, streams: make(chan grpc.ServerStream, 1)}
	server := grpc.NewServer(append(serverOptions, grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		s.streams <- stream
		<-stream.Context().Done()
		return nil
	}))...)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	c := adsclient.Run(t, s.address, options)
	s.accept()
	return s, c
}

func (s *script) accept() { s.stream = <-s.streams }

func (s *script) expect(requests ...string) {
	s.t.Helper()
	for _, want := range requests {
		if got := s.next(); got != want {
			s.t.Fatalf("request = %q, want %q", got, want)
		}
	}
}

// next describes a request in words: its type, then whatever else it has.
func (s *script) next() string {
	delta, world := new(discoveryv3.DeltaDiscoveryRequest), new(discoveryv3.DiscoveryRequest)
	if s.delta {
		rig.Check(s.t, s.stream.RecvMsg(delta))
	} else {
		rig.Check(s.t, s.stream.RecvMsg(world))
	}
	url := delta.GetTypeUrl() + world.GetTypeUrl()
	words := []string{url[strings.LastIndex(url, ".")+1:]}
	if delta.GetNode() != nil || world.GetNode() != nil {
		words = append(words, "node")
	}
	words = append(words, world.GetResourceNames()...)
	for _, name := range delta.GetResourceNamesSubscribe() {
		words = append(words, "+"+name)
	}
	for _, name := range delta.GetResourceNamesUnsubscribe() {
		words = append(words, "-"+name)
	}
	if versions := delta.GetInitialResourceVersions(); len(versions) > 0 {
		words = append(words, fmt.Sprint(versions))
	}
	return strings.TrimSpace(strings.Join(append(words, delta.GetResponseNonce()+world.GetResponseNonce()), " "))
}

func (s *script) send(messages ...proto.Message) { s.sendRemoving(nil, messages...) }

func (s *script) sendRemoving(removed []string, messages ...proto.Message) {
	url := pack(s.t, messages[0]).GetTypeUrl()
	delta := &discoveryv3.DeltaDiscoveryResponse{TypeUrl: url, Nonce: "ack", RemovedResources: removed}
	world := &discoveryv3.DiscoveryResponse{TypeUrl: url, Nonce: "ack"}
	for _, message := range messages {
		m := message.ProtoReflect()
		name := m.Get(m.Descriptor().Fields().ByNumber(1)).String()
		delta.Resources = append(delta.Resources, &discoveryv3.Resource{Name: name, Version: "v", Resource: pack(s.t, message)})
		world.Resources = append(world.Resources, pack(s.t, message))
	}
	if s.delta {
		rig.Check(s.t, s.stream.SendMsg(delta))
	} else {
		rig.Check(s.t, s.stream.SendMsg(world))
	}
}

func pack(t *testing.T, message proto.Message) *anypb.Any {
	packed, err := anypb.New(message)
	rig.Check(t, err)
	return packed
}

func cluster(name string) *clusterv3.Cluster {
	return &clusterv3.Cluster{Name: name, ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS}}
}

func endpoints(name string) proto.Message {
	return &endpointv3.ClusterLoadAssignment{ClusterName: name}
}

func listener(t *testing.T, name, routeTable string) proto.Message {
	manager := &hcmv3.HttpConnectionManager{RouteSpecifier: &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{RouteConfigName: routeTable}}}
	return &listenerv3.Listener{Name: name, DefaultFilterChain: &listenerv3.FilterChain{
		Filters: []*listenerv3.Filter{{ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: pack(t, manager)}}},
	}}
}

func host(name, cluster string) *routev3.VirtualHost {
	action := &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: cluster}}
	return &routev3.VirtualHost{Name: name, Domains: []string{name + ".test"}, Routes: []*routev3.Route{{Action: &routev3.Route_Route{Route: action}}}}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
