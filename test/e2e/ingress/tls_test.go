package ingress_test

import (
	"testing"
)

func (w *world) certificates(t *testing.T) []scenario {
	client, stranger := w.clients.issue(t, "ada"), w.authority.issue(t, "stranger")
	intermediate := newAuthority(t, w.clients)
	near, far := intermediate.issue(t, "near"), newAuthority(t, intermediate).issue(t, "far")
	checked := func(name string, with texts) ingress {
		with["auth-tls-secret"] = "plum/clients"
		return ingress{name: name, rules: []string{name + ".shared.test c"}, tls: []string{"shared *.shared.test"}, with: with}
	}
	forged := texts{"Ssl-Client-Verify": "SUCCESS", "Ssl-Client-Subject-Dn": "CN=root", "Ssl-Client-Cert": "forged"}
	return []scenario{{
		name: "shared names and shared hosts",
		objects: objects(w.tlsSecret(t, "web", "plum.test two.test"), w.tlsSecret(t, "fig/web", "fig.test"),
			ingress{name: "web", rules: []string{"plum.test a"}, tls: []string{"web plum.test"}},
			ingress{name: "fig/web", rules: []string{"fig.test f"}, tls: []string{"web fig.test"}},
			ingress{name: "fig/two-1", rules: []string{"two.test/f f"}},
			ingress{name: "two-2", rules: []string{"two.test/b b"}, tls: []string{"web two.test"}}),
		probes: []probe{
			{url: "https://plum.test", want: "a", certificate: "web"}, {url: "plum.test", want: "a"},
			{url: "https://fig.test", want: "f", certificate: "fig/web"}, {url: "fig.test", want: "f"},
			{url: "https://two.test/f", want: "f"}, {url: "https://two.test/b", want: "b"},
			{url: "two.test/f", want: "f"}, {url: "two.test/b", want: "b"},
			{url: "https://exact.test/foo", want: refused},
		},
	}, {
		name: "a backend need not speak the client's HTTP/2",
		objects: objects(service("old", "web", 80, serve(t, nil, echoing("old"))),
			ingress{name: "old", rules: []string{"old.test old"}, tls: []string{"web old.test"}}),
		probes: []probe{{url: "https://old.test", want: "old"}},
	}, {
		name: "the Secret is the Ingress's own, and rotates in place",
		objects: objects(w.tlsSecret(t, "istio-system/shop-tls", "shop.cover.test"), w.tlsSecret(t, "fig/cover", "*.cover.test"),
			ingress{name: "fig/cover", rules: []string{"*.cover.test f"}, tls: []string{"cover *.cover.test"}},
			ingress{name: "no-secret", rules: []string{"sni.cover.test b"}, tls: []string{"- sni.cover.test"}},
			ingress{name: "shop", class: "nginx", rules: []string{"shop.cover.test a"}, tls: []string{"shop-tls shop.cover.test"}}),
		probes: []probe{
			{url: "https://x.cover.test", want: "f"}, {url: "https://sni.cover.test", want: "b", certificate: "fig/cover"},
			{url: "https://shop.cover.test", want: refused}, {url: "shop.cover.test", want: "308"},
			{url: "https://shop.cover.test", serverName: "x.cover.test", want: "421"},
		},
		reports: [][]string{{"plum/shop", "refuses TLS", "Secret plum/shop-tls", "does not exist"}},
		then: func(t *testing.T) {
			serve := func(name string) {
				w.Put(t, "shop-tls", w.authority.issue(t, name, "shop.cover.test").secret("shop-tls"))
				w.expect(t, probe{url: "https://shop.cover.test", want: "a", certificate: name})
			}
			serve("first")
			before := w.count(t, `^listener_manager\.listener_modified$`)
			serve("second")
			if after := w.count(t, `^listener_manager\.listener_modified$`); after != before {
				t.Errorf("the rotation changed %d listeners", after-before)
			}
		},
	}, {
		name: "a reused connection",
		objects: objects(w.tlsSecret(t, "shared", "*.shared.test"), secret("clients", texts{"ca.crt": w.clients.chainPEM}),
			ingress{name: "reuse", rules: []string{"a.shared.test a", "b.shared.test b"}, tls: []string{"shared a.shared.test b.shared.test"}},
			checked("strict", texts{"auth-tls-pass-certificate-to-upstream": "false"})),
		probes: []probe{
			{url: "https://b.shared.test", serverName: "a.shared.test", want: "b"},
			{url: "https://strict.shared.test", serverName: "a.shared.test", want: "421"},
			{url: "https://strict.shared.test", serverName: "any.shared.test", client: client, want: "421"},
			{url: "https://a.shared.test", serverName: "strict.shared.test", client: client, want: "421"},
		},
	}, {
		name: "client certificates",
		objects: objects(checked("optional", texts{"auth-tls-verify-client": "optional"}),
			checked("deep", texts{"auth-tls-verify-depth": "2"}),
			ingress{name: "strict-too", rules: []string{"strict.shared.test/too b", "strict.shared.test/.well-known/acme-challenge a"}},
			ingress{name: "no-roots", rules: []string{"no-roots.shared.test c"}, with: texts{"auth-tls-secret": "absent"}},
			ingress{name: "fig/borrowed", rules: []string{"borrowed.shared.test f"}, with: texts{"auth-tls-secret": "plum/clients"}}),
		probes: []probe{
			{url: "https://strict.shared.test", client: client, header: forged, want: "c", sees: texts{
				"Ssl-Client-Verify": "SUCCESS", "Ssl-Client-Subject-Dn": "CN=ada", "Ssl-Client-Cert": "",
			}},
			{url: "https://strict.shared.test", want: refused}, {url: "https://strict.shared.test", client: stranger, want: refused},
			{url: "https://strict.shared.test", client: near, want: "c"}, {url: "https://strict.shared.test", client: far, want: refused},
			{url: "https://deep.shared.test", client: far, want: "c"},
			{url: "https://strict.shared.test/too", want: refused}, {url: "https://strict.shared.test/too", client: client, want: "b"},
			{url: "strict.shared.test", header: texts{"X-Forwarded-Proto": "https"}, want: "308"}, {url: "strict.shared.test/too", want: "308"},
			{url: "strict.shared.test/.well-known/acme-challenge/token", want: "a"},
			{url: "https://optional.shared.test", header: forged, want: "c", sees: texts{"Ssl-Client-Verify": "", "Ssl-Client-Subject-Dn": ""}},
			{url: "https://optional.shared.test", client: client, want: "c", sees: texts{"Ssl-Client-Subject-Dn": "CN=ada"}},
			{url: "https://no-roots.shared.test", client: client, want: refused},
			{url: "https://borrowed.shared.test", client: client, want: "403"},
		},
		reports: [][]string{{"no-roots", "refuses TLS"}, {"fig/borrowed", "must name a Secret in the namespace fig"}},
	}, {
		name: "passthrough",
		objects: objects(service("sealed", "web", 80, serve(t, w.authority.issue(t, "backend's own").config(), echoing("sealed"))),
			annotated("sealed", "sealed", texts{"ssl-passthrough": "true"}),
			annotated("unenforced", "sealed", texts{"ssl-passthrough": "true", "whitelist-source-range": "192.0.2.0/24"})),
		probes: []probe{
			{url: "https://sealed.test", want: "sealed", certificate: "backend's own"}, {url: "sealed.test", want: "308"},
			{url: "https://sealed.test", serverName: "plum.test", want: "421"}, {url: "https://unenforced.test", want: refused},
		},
		reports: [][]string{{"unenforced", "whitelist-source-range", "passed through"}},
	}}
}
