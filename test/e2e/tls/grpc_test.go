package tls_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	xdscredentials "google.golang.org/grpc/credentials/xds"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	grpcxds "google.golang.org/grpc/xds"

	"fairlead/test/rig"
	"fairlead/test/site"
)

func peerIdentity(p *peer.Peer) string {
	if info, ok := p.AuthInfo.(credentials.TLSInfo); ok && len(info.State.PeerCertificates) > 0 {
		return info.State.PeerCertificates[0].URIs[0].String()
	}
	return ""
}

func TestProxylessGRPC(t *testing.T) {
	t.Parallel()
	s := site.Directory(t)
	web, cart := &workload{Pod: &rig.Pod{IP: rig.FreshIP()}, name: "web"}, &workload{Pod: &rig.Pod{IP: rig.FreshIP()}, name: "cart"}
	bank := &workload{Pod: cart.Pod, name: "bank"}
	const port = "[{name: grpc, port: 7070}]"
	s.Put(t, "mesh", documents(
		cart.manifest("istio"), service("cart", cartIP, port, cart), peerAuthentication("shop", "all", "{mtls: {mode: STRICT}}"),
		bank.manifest("istio"), service("bank", "10.96.0.12", port, bank), service("empty", "10.96.0.13", port), fmt.Sprintf(`
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: cart-overlap, namespace: shop, labels: {kubernetes.io/service-name: cart}}
addressType: IPv4
ports: %s
endpoints:
- {addresses: [%s], zone: a, targetRef: {kind: Pod, name: cart}}
- {addresses: [%s], zone: nothing-ready, conditions: {ready: false}}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: all, namespace: shop}
spec: {host: "*.shop.svc.cluster.local", trafficPolicy: {tls: {mode: ISTIO_MUTUAL}}}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: cart, namespace: shop}
spec:
  hosts: [cart]
  http: [{route: [{destination: {host: cart}, weight: 100}, {destination: {host: empty}, weight: 0}]}]
`, port, cart.IP, rig.FreshIP())))

	serverCredentials, err := xdscredentials.NewServerCredentials(xdscredentials.ServerOptions{FallbackCreds: insecure.NewCredentials()})
	rig.Check(t, err)
	server, err := grpcxds.NewGRPCServer(grpc.Creds(serverCredentials),
		grpcxds.BootstrapContentsForTesting([]byte(s.SecureBootstrap(t, "grpc", cart.flags()...))),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			client, _ := peer.FromContext(ctx)
			if err := equal("the client", peerIdentity(client), web.identity()); err != nil {
				t.Error(err)
			}
			return next(ctx, request)
		}))
	rig.Check(t, err)
	healthpb.RegisterHealthServer(server, health.NewServer())
	listener, err := net.Listen("tcp", cart.IP+":7070")
	rig.Check(t, err)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	resolver, err := grpcxds.NewXDSResolverWithConfigForTesting([]byte(s.SecureBootstrap(t, "grpc", web.flags()...)))
	rig.Check(t, err)
	clientCredentials, err := xdscredentials.NewClientCredentials(xdscredentials.ClientOptions{FallbackCreds: insecure.NewCredentials()})
	rig.Check(t, err)
	dial := func(target string) func() error {
		conn, err := grpc.NewClient(target, grpc.WithResolvers(resolver), grpc.WithTransportCredentials(clientCredentials))
		rig.Check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			var answering peer.Peer
			_, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{}, grpc.Peer(&answering))
			return errors.Join(err, equal("the server", peerIdentity(&answering), cart.identity()))
		}
	}

	callCart := dial("xds:///cart:7070")
	rig.Eventually(t, callCart)
	for range 20 {
		rig.Check(t, callCart())
	}
	if err := dial("xds:///bank:7070")(); err == nil || !strings.Contains(err.Error(), "SAN") {
		t.Errorf("a server with another identity: got %v", err)
	}
	rig.Check(t, equal("refusal of plaintext", dial("passthrough:///"+listener.Addr().String())() != nil, true))
	s.RequireNoNACK(t)
}
