package ingress_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"testing"

	"fairlead/test/rig"
)

func (w *world) upstreams(t *testing.T) []scenario {
	post := func(url string, bytes int, chunked bool, want string) probe {
		return probe{url: url, method: http.MethodPost, bodyBytes: bytes, chunked: chunked, want: want}
	}
	failing := serve(t, nil, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	silent := serve(t, nil, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })

	own := w.authority.issue(t, "backend", "backend.test")
	demanding := own.config()
	demanding.ClientAuth, demanding.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	demanding.ClientCAs.AddCert(w.clients.Leaf)
	client := w.clients.issue(t, "gateway")
	verified := func(name, backend, secret, serverName string) ingress {
		return annotated(name, backend, texts{
			"backend-protocol": "HTTPS", "proxy-ssl-secret": secret, "proxy-ssl-verify": "on", "proxy-ssl-name": serverName, "proxy-ssl-server-name": "on",
		})
	}
	return []scenario{{
		name: "proxy-body-size",
		objects: objects(annotated("small", "a", texts{"proxy-body-size": "1k"}),
			ingress{name: "unlimited", class: "nginx", rules: []string{"unlimited.test a"}, with: texts{"proxy-body-size": "0"}}),
		probes: []probe{
			post("small.test", 1024, false, "a"), post("small.test", 1025, false, "413"), post("small.test", 1025, true, "413"),
			post("unlimited.test", 1<<20+1, false, "a"),
		},
	}, {
		name: "timeouts",
		objects: objects(service("silent", "web", 80, silent),
			annotated("silent", "silent", texts{"proxy-read-timeout": "1", "proxy-send-timeout": "1", "proxy-connect-timeout": "7"})),
		probes: []probe{{url: "silent.test", want: "504"}},
		then:   func(t *testing.T) { w.expectConfig(t, `"connect_timeout": "7s"`) },
	}, {
		name: "proxy-next-upstream",
		objects: objects(service("flaky", "web", 80, failing, echoBackend(t, "sound")), service("half", "web", 80, rig.FreshIP()+":8080", echoBackend(t, "sound")),
			annotated("retried", "flaky", texts{"proxy-next-upstream": "error http_502", "proxy-next-upstream-tries": "9", "load-balance": "round_robin"}),
			annotated("once", "half", texts{"proxy-next-upstream": "off", "load-balance": "round_robin"}),
			annotated("again", "half", texts{"proxy-next-upstream-tries": "9", "load-balance": "round_robin"})),
		probes: []probe{{url: "retried.test", want: "sound"}, {url: "again.test", want: "sound"}},
		then: func(t *testing.T) {
			w.requireOutcomes(t, probe{url: "retried.test"}, 6, 1)
			w.requireOutcomes(t, probe{url: "retried.test", method: http.MethodPost}, 6, 2)
			w.requireOutcomes(t, probe{url: "again.test", method: http.MethodPost}, 6, 1)
			w.expect(t, probe{url: "once.test", want: "sound"})
			w.requireOutcomes(t, probe{url: "once.test"}, 6, 2)
		},
	}, {
		name: "backend-protocol",
		objects: objects(service("https", "web", 80, serve(t, own.config(), echoing("https"))),
			service("h2c", "web", 80, serveGRPC(t, nil)), service("h2", "web", 80, serveGRPC(t, own)),
			annotated("https", "https", texts{"backend-protocol": "HTTPS"}), annotated("fcgi", "a", texts{"backend-protocol": "FCGI"}),
			annotated("h2c", "h2c", texts{"backend-protocol": "GRPC"}), annotated("h2", "h2", texts{"backend-protocol": "GRPCS"}),
			annotated("auto", "h2c", texts{"backend-protocol": "AUTO_HTTP"})),
		probes: []probe{{url: "https.test", want: "https"}, {url: "fcgi.test", want: "403"}},
		then: func(t *testing.T) {
			for _, host := range []string{"h2c.test", "h2.test", "auto.test"} {
				w.expectGRPC(t, host)
			}
		},
	}, {
		name: "proxy-ssl",
		objects: objects(service("mutual", "web", 80, serve(t, demanding, echoing("mutual"))),
			secret("to-backend", texts{"tls.crt": client.chainPEM, "tls.key": client.keyPEM, "ca.crt": w.authority.chainPEM}),
			secret("roots", texts{"ca.crt": w.authority.chainPEM}),
			verified("mutual", "mutual", "plum/to-backend", "backend.test"), verified("roots", "https", "roots", "backend.test"),
			verified("wrong-name", "https", "roots", "other.test"), verified("wrong-roots", "https", "clients", "backend.test"),
			verified("lost-roots", "https", "absent", "backend.test")),
		probes: []probe{
			{url: "mutual.test", want: "mutual", sees: texts{"Server-Name": "backend.test"}}, {url: "roots.test", want: "https"},
			{url: "wrong-name.test", want: "503"}, {url: "wrong-roots.test", want: "503"}, {url: "lost-roots.test", want: "503"},
		},
	}, {
		name: "affinity",
		objects: objects(pool(t, "five", 5), annotated("balanced", "five", texts{
			"affinity": "cookie", "session-cookie-name": "route", "session-cookie-path": "/shop", "session-cookie-max-age": "600",
			"session-cookie-samesite": "Lax", "session-cookie-domain": "balanced.test", "session-cookie-secure": "true",
		})),
		probes: []probe{{url: "balanced.test", want: "five0", gets: texts{
			"Set-Cookie": "Max-Age=600; Path=/shop; Domain=balanced.test; SameSite=Lax; Secure; HttpOnly",
		}}},
		then: func(t *testing.T) { w.requireSticky(t, "balanced.test") },
	}, {
		name:    "persistent affinity outlasts new endpoints",
		objects: objects(annotated("persistent", "growing", texts{"affinity": "cookie", "affinity-mode": "persistent"})),
		then: func(t *testing.T) {
			addresses := []string{echoBackend(t, "first")}
			w.Put(t, "growing", service("growing", "web", 80, addresses...))
			w.expect(t, probe{url: "persistent.test", want: "first", gets: texts{"Set-Cookie": "INGRESSCOOKIE="}})
			again := w.requireSticky(t, "persistent.test")
			for range 9 {
				addresses = append(addresses, echoBackend(t, "later"))
			}
			w.Put(t, "growing", service("growing", "web", 80, addresses...))
			w.expect(t, probe{url: "persistent.test", want: "later"})
			if counts := w.tally(again, 20); counts["first"] != 20 {
				t.Errorf("outcomes are %v, want only the first backend", counts)
			}
		},
	}, {
		name:    "upstream-hash-by",
		objects: objects(annotated("by-uri", "five", texts{"upstream-hash-by": "$request_uri"})),
		then: func(t *testing.T) {
			w.awaitOneBackend(t, probe{url: "by-uri.test/one"})
			backends := map[string]bool{}
			for i := range 30 {
				backends[w.send(probe{url: fmt.Sprint("by-uri.test/", i)}).name] = true
			}
			if len(backends) < 2 {
				t.Errorf("all URIs went to %v", backends)
			}
		},
	}}
}
