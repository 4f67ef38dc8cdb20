package hds_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	healthv3 "github.com/envoyproxy/go-control-plane/envoy/service/health/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	api "istio.io/api/networking/v1alpha3"
	networking "istio.io/client-go/pkg/apis/networking/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/workloadentry"
	"fairlead/pkg/workloadentry/hds"
	"fairlead/test/rig"
)

func TestMain(m *testing.M) {
	// These tests wait for Envoy's timers, not for the processor.
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	rig.Main(m)
}

const bootstrap = `
node: {id: kiln, cluster: kiln}
hds_config:
  api_type: GRPC
  transport_api_version: V3
  grpc_services: [{envoy_grpc: {cluster_name: control}}]
static_resources:
  clusters:
  - name: control
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config: {http2_protocol_options: {}}
    load_assignment:
      cluster_name: control
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: %s, port_value: 15012}}}}]}]
`

// fixture is one VM, whose application has port 8080, and a control plane at the same address.
type fixture struct {
	*testing.T
	ip        string
	proxy     workloadentry.Proxy
	store     *managertest.Store
	workloads *workloadentry.Controller
	server    *grpc.Server
	conn      *workloadentry.Connection
}

func setUp(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{T: t, ip: rig.FreshIP(), store: &managertest.Store{}}
	f.proxy = workloadentry.Proxy{
		Identity:  model.Identity{TrustDomain: "cluster.local", Namespace: "shop", ServiceAccount: "potter"},
		Namespace: "shop", Group: "kiln", IPs: []netip.Addr{netip.MustParseAddr(f.ip)}, RunsGroupProbe: true,
	}
	f.setProbe(nil)
	m := (&managertest.Client{Store: f.store}).Manager("one", slog.New(slog.DiscardHandler))
	var err error
	f.workloads, err = workloadentry.Add(m, workloadentry.Options{Expired: func(model.Ref, bool) {}})
	rig.Check(t, err)
	managertest.Run(t, m)
	f.serve()
	return f
}

func (f *fixture) serve() {
	f.server = grpc.NewServer()
	healthv3.RegisterHealthDiscoveryServiceServer(f.server, &hds.Server{
		Workloads: f.workloads,
		Authenticate: func(_ context.Context, node *corev3.Node) (workloadentry.Proxy, error) {
			if node.GetId() != "kiln" {
				return workloadentry.Proxy{}, status.Error(codes.Unauthenticated, "unknown node")
			}
			return f.proxy, nil
		},
	})
	f.serveGRPC(f.server, "15012")
}

func (f *fixture) serveGRPC(server *grpc.Server, port string) {
	listener := f.listen(port)
	go func() { _ = server.Serve(listener) }()
	f.Cleanup(server.Stop)
}

func (f *fixture) listen(port string) net.Listener {
	listener, err := net.Listen("tcp", net.JoinHostPort(f.ip, port))
	rig.Check(f, err)
	return listener
}

func (f *fixture) application(handler http.HandlerFunc) *httptest.Server {
	server := &httptest.Server{Listener: f.listen("8080"), Config: &http.Server{Handler: handler}}
	f.Cleanup(server.Close)
	return server
}

func (f *fixture) setProbe(probe *api.ReadinessProbe) {
	if probe != nil {
		probe.PeriodSeconds, probe.FailureThreshold = 1, max(probe.FailureThreshold, 1)
	}
	f.store.Put(object.WorkloadGroup, &networking.WorkloadGroup{
		ObjectMeta: meta.ObjectMeta{Namespace: "shop", Name: "kiln"},
		Spec:       api.WorkloadGroup{Template: &api.WorkloadEntry{}, Probe: probe},
	})
}

// boot starts the VM's Envoy, and registers it as its ADS stream would.
func (f *fixture) boot(probe *api.ReadinessProbe) {
	f.setProbe(probe)
	rig.RunEnvoy(f, rig.EnvoyOptions{Bootstrap: fmt.Sprintf(bootstrap, f.ip)})
	var err error
	f.conn, err = f.workloads.Connect(f.Context(), f.proxy)
	rig.Check(f, err)
}

func (f *fixture) entry() *networking.WorkloadEntry {
	return f.store.Object(f.conn.Ref()).(*networking.WorkloadEntry)
}

func (f *fixture) await(want string) {
	f.Helper()
	rig.Eventually(f, func() error {
		conditions := f.entry().Status.Conditions
		if len(conditions) != 1 || !strings.HasPrefix(conditions[0].Status+" "+conditions[0].Message, want) {
			return fmt.Errorf("conditions = %v, want %q", conditions, want)
		}
		return nil
	})
}

func httpGet(get *api.HTTPHealthCheckConfig) *api.ReadinessProbe {
	get.Port = 8080
	return &api.ReadinessProbe{HealthCheckMethod: &api.ReadinessProbe_HttpGet{HttpGet: get}}
}

func TestHTTPProbe(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"HTTP", "HTTPS"} {
		t.Run(scheme, func(t *testing.T) {
			f := setUp(t)
			var code atomic.Int32
			code.Store(http.StatusNoContent)
			server := f.application(func(w http.ResponseWriter, r *http.Request) {
				if got := r.Host + r.RequestURI + " " + r.Header.Get("X-Load"); got != "kiln.shop/ready?deep=1 100%" {
					t.Errorf("the probe asked for %s", got)
				}
				w.WriteHeader(int(code.Load()))
			})
			if scheme == "HTTPS" {
				server.StartTLS()
			} else {
				server.Start()
			}
			headers := []*api.HTTPHeader{{Name: "Host", Value: "kiln.shop"}, {Name: "X-Load", Value: "100%"}}
			f.boot(httpGet(&api.HTTPHealthCheckConfig{Scheme: scheme, Path: "ready?deep=1", HttpHeaders: headers}))
			f.await("True")
			code.Store(http.StatusServiceUnavailable)
			f.await("False the probe failed")
			code.Store(http.StatusFound)
			f.await("True")
		})
	}
}

func TestTCPProbe(t *testing.T) {
	f := setUp(t)
	f.boot(&api.ReadinessProbe{HealthCheckMethod: &api.ReadinessProbe_TcpSocket{TcpSocket: &api.TCPHealthCheckConfig{Port: 8080}}})
	f.await("False")
	backend := rig.TCPBackend(t, "kiln", f.ip+":8080")
	f.await("True")
	backend.Close()
	f.await("False")
}

func TestGRPCProbe(t *testing.T) {
	f := setUp(t)
	server, checks := grpc.NewServer(), health.NewServer()
	grpc_health_v1.RegisterHealthServer(server, checks)
	f.serveGRPC(server, "8080")
	f.boot(&api.ReadinessProbe{HealthCheckMethod: &api.ReadinessProbe_Grpc{Grpc: &api.GrpcHealthCheckConfig{Port: 8080, Service: "fire"}}})
	f.await("False") // The server as a whole is serving, but does not know this service.
	checks.SetServingStatus("fire", grpc_health_v1.HealthCheckResponse_SERVING)
	f.await("True")
	checks.SetServingStatus("fire", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	f.await("False")
}

func TestProbeThatEnvoyCannotRunSaysSoUntilReplaced(t *testing.T) {
	f := setUp(t)
	f.application(func(http.ResponseWriter, *http.Request) {}).Start()
	f.boot(&api.ReadinessProbe{HealthCheckMethod: &api.ReadinessProbe_Exec{Exec: &api.ExecHealthCheckConfig{Command: []string{"true"}}}})
	f.await("False the group's probe cannot be run by Envoy: exec needs pilot-agent")
	f.setProbe(httpGet(&api.HTTPHealthCheckConfig{}))
	f.await("True")
	f.setProbe(httpGet(&api.HTTPHealthCheckConfig{Host: "kiln.shop"}))
	f.await(`False the group's probe cannot be run by Envoy: host "kiln.shop" is neither`)
}

func TestServingVMStaysHealthyThroughReconnectEditAndOneFailure(t *testing.T) {
	f := setUp(t)
	var probes atomic.Int32
	f.application(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/edited" {
			return
		}
		if n := probes.Add(1); n == 1 {
			time.Sleep(1500 * time.Millisecond) // Envoy reports while it waits for this answer.
		} else if n == 2 {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}).Start()
	f.boot(httpGet(&api.HTTPHealthCheckConfig{}))
	f.await("True")
	since := f.entry().Status.Conditions[0].LastTransitionTime.AsTime()

	f.server.Stop()
	probe := httpGet(&api.HTTPHealthCheckConfig{Path: "/edited"})
	probe.TimeoutSeconds, probe.FailureThreshold = 60, 2
	f.setProbe(probe)
	f.serve()
	rig.Eventually(t, func() error {
		if n := probes.Load(); n < 4 {
			return fmt.Errorf("only %d probes", n)
		}
		return nil
	})
	if condition := f.entry().Status.Conditions[0]; !condition.LastTransitionTime.AsTime().Equal(since) {
		t.Errorf("health changed: %v", condition)
	}
}

func TestRefusedStreams(t *testing.T) {
	f := setUp(t)
	client, err := grpc.NewClient(f.ip+":15012", grpc.WithTransportCredentials(insecure.NewCredentials()))
	rig.Check(t, err)
	defer client.Close()
	for want, node := range map[codes.Code]*corev3.Node{
		codes.InvalidArgument: nil,
		codes.Unauthenticated: {Id: "forge"},
		codes.Unavailable:     {Id: "kiln"}, // It has no ADS stream.
	} {
		stream, err := healthv3.NewHealthDiscoveryServiceClient(client).StreamHealthCheck(t.Context())
		rig.Check(t, err)
		rig.Check(t, stream.Send(&healthv3.HealthCheckRequestOrEndpointHealthResponse{
			RequestType: &healthv3.HealthCheckRequestOrEndpointHealthResponse_HealthCheckRequest{HealthCheckRequest: &healthv3.HealthCheckRequest{Node: node}},
		}))
		if _, err := stream.Recv(); status.Code(err) != want {
			t.Errorf("node %v got %v, want %s", node, err, want)
		}
	}
}
