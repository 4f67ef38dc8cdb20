// Package tls_test proves identity, mutual TLS and gateway TLS with the real binary, Envoy and gRPC.
package tls_test

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"fairlead/test/rig"
	"fairlead/test/rig/kube"
	"fairlead/test/site"
)

func TestMain(m *testing.M) { rig.Main(m) }

// workload is a pod of the namespace "shop", whose service account and label "app" are its name.
type workload struct {
	*rig.Pod
	name  string
	envoy *rig.Envoy
}

func newWorkload(t *testing.T, name string) *workload {
	return &workload{Pod: rig.RunPod(t), name: name}
}

func (w *workload) identity() string { return "spiffe://cluster.local/ns/shop/sa/" + w.name }

// manifest is the workload's Pod. Its tlsMode is "istio" if it has a sidecar, and else "disabled".
func (w *workload) manifest(tlsMode string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %[1]s, namespace: shop, labels: {app: %[1]s, security.istio.io/tlsMode: %[3]s}}
spec: {serviceAccountName: %[1]s, containers: [{name: app, image: app}]}
status: {phase: Running, podIP: %[2]s, conditions: [{type: Ready, status: "True"}]}
`, w.name, w.IP, tlsMode)
}

func (w *workload) flags() []string {
	return []string{"--namespace", "shop", "--name", w.name, "--service-account", w.name, "--ip", w.IP}
}

// runSidecar captures all connections to the pod, and those from it to cluster IPs.
func (w *workload) runSidecar(t *testing.T, bootstrap string) {
	t.Helper()
	for _, rule := range []string{
		"-A PREROUTING -p tcp -j REDIRECT --to-ports 15006",
		"-A OUTPUT -p tcp -d " + kube.ServiceRange + " -j REDIRECT --to-ports 15001",
	} {
		_, err := w.Run("iptables", strings.Fields("-t nat "+rule)...)
		rig.Check(t, err)
	}
	// By default, connections that an earlier policy admitted would stay for minutes.
	w.envoy = rig.RunEnvoy(t, rig.EnvoyOptions{Bootstrap: bootstrap, Pod: w.Pod, Args: []string{"--drain-strategy", "immediate"}})
	rig.Check(t, w.envoy.Await(w.envoy.Ready))
}

// awaitHost waits until the sidecar routes a host. A request before that would be passed on to an address that never answers.
func (w *workload) awaitHost(t *testing.T, host string) {
	t.Helper()
	rig.Eventually(t, func() error {
		routes, err := w.envoy.Admin("/config_dump?resource=dynamic_route_configs")
		return errors.Join(err, equal("a route to "+host, strings.Contains(routes, host), true))
	})
}

func (w *workload) serve(t *testing.T, port int, serve func(string, net.Listener) *rig.Backend) *rig.Backend {
	t.Helper()
	listener, err := w.Listen(fmt.Sprintf(":%d", port))
	rig.Check(t, err)
	backend := serve(w.name, listener)
	t.Cleanup(backend.Close)
	return backend
}

// service is a Service of "shop" with an EndpointSlice. Ports is a YAML list that suits both.
func service(name, clusterIP, ports string, workloads ...*workload) string {
	var endpoints []string
	for _, w := range workloads {
		endpoints = append(endpoints, fmt.Sprintf("{addresses: [%s], targetRef: {kind: Pod, name: %s, namespace: shop}}", w.IP, w.name))
	}
	return fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: %[1]s, namespace: shop}
spec: {clusterIP: %[2]s, ports: %[3]s}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: %[1]s, namespace: shop, labels: {kubernetes.io/service-name: %[1]s}}
addressType: IPv4
ports: %[3]s
endpoints: [%[4]s]
`, name, clusterIP, ports, strings.Join(endpoints, ", "))
}

func peerAuthentication(namespace, name, spec string) string {
	return fmt.Sprintf("{apiVersion: security.istio.io/v1, kind: PeerAuthentication, metadata: {name: %s, namespace: %s}, spec: %s}\n", name, namespace, spec)
}

func documents(manifests ...string) string { return strings.Join(manifests, "\n---\n") }

// callerOf returns the identity that the proxy before a backend verified, if any.
func callerOf(echo rig.Echo) string {
	_, caller, _ := strings.Cut(echo.Header.Get("X-Forwarded-Client-Cert"), ";URI=")
	caller, _, _ = strings.Cut(caller, ";")
	return caller
}

// count sums the statistics that match a pattern.
func count(t *testing.T, envoy *rig.Envoy, pattern string) (sum int) {
	t.Helper()
	stats, err := envoy.Stats(pattern)
	rig.Check(t, err)
	for _, n := range stats {
		sum += n
	}
	return sum
}

func equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s is %v, want %v", what, got, want)
	}
	return nil
}

// requireDiscretion fails if the server's log or pages hold a key, or one of the given secrets.
func requireDiscretion(t *testing.T, s *site.Site, secrets ...string) {
	t.Helper()
	shown := []string{s.Log()}
	for _, path := range []string{"/debug/problems", "/metrics"} {
		page, err := rig.Get("http://" + s.Monitoring + path)
		rig.Check(t, err)
		shown = append(shown, page)
	}
	for _, secret := range slices.Concat(secrets, []string{"PRIVATE KEY-----"}) {
		if strings.Contains(strings.Join(shown, "\n"), secret) {
			t.Errorf("the server shows %q", secret)
		}
	}
}
