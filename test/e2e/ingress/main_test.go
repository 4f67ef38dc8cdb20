// Package ingress_test sends real requests through a real Envoy that Ingresses configure.
package ingress_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"fairlead/test/rig"
	"fairlead/test/rig/kube"
	"fairlead/test/site"
)

func TestMain(m *testing.M) { rig.Main(m) }

// world is a control plane, the gateway of the classes "plain" and "nginx", and the backends.
type world struct {
	*site.Site
	*gateway
	// authority signs the certificates of hosts, and clients those of clients.
	authority, clients *certificate
}

// scenario is some objects, and what must then hold. Its hosts are its own.
type scenario struct {
	name    string
	objects []string
	probes  []probe
	// reports each have the parts of one problem's text.
	reports [][]string
	// then, if set, goes on once the probes hold.
	then func(t *testing.T)
}

func TestOnKubernetes(t *testing.T) {
	t.Parallel()
	w := newWorld(t, site.Kubernetes(t, kube.Shared(t)))
	w.run(t)
	t.Run("status", w.testStatus)
	t.Run("events", w.testEvents)
	w.RequireNoNACK(t)
}

// The stand-alone gateway gets whole route tables, so that both forms are covered.
func TestStandAlone(t *testing.T) {
	t.Parallel()
	w := newWorld(t, site.Directory(t), "--protocol", "sotw")
	w.run(t)
	w.RequireNoNACK(t)
}

func newWorld(t *testing.T, s *site.Site, flags ...string) *world {
	w := &world{Site: s, authority: newAuthority(t, nil), clients: newAuthority(t, nil)}
	var objects []string
	for _, namespace := range []string{"plum", "fig"} {
		objects = append(objects, fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", namespace))
	}
	for _, name := range []string{"plum/a", "plum/b", "plum/c", "fig/f"} {
		objects = append(objects, service(name, "web", 80, echoBackend(t, name)))
	}
	s.Put(t, "base", documents(append(objects, class("plain", ""), class("nginx", "fairlead.io/nginx-defaults: 'true'"))...))
	w.gateway = w.runGateway(t, "istio-system", "ingressgateway", flags...)
	return w
}

func (w *world) run(t *testing.T) {
	scenarios := slices.Concat(w.specification(t), w.certificates(t), w.routing(t), w.upstreams(t), w.access(t))
	var objects []string
	for _, s := range scenarios {
		objects = append(objects, s.objects...)
	}
	w.Put(t, "scenarios", documents(objects...))
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			w.expect(t, s.probes...)
			for _, parts := range s.reports {
				rig.Eventually(t, func() error { return w.Reported(parts...) })
			}
			if s.then != nil {
				s.then(t)
			}
		})
	}
	// These change what other hosts answer.
	t.Run("default backend", w.testDefaultBackend)
	t.Run("classes", w.testClasses)
	t.Run("edits disturb no other host", w.testEditsUnderLoad)
	t.Run("authorization policy", w.testAuthorizationPolicy)
}

// gateway is an Envoy in a pod of its own, so that it has the ports 80 and 443.
type gateway struct {
	pod   *rig.Pod
	envoy *rig.Envoy
}

func (w *world) runGateway(t *testing.T, namespace, label string, flags ...string) *gateway {
	g := &gateway{pod: rig.RunPod(t)}
	w.Put(t, "gateway-"+namespace+"-"+label, fmt.Sprintf(`
{apiVersion: v1, kind: ServiceAccount, metadata: {name: %[2]s, namespace: %[1]s}}
---
apiVersion: v1
kind: Pod
metadata: {name: %[2]s, namespace: %[1]s, labels: {istio: %[2]s}}
spec: {serviceAccountName: %[2]s, containers: [{name: envoy, image: envoy}]}
status: {phase: Running, podIP: %[3]s}
`, namespace, label, g.pod.IP))
	g.envoy = site.Envoy(t, g.pod, w.SecureBootstrap(t, "envoy", append(flags,
		"--role", "gateway", "--namespace", namespace, "--name", label, "--service-account", label, "--ip", g.pod.IP)...))
	return g
}

func documents(manifests ...string) string { return "---\n" + strings.Join(manifests, "\n---\n") }
