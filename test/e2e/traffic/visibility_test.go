package traffic

import (
	"strings"
	"testing"
)

// exported adds exportTo to the spec of an Istio object that is written in block style.
func exported(object, to string) string { return object + "  exportTo: [" + to + "]\n" }

func testExportTo(t *testing.T, m *mesh) {
	annotated := func(ref, to string) string {
		return strings.Replace(service(ref, freshVIP(), m.v1), "namespace: fig, ", "namespace: fig, annotations: {networking.istio.io/exportTo: '"+to+"'}", 1)
	}
	divert := func(name, exportTo string) string {
		return istio("VirtualService", "fig/"+name, "{hosts: [%s.test], exportTo: [%s], http: [{%s}]}", name, exportTo, to("own.test", ""))
	}
	m.put(t, "exports",
		annotated("fig/private", "."), annotated("fig/named", "plum, shop"),
		exported(entry("fig/hidden", "hidden.test", m.v1), "., plum"), exported(entry("shop/own", "own.test", m.v2), "."),
		entry("fig/kept", "kept.test", m.v1), divert("kept", "."), entry("fig/diverted", "diverted.test", m.v1), divert("diverted", "shop"),
		entry("fig/twice", "twice.test", m.v1), entry("shop/twice", "twice.test", m.v2))
	expect(t, m.sidecars,
		probe{host: "private.fig", want: "outside"}, probe{host: "named.fig", want: "v1"},
		probe{host: "hidden.test", want: "outside"}, probe{host: "own.test", want: "v2"},
		probe{host: "kept.test", want: "v1"}, probe{host: "diverted.test", want: "v2"},
		probe{host: "twice.test", want: "v2"},
	)
}

func testSidecarScope(t *testing.T, m *mesh) {
	figs := freshVIP()
	m.put(t, "scope", service("shop/home", freshVIP(), m.v1), service("fig/pay", figs, m.v1), service("fig/ledger", freshVIP(), m.v2),
		service("plum/jam", freshVIP(), m.v2), service("plum/pit", freshVIP(), m.v2),
		routes("home", "[{match: [{uri: {prefix: /pit}}], %s}, {%s}]", to("pit.plum.svc.cluster.local", ""), to("home", "")),
		istio("Sidecar", "shop/default", "{egress: [{hosts: [./*, fig/pay.fig.svc.cluster.local]}]}"),
		istio("Sidecar", "shop/sotw", `
  workloadSelector: {labels: {app: sotw}}
  outboundTrafficPolicy: {mode: REGISTRY_ONLY}
  egress:
  - {port: {name: http, number: 80, protocol: HTTP}, hosts: [plum/*]}
  - hosts: [fig/*]`))
	narrow := m.sidecars[0]
	narrow.expect(t,
		probe{host: "home", want: "v1"}, probe{host: "pay.fig", want: "v1"}, probe{host: "home", path: "/pit", want: "v2"},
		probe{host: "ledger.fig", want: "outside"}, probe{host: "jam.plum", want: "outside"},
	)
	m.sidecars[1].expect(t,
		probe{host: "jam.plum", want: "v2"}, probe{address: figs + ":9000", tcp: true, want: "v1"},
		probe{host: "pay.fig", want: "502"}, probe{host: "home", want: "502"},
	)

	// What a namespace writes does not reach a sidecar that does not import it.
	const pay = "pay.fig.svc.cluster.local"
	m.put(t, "capture", entry("plum/pay", pay, m.v2),
		istio("DestinationRule", "plum/all", `{host: "*.local", trafficPolicy: {tls: {mode: SIMPLE}}}`),
		istio("VirtualService", "plum/pay", "{hosts: [%s], http: [{%s}]}", pay, to("jam", "")),
		entry("plum/arrived", "arrived.test", m.v1))
	m.sidecars[1].expect(t, probe{host: "arrived.test", want: "v1"}, probe{host: "jam.plum", want: "503"})
	m.expectProblem(t, "plum/pay", "already defined by")
	narrow.expect(t, probe{host: pay, want: "v1"}, probe{host: "arrived.test", want: "outside"})
}

func testRuleLookup(t *testing.T, m *mesh) {
	objects := []string{
		service("fig/quote", freshVIP(), m.v1, m.v2),
		istio("VirtualService", "fig/quote", "{hosts: [quote], gateways: [mesh, shop/front], http: [{%s}]}", to("quote", "chosen")),
	}
	const host = "quote.fig.svc.cluster.local"
	for _, step := range []struct{ namespace, host, version, want string }{
		{"istio-system", host, "v1", "v1"},
		{"fig", host, "v2", "v2"},
		{"plum", host, "v1", "v2"},
		{"shop", "*.fig.svc.cluster.local", "v1", "v1"},
	} {
		const spec = "{host: %q, subsets: [{name: chosen, labels: {version: %s}}]}"
		objects = append(objects, istio("DestinationRule", step.namespace+"/quote", spec, step.host, step.version))
		m.put(t, "lookup", objects...)
		expect(t, m.envoys, probe{host: host, want: step.want})
	}
}

func testDuplicateDomains(t *testing.T, m *mesh) {
	m.put(t, "domains", service("plum/cart", freshVIP(), m.v1), entry("fig/short", "cart.plum", m.v2),
		entry("fig/a-lower", "case.test", m.v1), entry("plum/b-upper", "CASE.test", m.v2))
	expect(t, m.sidecars,
		probe{host: "cart.plum", want: "v2"}, probe{host: "cart.plum.svc", want: "v1"},
		probe{host: "case.test", want: "v1"}, probe{host: "Case.Test", want: "v1"},
	)
	m.expectProblem(t, "plum/cart", "cart.plum", "fig/short")
	m.expectProblem(t, "plum/b-upper", "case.test", "fig/a-lower")
}

func testSeveralOwners(t *testing.T, m *mesh) {
	const spec = "{hosts: [shared], gateways: [mesh, front], http: [{match: [{uri: {prefix: %s}}], %s}]}"
	m.put(t, "owners", service("shop/shared", freshVIP(), m.v1, m.v2), versions("shared"),
		istio("VirtualService", "shop/a-older", spec, "/", to("shared", "v1")),
		istio("VirtualService", "shop/b-newer", spec, "/api", to("shared", "v2")))
	m.gateway.expect(t, withHost(fqdn("shared"), probe{path: "/api", want: "v2"}, probe{path: "/", want: "v1"})...)
	m.expectProblem(t, "shop/b-newer", "sidecars ignore", "shop/a-older")
	expect(t, m.sidecars, withHost("shared", probe{path: "/api", want: "v1"}, probe{path: "/", want: "v1"})...)
}
