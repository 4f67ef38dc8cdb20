package ingress_test

import (
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"net/http"
	"testing"

	"fairlead/test/rig"
)

// judging is an authentication service. It tells the backend what it was asked.
func judging(w http.ResponseWriter, r *http.Request) {
	switch r.Header.Get("Authorization") {
	case "good":
		w.Header().Set("X-User", "ada")
		w.Header().Set("X-Unlisted", "secret")
		w.Header().Set("X-Asked", fmt.Sprint(r.Method, " ", r.RequestURI, " ", r.ContentLength, " ",
			r.Header.Get("X-Original-Method"), " ", r.Header.Get("X-Original-Url")))
		w.WriteHeader(http.StatusAccepted)
	case "banned":
		w.WriteHeader(http.StatusForbidden)
	case "odd":
		w.WriteHeader(http.StatusFound)
	default:
		w.Header().Set("Www-Authenticate", "Bearer")
		w.WriteHeader(http.StatusUnauthorized)
	}
}

func (w *world) access(t *testing.T) []scenario {
	inside, barred, outside := rig.FreshIP(), rig.FreshIP(), rig.FreshIP()
	as := func(credential string) texts { return texts{"Authorization": credential} }
	basic := func(pair string) texts { return as("Basic " + base64.StdEncoding.EncodeToString([]byte(pair))) }
	sum := sha1.Sum([]byte("open sesame"))
	passwords := func(name, secret string) ingress {
		return annotated(name, "a", texts{"auth-type": "basic", "auth-secret": secret, "auth-realm": "Staff only"})
	}
	const awkward = `');os.exit()--]]%1`
	return []scenario{{
		name: "source ranges",
		objects: objects(
			annotated("allow", "a", texts{"allowlist-source-range": inside + "/32, " + barred, "denylist-source-range": barred}),
			annotated("deny", "a", texts{"denylist-source-range": barred + "/32"}),
			annotated("typo", "a", texts{"whitelist-source-range": inside + "/32, 10.0.0/8"})),
		probes: []probe{
			{url: "allow.test", from: inside, want: "a"}, {url: "allow.test", from: barred, want: "403"},
			{url: "allow.test", from: outside, header: texts{"X-Forwarded-For": inside}, want: "403"},
			{url: "deny.test", from: outside, want: "a"}, {url: "deny.test", from: barred, want: "403"},
			{url: "typo.test", from: inside, want: "403"},
		},
		reports: [][]string{{"plum/typo", "whitelist-source-range", "answer 403"}},
	}, {
		name: "a restricted path has no other spelling",
		objects: objects(annotated("mixed", "a", nil),
			ingress{name: "mixed-admin", rules: []string{"mixed.test/admin a"}, with: texts{"whitelist-source-range": inside}}),
		probes: []probe{
			{url: "mixed.test/admin", from: inside, want: "a"}, {url: "mixed.test/a%20b?next=//x%2F", want: "a"},
			{url: "mixed.test/admin", want: "403"}, {url: "mixed.test/x/../admin", want: "403"},
			{url: "mixed.test//admin", want: "400"}, {url: "mixed.test/admin%2Fx", want: "400"}, {url: "mixed.test/x/..%2fadmin", want: "400"},
		},
		then: func(t *testing.T) {
			if got := w.send(probe{url: "mixed.test/%61dmin"}).name; got != "400" && got != "403" {
				t.Errorf("an escaped letter got %s", got)
			}
		},
	}, {
		name: "basic authentication",
		objects: objects(passwords("basic", "users"), passwords("lost-users", "absent"), passwords("md5", "md5"),
			secret("users", texts{"auth": "ada:{SHA}" + base64.StdEncoding.EncodeToString(sum[:]) + "\nada:again\nbob:$apr1$salt$hash\n"}),
			secret("md5", texts{"auth": "bob:$apr1$salt$hash\n"}),
			annotated("digest", "a", texts{"auth-type": "digest", "auth-secret": "users"})),
		probes: []probe{
			{url: "basic.test", header: basic("ada:open sesame"), want: "a"}, {url: "basic.test", header: basic("ada:guess"), want: "401"},
			{url: "basic.test", want: "401", gets: texts{"Www-Authenticate": `Basic realm="Staff only"`}},
			{url: "basic.test", header: basic("bob:$apr1$salt$hash"), want: "401"},
			{url: "lost-users.test", want: "503"}, {url: "md5.test", want: "503"}, {url: "digest.test", want: "403"},
		},
		reports: [][]string{{"plum/basic", "1 of the users cannot sign in"}, {"plum/md5", "no usable user"}},
	}, {
		name: "external authentication",
		objects: objects(service("judge", "web", 80, serve(t, nil, judging)),
			annotated("judged", "a", texts{
				"auth-url": "http://judge.plum.svc.cluster.local/check?host=$host&x=" + awkward, "auth-response-headers": "X-User, X-Asked, X-Groups",
			}),
			annotated("sign-in", "a", texts{
				"auth-url": "https://" + serve(t, w.authority.issue(t, "judge").config(), judging), "auth-method": "POST", "auth-signin": "https://$host/start",
			}),
			annotated("no-judge", "a", texts{"auth-url": "http://" + rig.FreshIP() + ":8080/"})),
		probes: []probe{
			{
				url: "judged.test/x?y=1", method: http.MethodPut, bodyBytes: 10, want: "a",
				header: texts{"Authorization": "good", "X-User": "root", "X-Groups": "admins", "X_Groups": "admins"},
				sees: texts{
					"X-User": "ada", "X-Groups": "", "X_groups": "", "X-Unlisted": "",
					"X-Asked": "GET /check?host=judged.test&x=" + awkward + " 0 PUT http://judged.test/x?y=1",
				},
			},
			{url: "judged.test", want: "401", gets: texts{"Www-Authenticate": "Bearer"}},
			{url: "judged.test", header: as("banned"), want: "403"}, {url: "judged.test", header: as("odd"), want: "500"},
			{url: "sign-in.test", header: as("good"), want: "a"}, {url: "sign-in.test", header: as("banned"), want: "403"},
			{url: "sign-in.test/x?y=1", want: "302", gets: texts{"Location": "https://sign-in.test/start?rd=http://sign-in.test%2Fx%3Fy%3D1"}},
			{url: "no-judge.test", header: as("good"), want: "500"},
		},
	}, {
		name: "rate limits",
		objects: objects(annotated("rpm", "a", texts{"limit-rpm": "1", "limit-rps": "1000", "limit-connections": "1"}),
			annotated("rps", "a", texts{"limit-rps": "1", "limit-burst-multiplier": "1"})),
		probes:  []probe{{url: "rpm.test", want: "a"}, {url: "rps.test", want: "503"}},
		reports: [][]string{{"plum/rpm", "limit-connections", "ignored"}},
		then: func(t *testing.T) {
			for range 2 {
				rig.Eventually(t, func() error {
					if counts := w.tally(probe{url: "rpm.test", from: rig.FreshIP()}, 10); counts["a"] != 6 || counts["503"] != 4 {
						return fmt.Errorf("a new client's outcomes are %v, want one request and a burst of five", counts)
					}
					return nil
				})
			}
		},
	}, {
		name: "what cannot be honoured is reported, and closes what it restricts",
		objects: objects(annotated("snippet", "a", texts{"configuration-snippet": "deny all;\n"}),
			annotated("whole-host", "a", texts{"server-snippet": "deny all;"}), ingress{name: "whole-host-too", rules: []string{"whole-host.test/too b"}},
			annotated("foreign", "a", texts{"traefik.ingress.kubernetes.io/router.middlewares": "sign-in"}),
			annotated("harmless", "a", texts{"proxy-buffer-size": "8k", "traefik.ingress.kubernetes.io/router.priority": "7"})),
		probes: []probe{
			{url: "harmless.test", want: "a"}, {url: "snippet.test", want: "403"}, {url: "foreign.test", want: "403"}, {url: "whole-host.test/too", want: "403"},
		},
		reports: [][]string{{"plum/snippet", "configuration-snippet", "403"}, {"plum/harmless", "router.priority", "another controller"}},
	}}
}
