package ingress

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"fairlead/pkg/model"
)

const legacy = "istio"

func TestWhichGatewayServesAnIngress(t *testing.T) {
	const isDefault = "ingressclass.kubernetes.io/is-default-class: 'true'"
	for _, c := range []struct {
		name, settings, class, className, annotation, want string
	}{
		{name: "no class"},
		{name: "no class in mode DEFAULT", settings: "ingressControllerMode: DEFAULT", want: "ingressgateway"},
		{name: "another's default class", settings: "ingressControllerMode: DEFAULT", class: classOf("x", "example.test/other", isDefault)},
		{name: "our default class", class: classOf("x", controllerName, isDefault), want: "ingressgateway"},
		{name: "an unknown class", settings: "ingressControllerMode: DEFAULT", className: "x"},
		{name: "mode OFF", settings: `ingressControllerMode: "OFF"`, annotation: legacy},
		{name: "the annotation beats the field", class: classOf("x", controllerName, ""), className: "x", annotation: "other"},
		{name: "a renamed class", settings: "ingressClass: edge", annotation: legacy},
		{name: "ingressService", settings: "ingressService: inner", annotation: legacy, want: "inner"},
		{name: "ingressSelector", settings: "ingressService: other, ingressSelector: inner", annotation: legacy, want: "inner"},
		{name: "the class's own selector", class: classOf(legacy, istioControllerName, selectorKey+": istio=inner"), annotation: legacy, want: "inner"},
		{name: "a faulty selector", class: classOf(legacy, controllerName, selectorKey+": inner"), annotation: legacy},
	} {
		f := newFixture(t, c.class,
			fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system}, data: {mesh: '{%s}'}}", c.settings),
			ingressOf("plum/web", fmt.Sprintf("ingressClassName: %q, rules: [%s]", c.className, ruleOf("a.test", "/", "Prefix", "a")), legacyClassKey, c.annotation))
		for _, label := range []string{"ingressgateway", "inner"} {
			if served := !f.convert(label, "a.test").Hosts.Empty(); served != (label == c.want) {
				t.Errorf("%s: served by %s is %t", c.name, label, served)
			}
		}
	}
}

func TestNamespacesOutsideTheMeshAreNotServed(t *testing.T) {
	f := newFixture(t, ingressOf("hidden/web", "rules: ["+ruleOf("a.test", "/", "Prefix", "a")+"]", legacyClassKey, legacy))
	if got := f.convert("ingressgateway", "a.test"); got != (model.Frontage{}) {
		t.Errorf("got %+v", got)
	}
}

// backendOf follows routes that match by path alone.
func backendOf(routes []model.Route, path string) string {
	for _, route := range routes {
		m := route.Match.Path
		if path == m.Text || m.By == model.Prefix && strings.HasPrefix(path, m.Text) || m.By == model.Segments && strings.HasPrefix(path, m.Text+"/") {
			return route.Forward.Value.Backends.Items()[0].Cluster
		}
	}
	return ""
}

func TestTheLongestPathWinsAndThenExactAndThenAge(t *testing.T) {
	paths := rapid.StringMatching(`(/(a|b|ab)){1,3}/?|/`)
	segments := func(path string) []string { return strings.FieldsFunc(path, func(r rune) bool { return r == '/' }) }
	rapid.Check(t, func(t *rapid.T) {
		request := paths.Draw(t, "request")
		var manifests []string
		want, best := "", -1
		for i, path := range rapid.SliceOfN(paths, 1, 9).Draw(t, "paths") {
			pathType, service := rapid.SampledFrom([]string{"Exact", "Prefix"}).Draw(t, "type"), fmt.Sprint("s", i)
			manifests = append(manifests, ingressOf("plum/"+service, "rules: ["+ruleOf("a.test", path, pathType, service)+"]", legacyClassKey, legacy))
			rank, own, asked := -1, segments(path), segments(request)
			if pathType == "Exact" && path == request {
				rank = 100
			} else if pathType == "Prefix" && len(own) <= len(asked) && slices.Equal(own, asked[:len(own)]) {
				rank = len(own)
			}
			if rank > best {
				want, best = "outbound|80||"+service+".plum.svc.cluster.local", rank
			}
		}
		f := newFixture(t, rapid.Permutation(manifests).Draw(t, "order")...)
		if got := backendOf(f.convert("ingressgateway", "a.test").Hosts.Items()[0].Routes.Items(), request); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestGeneratedNamesDoNotCollide(t *testing.T) {
	spec := func(host, secret string) string {
		return fmt.Sprintf("rules: [%s], tls: [{hosts: [%s], secretName: %s}]", ruleOf(host, "/", "Prefix", secret), host, secret)
	}
	f := newFixture(t, ingressOf("c/a-b", spec("one.test", "a-b"), legacyClassKey, legacy), ingressOf("b-c/a", spec("two.test", "a"), legacyClassKey, legacy))
	names := map[string]bool{}
	for _, host := range []model.Host{"one.test", "two.test"} {
		got := f.convert("ingressgateway", host)
		names[got.Chains.Items()[0].TLS.Material.Secret], names[got.Clusters.Items()[0].Name] = true, true
		names[got.Hosts.Items()[0].Name], names[got.Hosts.Items()[0].Routes.Items()[0].Name] = true, true
	}
	if len(names) != 8 {
		t.Errorf("the names are %v", names)
	}
}

func TestClustersAreNamedForTheirSettings(t *testing.T) {
	with := func(name, timeout string) string {
		return ingressOf("plum/"+name, "rules: ["+ruleOf(name+".test", "/"+name, "Prefix", "web")+"]", legacyClassKey, legacy, "proxy-connect-timeout", timeout)
	}
	f := newFixture(t, with("a", "1"), with("b", "1"), with("c", "2"), with("d", ""))
	name := func(host model.Host) string { return f.convert("ingressgateway", host).Clusters.Items()[0].Name }
	if a, b, c, d := name("a.test"), name("b.test"), name("c.test"), name("d.test"); a != b || a == c || d != "outbound|80||web.plum.svc.cluster.local" {
		t.Errorf("the clusters are %s, %s, %s and %s", a, b, c, d)
	}
}

func TestAnExternalNameCannotPublishTheGatewayItself(t *testing.T) {
	for target, served := range map[string]bool{
		"api.example.test": true, "192.0.2.1": true,
		"localhost": false, "a.localhost.": false, "127.0.0.1": false, "127.1": false, "0x7f000001": false, "0.0.0.0": false, "169.254.0.1": false,
	} {
		f := newFixture(t, ingressOf("plum/web", "rules: ["+ruleOf("a.test", "/", "Prefix", "out")+"]", legacyClassKey, legacy),
			fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: out, namespace: plum}, spec: {type: ExternalName, externalName: %q}}", target))
		if got := f.convert("ingressgateway", "a.test"); got.Clusters.Empty() == served {
			t.Errorf("%s: the clusters are %v", target, got.Clusters)
		}
	}
	f := newFixture(t, ingressOf("plum/web", "rules: ["+ruleOf("a.test", "/", "Prefix", "web")+"]",
		legacyClassKey, legacy, "auth-url", "http://loops-back.example.test:15000/quitquitquit", "auth-method", "POST"))
	if got := f.convert("ingressgateway", "a.test"); !got.Clusters.Empty() {
		t.Errorf("an auth-url on the admin port has the clusters %v", got.Clusters)
	}
}
