package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	grpccredentials "google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"fairlead/pkg/identity"
	"fairlead/pkg/xds"
	"fairlead/test/adsclient"
	"fairlead/test/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// replica is a server in this process, on a folder of its own.
type replica struct {
	*Server
	t *testing.T
}

// newReplica makes a server that has a file for each manifest. Adjust may be nil.
func newReplica(t *testing.T, adjust func(*Options), manifests ...string) *replica {
	const anyPort = "127.0.0.1:0"
	r := &replica{Server: &Server{options: DefaultOptions()}, t: t}
	options := &r.options
	options.ConfigDir, options.StateDir = t.TempDir(), t.TempDir()
	options.Addresses = Addresses{XDS: anyPort, SecureXDS: anyPort, Monitoring: anyPort, Health: anyPort}
	// A loaded machine must not make a test's client look silent.
	options.Patience = rig.Patience
	if adjust != nil {
		adjust(options)
	}
	for i, manifest := range manifests {
		r.put(i, manifest)
	}
	var err error
	r.Server, err = New(*options)
	rig.Check(t, err)
	return r
}

func (r *replica) run() {
	ended := make(chan error)
	go func() { ended <- r.Run(r.t.Context()) }()
	r.t.Cleanup(func() { rig.Check(r.t, <-ended) })
}

func (r *replica) checkProbe() error {
	_, err := rig.Get("http://" + r.Addresses().Health + "/ready")
	return err
}

func startReplica(t *testing.T, adjust func(*Options), manifests ...string) *replica {
	r := newReplica(t, adjust, manifests...)
	r.run()
	rig.Eventually(t, r.checkProbe)
	return r
}

// put replaces the file of a number in one step.
func (r *replica) put(file int, manifest string) {
	draft := filepath.Join(r.options.StateDir, "draft")
	rig.Check(r.t, os.WriteFile(draft, []byte(manifest), 0o600))
	rig.Check(r.t, os.Rename(draft, filepath.Join(r.options.ConfigDir, fmt.Sprint(file, ".yaml"))))
}

func (r *replica) metric(sample string) float64 {
	page, err := rig.Get("http://" + r.Addresses().Monitoring + "/metrics")
	rig.Check(r.t, err)
	_, rest, _ := strings.Cut(page, "\n"+sample+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(text, 64)
	rig.Check(r.t, err)
	return value
}

func (r *replica) awaitMetric(sample string, least, most float64) {
	r.t.Helper()
	rig.Eventually(r.t, func() error {
		if value := r.metric(sample); value < least || value > most {
			return fmt.Errorf("%s is %v, want %v to %v", sample, value, least, most)
		}
		return nil
	})
}

// connect returns a client that has all its configuration, and an empty log.
func (r *replica) connect(options adsclient.Options) *adsclient.Client {
	c := adsclient.Run(r.t, r.Addresses().XDS, options)
	c.Await(r.t, c.Synced)
	c.TakeLog()
	return c
}

// secure returns the options of a client of the TLS port.
func (r *replica) secure() adsclient.Options {
	key, err := identity.ReadTokenKey(r.options.StateDir)
	rig.Check(r.t, err)
	token, _, err := key.Issue("default", "default", time.Hour)
	rig.Check(r.t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(r.authority.Roots()))
	return adsclient.Options{Token: token, TLS: &tls.Config{RootCAs: roots, ServerName: "localhost"}}
}

// dial uses TLS unless config is nil.
func dial(t *testing.T, address string, config *tls.Config) *grpc.ClientConn {
	transport := insecure.NewCredentials()
	if config != nil {
		transport = grpccredentials.NewTLS(config)
	}
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(transport), grpc.WithNoProxy())
	rig.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// askOnce opens a stream, and returns nil if its first request is answered.
func askOnce(conn *grpc.ClientConn, node *corev3.Node) error {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(&discoveryv3.DiscoveryRequest{Node: node, TypeUrl: xds.Cluster.URL()}) // Recv has the status.
	_, err = stream.Recv()
	return err
}

func clusterOf(service string) string {
	return "outbound|80||" + service + ".default.svc.cluster.local"
}

func awaitAddress(t *testing.T, c *adsclient.Client, service string, want ...string) {
	t.Helper()
	c.Await(t, func() error {
		endpoints := c.Endpoints(clusterOf(service))
		if got := adsclient.AddressesOf(endpoints); endpoints == nil || !slices.Equal(got, want) {
			return fmt.Errorf("%s has the endpoints %q, want %q", service, got, want)
		}
		return nil
	})
}

// wantSent checks all that a client has received since its log was last taken, as "type name" for each resource.
func wantSent(t *testing.T, c *adsclient.Client, want ...string) {
	t.Helper()
	var got []string
	for _, response := range c.TakeLog() {
		got = append(got, response.Type.String()+" "+strings.Join(slices.Concat(response.Names(), response.Removed), " "))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the client was sent %q, want %q", got, want)
	}
}

// service is a Service on port 80, with an endpoint at each address.
func service(name string, addresses ...string) string {
	var endpoints []string
	for _, address := range addresses {
		endpoints = append(endpoints, "{addresses: ["+address+"]}")
	}
	return fmt.Sprintf(`---
apiVersion: v1
kind: Service
metadata: {name: %s, namespace: default}
spec: {ports: [{name: http, port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: %[1]s, namespace: default, labels: {kubernetes.io/service-name: %[1]s}}
addressType: IPv4
ports: [{name: http, port: 80}]
endpoints: [%s]
`, name, strings.Join(endpoints, ", "))
}

func manyServices(count int) string {
	var all strings.Builder
	for i := range count {
		all.WriteString(service(fmt.Sprint("s", i), "10.2.0.1"))
	}
	return all.String()
}

const gateway = `
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: edge, namespace: default}
spec:
  selector: {app: edge}
  servers: [{port: {name: http, number: 8080, protocol: HTTP}, hosts: ["*"]}]
`

var gatewayNode = adsclient.Node{Gateway: true, Labels: map[string]string{"app": "edge"}}

// route sends the host "shop.test" to a service, at the gateway and in the mesh.
func route(to string, timeoutSeconds int) string {
	return fmt.Sprintf(`
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: shop, namespace: default}
spec:
  hosts: [shop.test]
  gateways: [edge, mesh]
  http: [{timeout: %ds, route: [{destination: {host: %s}}]}]
`, timeoutSeconds, to)
}
