package ingress_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/test/rig"
)

func (g *gateway) count(t *testing.T, pattern string) (sum int) {
	t.Helper()
	stats, err := g.envoy.Stats(pattern)
	rig.Check(t, err)
	for _, n := range stats {
		sum += n
	}
	return sum
}

func (g *gateway) expectConfig(t *testing.T, part string) {
	t.Helper()
	clusters, err := g.envoy.Admin("/config_dump?resource=dynamic_active_clusters")
	if err != nil || !strings.Contains(clusters, part) {
		t.Errorf("no cluster has %s: %v", part, err)
	}
}

func (w *world) testDefaultBackend(t *testing.T) {
	w.Put(t, "defaults", documents(objects(
		ingress{name: "default-1", fallback: "a"}, ingress{name: "default-2", fallback: "b"}, ingress{name: "hostless", rules: []string{"/any c"}})...))
	probes := []probe{
		{url: "nobody.test/any", want: "c"}, {url: "x.y.wild.test/any", want: "c"}, {url: "x.y.wild.test", want: "a"},
		{url: "exact.test/any", want: "a"}, {url: "own-default.test/y", want: "b"}, {url: "missing.test/port", want: "503"},
	}
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete, http.MethodPatch} {
		probes = append(probes, probe{url: "nobody.test/sub/path", method: method, want: "a", uri: "/sub/path"})
	}
	w.expect(t, probes...)
	rig.Eventually(t, func() error { return w.Reported("default-2", "spec.defaultBackend", "plum/default-1 is older") })
	w.Put(t, "defaults", "")
	w.expect(t, probe{url: "nobody.test", want: "404"})
}

const innerClass = "fairlead.io/gateway-selector: istio=inner, fairlead.io/gateway-service: istio-system/inner, fairlead.io/ssl-redirect: 'true'"

func (w *world) testClasses(t *testing.T) {
	// A tenant gives its own Pod the gateway's labels. It gets routes, as it would from a Gateway, but no key.
	inner, impostor := w.runGateway(t, "istio-system", "inner"), w.runGateway(t, "fig", "inner")
	w.Put(t, "classed", documents(objects(
		ingress{name: "inner", class: "inner", rules: []string{"inner.test a"}, tls: []string{"web inner.test"}},
		ingress{name: "classless", class: "-", rules: []string{"classless.test a"}},
		ingress{name: "elsewhere", class: "-", rules: []string{"elsewhere.test a"}, with: texts{"kubernetes.io/ingress.class": "other"}},
		ingress{name: "by-name", class: "-", rules: []string{"by-name.test a"}, with: texts{"kubernetes.io/ingress.class": "nginx"}},
		ingress{name: "legacy", class: "-", rules: []string{"legacy.test a"}, with: texts{"kubernetes.io/ingress.class": "istio"}})...))
	w.expect(t, probe{url: "legacy.test", want: "a"}, probe{url: "by-name.test", want: "a"},
		probe{url: "classless.test", want: "404"}, probe{url: "elsewhere.test", want: "404"}, probe{url: "inner.test", want: "404"})

	w.Put(t, "inner", class("inner", innerClass+", ingressclass.kubernetes.io/is-default-class: 'true'"))
	inner.expect(t, probe{url: "https://inner.test", want: "a"}, probe{url: "inner.test", want: "308"},
		probe{url: "classless.test", want: "a"}, probe{url: "legacy.test", want: "404"})
	w.expect(t, probe{url: "inner.test", want: "404"}, probe{url: "classless.test", want: "404"})
	impostor.expect(t, probe{url: "classless.test", want: "a"}, probe{url: "https://inner.test", want: refused})
	if secrets, err := impostor.envoy.Admin("/config_dump"); err != nil || strings.Contains(secrets, "kubernetes://") {
		t.Errorf("a gateway outside the class's namespace was told of a Secret: %v", err)
	}
}

func (w *world) testEditsUnderLoad(t *testing.T) {
	var load sync.WaitGroup
	done := make(chan struct{})
	for _, p := range []probe{{url: "plum.test", want: "a"}, {url: "https://plum.test", want: "a"}} {
		load.Go(func() {
			transport := w.transport(p)
			defer transport.CloseIdleConnections()
			for {
				if err := p.judge(sendOn(transport, p)); err != nil {
					t.Error(err)
					return
				}
				select {
				case <-done:
					return
				default:
				}
			}
		})
	}
	defer load.Wait()
	defer close(done)

	const drains = `^listener_manager\.(listener_stopped|total_listeners_draining)$|downstream_cx_drain_close$`
	const changes = `^listener_manager\.listener_modified$`
	drained, changed := w.count(t, drains), w.count(t, changes)
	edit := func(i ingress, p probe) {
		w.Put(t, "edited", i.String())
		w.expect(t, p)
	}
	edit(annotated("edited", "b", nil), probe{url: "edited.test", want: "b"})
	edit(annotated("edited", "b", texts{"auth-url": "http://judge.plum.svc", "limit-rps": "1000"}), probe{url: "edited.test", want: "401"})
	edit(annotated("edited", "b", texts{"whitelist-source-range": "192.0.2.0/24"}), probe{url: "edited.test", want: "403"})
	if now := w.count(t, changes); now != changed {
		t.Errorf("annotations changed %d listeners", now-changed)
	}
	edit(ingress{name: "edited", rules: []string{"edited.test c"}, tls: []string{"web edited.test"}}, probe{url: "https://edited.test", want: "c"})
	w.Put(t, "edited", "")
	w.expect(t, probe{url: "edited.test", want: "404"}, probe{url: "https://edited.test", want: refused})
	if now := w.count(t, drains); now > drained {
		t.Errorf("the edits drained %d listeners or connections", now-drained)
	}
}

func (w *world) testAuthorizationPolicy(t *testing.T) {
	w.Put(t, "policy", istio("AuthorizationPolicy", "istio-system/edge",
		"{selector: {matchLabels: {istio: ingressgateway}}, action: DENY, rules: [{to: [{operation: {ports: ['80', '443'], paths: [/private]}}]}]}"))
	w.expect(t, probe{url: "plum.test/private", want: "403"}, probe{url: "https://plum.test/private", want: "403"},
		probe{url: "deny.test/private", want: "403"}, probe{url: "https://plum.test/public", want: "a"})
}

func (w *world) testStatus(t *testing.T) {
	balancer := func(name, addresses string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s, namespace: istio-system}, "+
			"spec: {type: LoadBalancer, ports: [{port: 9}]}, status: {loadBalancer: {ingress: [%s]}}}", name, addresses)
	}
	ingresses := w.Cluster.Client.NetworkingV1().Ingresses("plum")
	expect := func(name, want string) (version string) {
		t.Helper()
		rig.Eventually(t, func() error {
			stored, err := ingresses.Get(t.Context(), name, meta.GetOptions{})
			if err != nil {
				return err
			}
			var addresses []string
			for _, address := range stored.Status.LoadBalancer.Ingress {
				addresses = append(addresses, address.IP+address.Hostname)
			}
			if version = stored.ResourceVersion; strings.Join(addresses, " ") != want {
				return fmt.Errorf("%s has the addresses %v, want %q", name, addresses, want)
			}
			return nil
		})
		return version
	}
	move := func(class string) {
		w.Put(t, "moving", ingress{name: "moving", class: class, rules: []string{"moving.test a"}}.String())
	}

	foreign := ingress{name: "of-another", class: "other", rules: []string{"of-another.test a"}}.String()
	w.Put(t, "foreign", strings.TrimSuffix(foreign, "}")+`, "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.99"}]}}}`)
	w.Put(t, "balancers", documents(class("inner", innerClass), class("outer", "fairlead.io/gateway-service: istio-system/outer"),
		balancer("outer", "{hostname: edge.test}, {ip: 192.0.2.2}, {ip: 192.0.2.1}"), balancer("inner", "{ip: 192.0.2.7}")))
	w.Put(t, "staying", ingress{name: "staying", class: "outer", rules: []string{"staying.test a"}}.String())
	untouched, settled := expect("of-another", "192.0.2.99"), expect("staying", "192.0.2.1 192.0.2.2 edge.test")

	move("outer")
	expect("moving", "192.0.2.1 192.0.2.2 edge.test")
	w.expect(t, probe{url: "moving.test", want: "a"}, probe{url: "of-another.test", want: "404"})
	move("inner")
	expect("moving", "192.0.2.7")
	w.Cluster.MustApply(t, balancer("inner", "{ip: 192.0.2.8}"))
	expect("moving", "192.0.2.8")
	move("other")
	expect("moving", "")
	w.expect(t, probe{url: "moving.test", want: "404"})
	if expect("of-another", "192.0.2.99") != untouched || expect("staying", "192.0.2.1 192.0.2.2 edge.test") != settled {
		t.Error("a status was written that needed no change")
	}
}

func (w *world) testEvents(t *testing.T) {
	rig.Eventually(t, func() error {
		events, err := w.Cluster.Client.CoreV1().Events("plum").List(t.Context(), meta.ListOptions{FieldSelector: "involvedObject.name=missing-2"})
		if err != nil {
			return err
		}
		for _, event := range events.Items {
			if strings.Contains(event.Message, "Service plum/f does not exist") {
				return nil
			}
		}
		return errors.New("no Event names the missing Service")
	})
}
