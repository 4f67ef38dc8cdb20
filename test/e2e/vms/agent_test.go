package vms_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"

	"fairlead/test/adsclient"
	"fairlead/test/rig"
	"fairlead/test/site"
)

// account is the credentials of a service account.
type account struct {
	shop  *shop
	token string
	roots *x509.CertPool
}

func (sh *shop) account(name string) account {
	sh.Helper()
	token := site.Command(sh.T, append([]string{"token", "--namespace", sh.namespace, "--service-account", name}, sh.site.Issuer()...)...)
	a := account{sh, strings.TrimSpace(token), x509.NewCertPool()}
	if sh.site.Cluster != nil {
		roots, err := sh.publishedRoots()
		rig.Check(sh, err)
		a.roots.AppendCertsFromPEM([]byte(roots))
	} else {
		roots, err := os.ReadFile(filepath.Join(sh.site.StateDir, "root-cert.pem"))
		rig.Check(sh, err)
		a.roots.AppendCertsFromPEM(roots)
	}
	return a
}

// node describes a VM. Settings are pairs of a metadata key and its value.
func (a account) node(ip string, settings ...string) *corev3.Node {
	node := adsclient.Node{IP: ip, Namespace: a.shop.namespace, Metadata: map[string]string{}}
	for i := 0; i < len(settings); i += 2 {
		node.Metadata[settings[i]] = settings[i+1]
	}
	message := node.Proto(adsclient.SotW)
	config, err := structpb.NewValue(map[string]any{"readinessProbe": map[string]any{"tcpSocket": map[string]any{"port": 8081}}})
	rig.Check(a.shop, err)
	message.Metadata.Fields["PROXY_CONFIG"] = config
	return message
}

const (
	inGroup = "AUTO_REGISTER_GROUP"
	asEntry = "WORKLOAD_ENTRY"
)

// agent is one stream that speaks as pilot-agent with a readiness probe does.
type agent struct {
	shop   *shop
	stream discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesClient
	leave  func()
}

// open returns once the stream has had its first answer, or has been refused.
func (a account) open(server *site.Site, node *corev3.Node) (*agent, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: a.roots, ServerName: "istiod.istio-system.svc"}
	conn, err := grpc.NewClient(server.SecureXDS, grpc.WithTransportCredentials(credentials.NewTLS(config)))
	rig.Check(a.shop, err)
	leave := func() { _ = conn.Close() }
	a.shop.Cleanup(leave)
	ctx := metadata.AppendToOutgoingContext(context.Background(), "authorization", "Bearer "+a.token)
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(ctx)
	if err == nil {
		// If the stream has ended, receiving tells why.
		_ = stream.Send(&discoveryv3.DiscoveryRequest{Node: node, TypeUrl: "type.googleapis.com/envoy.config.cluster.v3.Cluster"})
		_, err = stream.Recv()
	}
	return &agent{a.shop, stream, leave}, err
}

// join tries until the server admits the VM, as a proxy does, and reports it healthy.
func (a account) join(server *site.Site, node *corev3.Node) (joined *agent) {
	a.shop.Helper()
	rig.Eventually(a.shop, func() (err error) {
		joined, err = a.open(server, node)
		return err
	})
	joined.report(nil)
	return joined
}

// awaitRefusal tries again while the server has yet to see the object that should cause the refusal.
func (a account) awaitRefusal(node *corev3.Node, code codes.Code, reason string) {
	a.shop.Helper()
	rig.Eventually(a.shop, func() error {
		tried, err := a.open(a.shop.site, node)
		tried.leave()
		if status.Code(err) != code || !strings.Contains(err.Error(), reason) {
			return fmt.Errorf("got %w, want %s: %s", err, code, reason)
		}
		return nil
	})
}

var cracked = &statuspb.Status{Code: int32(codes.Internal), Message: "cracked"}

// report sends the result of the probe. Nil is healthy.
func (a *agent) report(failure *statuspb.Status) {
	a.shop.Helper()
	rig.Check(a.shop, a.stream.Send(&discoveryv3.DiscoveryRequest{TypeUrl: "type.googleapis.com/istio.v1.HealthInformation", ErrorDetail: failure}))
}
