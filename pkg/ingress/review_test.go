package ingress

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var anyRule = "rules: [" + ruleOf("a.test", "/(x)", "ImplementationSpecific", "a") + "]"

func TestOutcomesOfAnnotations(t *testing.T) {
	// The outcome is that of the last annotation.
	for want, cases := range map[Outcome][][]string{
		Honoured: {
			{"proxy-body-size", "8M"}, {"auth-tls-verify-client", "off"}, {"proxy-buffering", "off"}, {"rewrite-target", "$1"},
			{"kubernetes.io/ingress.allow-http", "false"}, {"auth-url", "https://$host/auth?to=$escaped_request_uri"},
			{"ssl-passthrough", "true", "backend-protocol", "HTTPS"}, {"whitelist-source-range", "2001:db8::/32,\n192.0.2.1"},
		},
		Differs: {{"satisfy", "any"}, {"limit-rps", "5"}, {"proxy-next-upstream-tries", "0"}, {"enable-cors", "true", "cors-allow-origin", "a.test, https://b.test"}},
		Ignored: {
			{"proxy-body-size", "1 mb"}, {"proxy-read-timeout", "60s"}, {"cors-max-age", "1"}, {"upstream-vhost", "$host"}, {"server-alias", "b.test"},
			{"enable-modsecurity", "false"}, {"auth-cache-key", "$remote_user"}, {"ssl-passthrough", "true", "enable-cors", "true"},
			{"upstream-hash-by", "$uri"}, {"alb.ingress.kubernetes.io/scheme", "internet-facing"},
		},
		Refused: {
			{"auth-type", "basic"}, {"auth-secret", "users"}, {"auth-type", "basic", "auth-secret", "fig/users"}, {"auth-signin", "https://a.test"},
			{"auth-url", "a.test/auth"}, {"auth-url", "http://localhost/"}, {"auth-url", "http://$http_host/"}, {"auth-url", "http://a.test/$remote_user"},
			{"auth-url", "http://a.test:70000"}, {"auth-url", "http://a.test/\nx"}, {"auth-url", "http://a.test", "auth-snippet", "return 200;"},
			{"auth-tls-secret", "ca", "auth-tls-match-cn", "CN=ada"}, {"auth-tls-secret", "ca", "auth-tls-verify-client", "optional_no_ca"},
			{"auth-tls-verify-client", "on"}, {"denylist-source-range", ","}, {"enable-modsecurity", "true"}, {"canary", "yes"},
			{"backend-protocol", "HTTPS", "proxy-ssl-verify", "on"}, {"rewrite-target", "/a?b=$1"}, {"permanent-redirect", "https://$host/"},
			{"haproxy.org/allow-list", "192.0.2.0/24"}, {"ingress.kubernetes.io/auth-type", "basic"}, {"konghq.com/plugins", "key-auth"},
		},
	} {
		for _, annotations := range cases {
			reports, problems := Review(load(t, ingressOf("plum/web", anyRule, annotations...)))
			key := annotations[len(annotations)-2]
			i := slices.IndexFunc(reports[0].Annotations, func(f Finding) bool { return f.Annotation == key })
			if i < 0 || reports[0].Annotations[i].Outcome != want || (reports[0].Outcome == Refused) != (want == Refused) {
				t.Errorf("%q: want %s, got %v%v", annotations, want, reports[0], problems)
			}
		}
	}
}

func TestReviewComparesTheIngressesOfAClass(t *testing.T) {
	reports, problems := Review(load(t,
		ingressOf("plum/a", "ingressClassName: nginx, "+anyRule), ingressOf("plum/b", anyRule, legacyClassKey, "nginx"),
		ingressOf("plum/c", "ingressClassName: inner, "+anyRule), ingressOf("plum/d", "rules: [{host: 'a_b.test'}]")))
	var got []Outcome
	for _, report := range reports {
		got = append(got, report.Outcome)
	}
	if !slices.Equal(got, []Outcome{Honoured, Differs, Honoured, Differs}) || len(problems) != 2 {
		t.Errorf("got %v with %v", got, problems)
	}
}

func TestEveryAnnotationIsAccountedForAndRefusalsClose(t *testing.T) {
	names := strings.Fields(`use-regex rewrite-target x-forwarded-prefix permanent-redirect app-root proxy-body-size proxy-next-upstream
		backend-protocol proxy-ssl-secret proxy-ssl-verify enable-cors cors-allow-origin cors-allow-headers whitelist-source-range auth-url
		auth-signin auth-response-headers auth-type auth-secret auth-tls-secret affinity session-cookie-path upstream-hash-by limit-rps unknown`)
	values := rapid.OneOf(
		rapid.SampledFrom([]string{"true", "on", "basic", "cookie", "HTTPS", "7", "/$1", "http://a.test/", "192.0.2.0/24", "$host", ""}),
		rapid.StringMatching(`[a-z0-9$%/\\:,.*(){}"\n -]{0,12}`))
	rapid.Check(t, func(t *rapid.T) {
		annotations := []string{legacyClassKey, legacy}
		chosen := rapid.SliceOfNDistinct(rapid.SampledFrom(names), 1, 6, rapid.ID).Draw(t, "names")
		for _, name := range chosen {
			annotations = append(annotations, name, values.Draw(t, name))
		}
		manifest := ingressOf("plum/web", anyRule, annotations...)
		reports, _ := Review(load(t, manifest))
		if len(reports[0].Annotations) != len(chosen) {
			t.Fatalf("%v has not all of %v", reports[0], chosen)
		}
		for _, route := range newFixture(t, manifest).convert("ingressgateway", "a.test").Hosts.Items()[0].Routes.Items() {
			if reports[0].Outcome == Refused && route.Forward.Set {
				t.Fatalf("%v is forwarded all the same", reports[0])
			}
		}
	})
}
