package ingress_test

import (
	"net/http"
	"strings"
	"testing"

	"fairlead/test/rig"
)

func (w *world) routing(t *testing.T) []scenario {
	canary := func(name string, with texts) []string {
		with["canary"] = "true"
		return objects(annotated(name, "a", texts{"upstream-vhost": "inherited.test"}),
			ingress{name: name + "-canary", rules: []string{name + ".test b"}, with: with})
	}
	const allowOrigin = "Access-Control-Allow-Origin"
	return []scenario{{
		name: "use-regex",
		objects: objects(
			ingress{name: "regex-1", with: texts{"use-regex": "true"}, rules: []string{
				"regex.test/v[0-9]+/item ImplementationSpecific a", "regex.test/look(?!ahead) ImplementationSpecific a",
			}},
			ingress{name: "regex-2", rules: []string{"regex.test/exact Exact b", "regex.test c"}}),
		probes: []probe{
			{url: "regex.test/v12/item", want: "a"}, {url: "regex.test/V1/ITEMS/x", want: "a"}, {url: "regex.test/x/v1/item", want: "c"},
			{url: "regex.test/EXACTLY", want: "b"}, {url: "regex.test/looking", want: "503"},
		},
		reports: [][]string{{"regex-1", "spec.rules[1]", "not an RE2 expression"}},
	}, {
		name: "rewrite-target",
		objects: objects(
			ingress{
				name: "captures", rules: []string{"rewrite.test/app(/|$)(.*) ImplementationSpecific a"},
				with: texts{"rewrite-target": "/$2$3", "x-forwarded-prefix": "/100%"},
			},
			ingress{name: "whole", rules: []string{"rewrite.test/whole b"}, with: texts{"rewrite-target": "/"}},
			annotated("variable", "a", texts{"rewrite-target": "/$host"})),
		probes: []probe{
			{url: "rewrite.test/app/x/y?q=1", want: "a", uri: "/x/y?q=1", sees: texts{"X-Forwarded-Prefix": "/100%"}},
			{url: "rewrite.test/APP", want: "a", uri: "/"}, {url: "rewrite.test/apple", want: "404"},
			{url: "rewrite.test/whole/x", want: "b", uri: "/"}, {url: "variable.test", want: "403"},
		},
	}, {
		name: "redirects to HTTPS",
		objects: objects(
			ingress{name: "secure", rules: []string{"secure.test a"}, tls: []string{"web secure.test"}, with: texts{"ssl-redirect": "true"}},
			ingress{name: "secure-not", class: "nginx", rules: []string{"secure.test/not b"}, with: texts{"ssl-redirect": "false"}},
			ingress{name: "secure-too", class: "nginx", rules: []string{"secure.test/too c"}},
			annotated("no-tls", "a", texts{"ssl-redirect": "true"}), annotated("forced", "a", texts{"force-ssl-redirect": "true"})),
		probes: []probe{
			{url: "secure.test/x?y=1", want: "308", gets: texts{"Location": "https://secure.test/x?y=1"}}, {url: "https://secure.test", want: "a"},
			{url: "secure.test/.well-known/acme-challenge/token", want: "a"}, {url: "secure.test/not", want: "b"}, {url: "secure.test/too", want: "308"},
			{url: "no-tls.test", want: "a"}, {url: "forced.test", header: texts{"X-Forwarded-Proto": "https"}, want: "308"},
		},
	}, {
		name: "other redirects",
		objects: objects(
			annotated("moved", "a", texts{"permanent-redirect": "https://new.test/a%20b"}),
			annotated("kept", "a", texts{"permanent-redirect": "https://new.test$request_uri", "permanent-redirect-code": "308"}),
			annotated("away", "a", texts{"temporal-redirect": "https://new.test/"}),
			annotated("app", "a", texts{"app-root": "/start", "from-to-www-redirect": "true"})),
		probes: []probe{
			{url: "moved.test/x", want: "301", gets: texts{"Location": "https://new.test/a%20b"}},
			{url: "kept.test/x?y=1", want: "308", gets: texts{"Location": "https://new.test/x?y=1"}}, {url: "away.test", want: "302"},
			{url: "app.test/", want: "302", gets: texts{"Location": "/start"}}, {url: "app.test/start", want: "a"},
			{url: "www.app.test/x", want: "308", gets: texts{"Location": "http://app.test/x"}},
		},
	}, {
		name: "nginx's defaults are for the class that asks",
		objects: objects(
			ingress{name: "defaults", class: "nginx", rules: []string{"defaults.test/a ImplementationSpecific a"}, tls: []string{"web defaults.test"}}),
		probes: []probe{
			{
				url: "https://defaults.test/abc", from: rig.HostIP, header: texts{"X-Real-Ip": "192.0.2.1"}, want: "a",
				sees: texts{"X-Real-Ip": rig.HostIP, "X-Scheme": "https", "X-Forwarded-Host": "defaults.test"},
				gets: texts{"Strict-Transport-Security": "max-age=31536000; includeSubDomains"},
			},
			{url: "https://defaults.test/a", method: http.MethodPost, bodyBytes: 1<<20 + 1, want: "413"},
			{
				url: "https://plum.test", method: http.MethodPost, bodyBytes: 1<<20 + 1, want: "a",
				sees: texts{"X-Real-Ip": ""}, gets: texts{"Strict-Transport-Security": ""},
			},
		},
	}, {
		name: "CORS",
		objects: objects(annotated("cors", "a", texts{"enable-cors": "true"}), annotated("origins", "a", texts{
			"enable-cors": "true", "cors-allow-origin": "https://one.test, https://*.two.test", "cors-allow-methods": "PUT",
			"cors-allow-headers": "X-One", "cors-allow-credentials": "false", "cors-max-age": "60", "cors-expose-headers": "X-Two",
		})),
		probes: []probe{
			{url: "cors.test", header: texts{"Origin": "https://any.test"}, want: "a", gets: texts{allowOrigin: "*", "Access-Control-Allow-Credentials": "true"}},
			{url: "cors.test", method: http.MethodOptions, want: "204", gets: texts{allowOrigin: "*", "Access-Control-Max-Age": "1728000"}},
			{url: "origins.test", method: http.MethodOptions, header: texts{"Origin": "https://x.two.test"}, want: "204", gets: texts{
				allowOrigin: "https://x.two.test", "Access-Control-Allow-Methods": "PUT", "Access-Control-Allow-Headers": "X-One",
				"Access-Control-Max-Age": "60", "Access-Control-Allow-Credentials": "",
			}},
			{url: "origins.test", header: texts{"Origin": "https://one.test"}, want: "a", gets: texts{allowOrigin: "https://one.test", "Access-Control-Expose-Headers": "X-Two"}},
			{url: "origins.test", header: texts{"Origin": "https://x.y.two.test"}, want: "a", gets: texts{allowOrigin: ""}},
			{url: "origins.test", method: http.MethodOptions, header: texts{"Origin": "https://one.test.other.test"}, want: "a", gets: texts{allowOrigin: ""}},
		},
	}, {
		name:    "a canary by header, then cookie, then weight",
		objects: canary("words", texts{"canary-by-header": "Try", "canary-by-cookie": "try", "canary-weight": "100"}),
		probes: []probe{
			{url: "words.test", want: "b", sees: texts{"Host": "inherited.test"}}, {url: "words.test", header: texts{"Try": "never"}, want: "a"},
			{url: "words.test", header: texts{"Try": "other", "Cookie": "x=1; try=never"}, want: "a"},
			{url: "words.test", header: texts{"Cookie": "retry=never"}, want: "b"},
			{url: "words.test", header: texts{"Try": "always", "Cookie": "try=never"}, want: "b"},
		},
	}, {
		name: "a canary by value or pattern",
		objects: append(canary("value", texts{"canary-by-header": "Try", "canary-by-header-value": "yes", "canary-by-cookie": "try"}),
			append(canary("pattern", texts{"canary-by-header": "Try", "canary-by-header-pattern": "v[0-9]$"}),
				ingress{name: "fig/intruder", rules: []string{"pattern.test f"}, with: texts{"canary": "true", "canary-weight": "100"}}.String())...),
		probes: []probe{
			{url: "value.test", header: texts{"Try": "yes"}, want: "b"}, {url: "value.test", header: texts{"Try": "always"}, want: "a"},
			{url: "value.test", header: texts{"Cookie": "try=always"}, want: "b"},
			{url: "pattern.test", header: texts{"Try": "app-v2"}, want: "b"}, {url: "pattern.test", header: texts{"Try": "v2x"}, want: "a"},
		},
		reports: [][]string{{"fig/intruder", "no other Ingress of this namespace"}},
	}, {
		name:    "a canary by weight",
		objects: canary("weight", texts{"canary-weight": "200", "canary-weight-total": "1000"}),
		probes:  []probe{{url: "weight.test", want: "b"}},
		then: func(t *testing.T) {
			// The bounds are six standard deviations from 60.
			if counts := w.requireOutcomes(t, probe{url: "weight.test"}, 300, 2); counts["b"] < 18 || counts["b"] > 102 {
				t.Errorf("outcomes are %v, want a fifth for b", counts)
			}
		},
	}, {
		name: "affinity outranks a canary's weight",
		objects: objects(annotated("sticky", "a", texts{"affinity": "cookie"}),
			ingress{name: "sticky-canary", rules: []string{"sticky.test b"}, with: texts{"canary": "true", "canary-weight": "50"}}),
		probes: []probe{{url: "sticky.test", want: "b"}},
		then:   func(t *testing.T) { w.requireSticky(t, "sticky.test") },
	}}
}

// requireSticky checks that the cookies of a first response keep a client with its backend, and returns a probe for that.
func (g *gateway) requireSticky(t *testing.T, url string) probe {
	t.Helper()
	first := g.send(probe{url: url})
	rig.Check(t, first.err)
	var cookies []string
	for _, cookie := range first.response.Cookies() {
		cookies = append(cookies, cookie.Name+"="+cookie.Value)
	}
	again := probe{url: url, header: texts{"Cookie": strings.Join(cookies, "; ")}, want: first.echo.Backend}
	if counts := g.tally(again, 20); counts[again.want] != 20 {
		t.Fatalf("with %v from %s, outcomes are %v", cookies, first.name, counts)
	}
	return again
}
