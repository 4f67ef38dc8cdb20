// Package authz_test proves authorization and request authentication on real traffic.
package authz_test

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	xdscredentials "google.golang.org/grpc/credentials/xds"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	grpcxds "google.golang.org/grpc/xds"
	"google.golang.org/protobuf/types/known/emptypb"

	"fairlead/pkg/identity"
	"fairlead/test/rig"
	"fairlead/test/site"
)

func TestMain(m *testing.M) { rig.Main(m) }

// Each enforcer takes HTTP or gRPC on 8080, and the two Envoys TCP on 9000. The gateway takes plaintext on the ports above those.
const (
	httpPort       = 8080
	tcpPort        = 9000
	undeclaredPort = 7000
)

// world is the namespace "shop", with a sidecar, a gateway and a gRPC server that all enforce its policies.
type world struct {
	*site.Site
	sidecar, gateway *enforcer
	grpcAddress      string
	// certificates are those of the callers. A caller that has none, "anon", sends plaintext.
	certificates map[string]tls.Certificate
}

// enforcer is an Envoy.
type enforcer struct {
	*rig.Envoy
	name        string
	pod         *rig.Pod
	plainOffset int
}

const topology = `
apiVersion: v1
kind: Service
metadata: {name: cart, namespace: shop}
spec: {clusterIP: 10.96.0.10, selector: {app: cart}, ports: [{name: http, port: 8080}, {name: tcp, port: 9000}]}
---
apiVersion: networking.istio.io/v1
kind: Sidecar
metadata: {name: default, namespace: shop}
spec: {egress: [{hosts: ["./*"]}]}
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: ledger, namespace: shop}
spec: {selector: {matchLabels: {app: ledger}}, mtls: {mode: STRICT}}
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: edge, namespace: shop}
spec:
  selector: {app: edge}
  servers:
  - {port: {number: 8080, name: https, protocol: HTTPS}, hosts: ["*"], tls: {mode: ISTIO_MUTUAL}}
  - {port: {number: 8081, name: http, protocol: HTTP}, hosts: ["*"]}
  - {port: {number: 9000, name: tls, protocol: TLS}, hosts: ["*"], tls: {mode: ISTIO_MUTUAL}}
  - {port: {number: 9001, name: tcp, protocol: TCP}, hosts: ["*"]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: edge, namespace: shop}
spec:
  hosts: ["*"]
  gateways: [edge]
  http:
  - match: [{uri: {exact: /desk}, headers: {"@request.auth.claims.org.teams": {exact: sales}}}]
    directResponse: {status: 201}
  - match: [{uri: {exact: /desk}, withoutHeaders: {"@request.auth.claims[sub]": {prefix: a}}}]
    directResponse: {status: 202}
  - route: [{destination: {host: pages.test}}]
  tcp: [{route: [{destination: {host: lines.test}}]}]
`

func newWorld(t *testing.T) *world {
	w := &world{Site: site.Directory(t), certificates: map[string]tls.Certificate{}}
	w.Put(t, "topology", documents(topology,
		serviceEntry("shop", "pages.test", "HTTP", rig.HTTPBackend(t, "pages", rig.FreshIP()+":80").Address),
		serviceEntry("shop", "lines.test", "TCP", rig.TCPBackend(t, "lines", rig.FreshIP()+":81").Address)))
	for name, namespace := range map[string]string{"web": "shop", "admin": "shop", "teller": "bank"} {
		bundle := t.TempDir()
		w.SecureBootstrap(t, "grpc", "--bundle", bundle, "--namespace", namespace, "--service-account", name)
		file := filepath.Join(bundle, identity.ClientFile)
		certificate, err := tls.LoadX509KeyPair(file, file)
		rig.Check(t, err)
		w.certificates[name] = certificate
	}

	pod := rig.RunPod(t)
	_, err := pod.Run("iptables", strings.Fields("-t nat -A PREROUTING -p tcp -j REDIRECT --to-ports 15006")...)
	rig.Check(t, err)
	for port, serve := range map[int]func(string, net.Listener) *rig.Backend{
		httpPort: rig.ServeHTTP, tcpPort: rig.ServeTCP, undeclaredPort: rig.ServeHTTP, undeclaredPort + 1: rig.ServeTCP,
	} {
		listener, err := pod.Listen(fmt.Sprintf(":%d", port))
		rig.Check(t, err)
		t.Cleanup(serve("cart", listener).Close)
	}
	w.sidecar = &enforcer{name: "sidecar", pod: pod, Envoy: site.Envoy(t, pod, w.bootstrap(t, "envoy", "cart", pod.IP))}
	pod = rig.RunPod(t)
	w.gateway = &enforcer{name: "gateway", pod: pod, plainOffset: 1, Envoy: site.Envoy(t, pod,
		w.bootstrap(t, "envoy", "edge", pod.IP, "--role", "gateway", "--label", "gateway.networking.k8s.io/gateway-name=door"))}
	w.serveGRPC(t)
	t.Cleanup(func() { w.RequireNoNACK(t) })
	return w
}

// rootsFile is a file that every Envoy says it has.
func (w *world) rootsFile() string { return filepath.Join(w.StateDir, "key-server-roots.pem") }

func (w *world) bootstrap(t *testing.T, client, app, ip string, more ...string) string {
	if client == "envoy" {
		more = append(more, "--tls-file", w.rootsFile())
	}
	return w.SecureBootstrap(t, client, append(more, "--namespace", "shop", "--name", app, "--service-account", app, "--label", "app="+app, "--ip", ip)...)
}

// serveGRPC starts a server that answers every method.
func (w *world) serveGRPC(t *testing.T) {
	ip := rig.FreshIP()
	w.grpcAddress = fmt.Sprintf("%s:%d", ip, httpPort)
	creds, err := xdscredentials.NewServerCredentials(xdscredentials.ServerOptions{FallbackCreds: insecure.NewCredentials()})
	rig.Check(t, err)
	server, err := grpcxds.NewGRPCServer(grpc.Creds(creds), grpcxds.BootstrapContentsForTesting([]byte(w.bootstrap(t, "grpc", "ledger", ip))),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error { return stream.SendMsg(&emptypb.Empty{}) }))
	rig.Check(t, err)
	listener, err := net.Listen("tcp", w.grpcAddress)
	rig.Check(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
}

func (w *world) envoys() []*enforcer { return []*enforcer{w.sidecar, w.gateway} }

// enforce opens everything and then applies policies, so that no outcome is left over from the ones before.
func (w *world) enforce(t *testing.T, manifests ...string) {
	t.Helper()
	w.Put(t, "policies", "")
	rig.Eventually(t, func() error {
		var errs []error
		for _, e := range w.envoys() {
			listeners, err := e.Admin("/config_dump?resource=dynamic_listeners&mask=active_state")
			guarded := strings.Contains(listeners, `.rbac"`) || strings.Contains(listeners, ".jwt_authn")
			errs = append(errs, err, equal("whether the "+e.name+" has a policy", guarded, false), w.expect(e, http.StatusOK, "web"))
		}
		return errors.Join(append(errs, w.expectGRPC(codes.OK, "web"))...)
	})
	w.Put(t, "policies", documents(manifests...))
}

// call is a request, written as its caller and then any of: a method, a path, and headers as name=value, with _ for a space.
type call struct {
	caller, method, path string
	header               http.Header
}

func parseCall(text string) call {
	words := strings.Fields(text)
	c := call{caller: words[0], method: http.MethodPost, path: "/shop.Cart/Get", header: http.Header{}}
	for _, word := range words[1:] {
		switch name, value, isHeader := strings.Cut(word, "="); {
		case word[0] == '/':
			c.path = word
		case isHeader:
			c.header.Add(name, strings.Replace(value, "Bearer_", "Bearer ", 1))
		default:
			c.method = word
		}
	}
	return c
}

func (w *world) tlsConfig(caller string, protocols ...string) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{w.certificates[caller]}, NextProtos: protocols, ServerName: caller + ".test",
		InsecureSkipVerify: true, // It is the server's opinion of the client that is under test.
	}
}

func (w *world) dial(e *enforcer, caller string, port int, protocols ...string) (net.Conn, error) {
	if caller == "anon" {
		return net.Dial("tcp", net.JoinHostPort(e.pod.IP, fmt.Sprint(port+e.plainOffset)))
	}
	return tls.Dial("tcp", net.JoinHostPort(e.pod.IP, fmt.Sprint(port)), w.tlsConfig(caller, protocols...))
}

// answer is a response, with what the backend saw if the request got there.
type answer struct {
	status int
	header http.Header
	echo   rig.Echo
}

func (w *world) send(e *enforcer, port int, text string) (answer, error) {
	c := parseCall(text)
	transport, protocols := &http.Transport{Protocols: new(http.Protocols)}, []string{"istio-http/1.1", "http/1.1"}
	defer transport.CloseIdleConnections()
	if c.method == strings.ToUpper(c.method) {
		transport.Protocols.SetHTTP1(true)
	} else { // Envoy takes such a method only over HTTP/2.
		transport.Protocols.SetUnencryptedHTTP2(true)
		protocols = []string{"istio-h2", "h2"}
	}
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		return w.dial(e, c.caller, port, protocols...)
	}
	request, err := http.NewRequest(c.method, "http://"+cmp.Or(c.header.Get("Host"), "shop.test")+c.path, strings.NewReader(c.header.Get("Body")))
	if err != nil {
		return answer{}, err
	}
	request.Header = c.header
	response, err := (&http.Client{Transport: transport, Timeout: rig.Patience}).Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	a := answer{status: response.StatusCode, header: response.Header}
	if a.status == http.StatusOK {
		err = json.NewDecoder(response.Body).Decode(&a.echo)
	}
	return a, err
}

func (w *world) expect(e *enforcer, want int, calls ...string) error {
	return w.expectOn(e, httpPort, want, calls...)
}

func (w *world) expectOn(e *enforcer, port, want int, calls ...string) (errs error) {
	for _, text := range calls {
		got, err := w.send(e, port, text)
		errs = errors.Join(errs, err, equal(fmt.Sprintf("the %s's answer on %d to %.80q", e.name, port, text), got.status, want))
	}
	return errs
}

// expectEnvoys waits until the sidecar and the gateway give each call the status that it is listed under.
func (w *world) expectEnvoys(t *testing.T, outcomes map[int][]string) {
	t.Helper()
	rig.Eventually(t, func() (err error) {
		for want, calls := range outcomes {
			err = errors.Join(err, w.expect(w.sidecar, want, calls...), w.expect(w.gateway, want, calls...))
		}
		return err
	})
}

// expectGRPC passes over the calls that a gRPC client cannot make.
func (w *world) expectGRPC(want codes.Code, calls ...string) (errs error) {
	for _, text := range calls {
		if c := parseCall(text); c.caller != "anon" && c.method == http.MethodPost && strings.Count(c.path, "/") > 1 {
			errs = errors.Join(errs, equal(fmt.Sprintf("the gRPC server's answer to %.80q", text), status.Code(w.callGRPC(c)), want))
		}
	}
	return errs
}

func (w *world) callGRPC(c call) error {
	config := w.tlsConfig(c.caller)
	config.ServerName = cmp.Or(c.header.Get("Host"), config.ServerName)
	conn, err := grpc.NewClient("passthrough:///"+w.grpcAddress, grpc.WithTransportCredentials(credentials.NewTLS(config)))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	for name := range c.header {
		if name != "Host" {
			ctx = metadata.AppendToOutgoingContext(ctx, name, c.header.Get(name))
		}
	}
	return conn.Invoke(ctx, c.path, &emptypb.Empty{}, &emptypb.Empty{})
}

// expectTCP checks that just the named callers get an answer from a TCP port.
func (w *world) expectTCP(e *enforcer, port int, admitted string) (errs error) {
	for _, caller := range []string{"web", "admin", "teller", "anon"} {
		conn, err := w.dial(e, caller, port, "istio")
		if err != nil {
			return err
		}
		if _, err = io.WriteString(conn, "who are you?\n"); err == nil {
			_, err = bufio.NewReader(conn).ReadString('\n')
		}
		_ = conn.Close()
		errs = errors.Join(errs, equal(fmt.Sprintf("whether the %s admits %s on %d", e.name, caller, port), err == nil, slices.Contains(strings.Fields(admitted), caller)))
	}
	return errs
}

func (w *world) awaitReport(t *testing.T, parts ...string) {
	t.Helper()
	rig.Eventually(t, func() error { return w.Reported(parts...) })
}

// object is a policy. Its name may be followed by more metadata.
func object(kind, namespace, name, spec string) string {
	return fmt.Sprintf("{apiVersion: security.istio.io/v1, kind: %s, metadata: {namespace: %s, name: %s}, spec: {%s}}\n", kind, namespace, name, spec)
}

func policy(name, spec string) string { return object("AuthorizationPolicy", "shop", name, spec) }
func allow(rules string) string       { return policy("allow", "rules: ["+rules+"]") }
func deny(rules string) string        { return policy("deny", "action: DENY, rules: ["+rules+"]") }

func serviceEntry(namespace, host, protocol, address string) string {
	ip, port, _ := net.SplitHostPort(address)
	return fmt.Sprintf(`
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: %[2]s, namespace: %[1]s}
spec: {hosts: [%[2]s], ports: [{name: main, number: %[5]s, protocol: %[3]s}], resolution: STATIC, endpoints: [{address: %[4]s}]}
`, namespace, host, protocol, ip, port)
}

func meshConfig(settings string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system}, data: {mesh: %q}}\n", settings)
}

func documents(manifests ...string) string { return strings.Join(manifests, "\n---\n") }

func equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s is %v, want %v", what, got, want)
	}
	return nil
}
