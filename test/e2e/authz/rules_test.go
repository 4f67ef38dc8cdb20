package authz_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"fairlead/test/rig"
)

const everyone = "web admin teller anon"

// scenario is some policies, and what they make of calls. Those are separated by commas.
type scenario struct {
	name            string
	policies        []string
	allowed, denied string
	// tcp names the callers that TCP ports admit.
	tcp string
	// closesGRPC says that the gRPC server cannot tell the calls apart, and denies all of them.
	closesGRPC bool
	report     string
}

func calls(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

func from(source string) string  { return "{from: [{source: {" + source + "}}]}" }
func to(operation string) string { return "{to: [{operation: {" + operation + "}}]}" }
func when(key, values string) string {
	return fmt.Sprintf("{when: [{key: '%s', %s}]}", key, values)
}

func peerScenarios() []scenario {
	admits := func(name, callers string, policies ...string) scenario {
		others := slices.DeleteFunc(strings.Fields(everyone), func(c string) bool { return strings.Contains(callers, c) })
		return scenario{name: name, policies: policies, allowed: strings.ReplaceAll(callers, " ", ","), denied: strings.Join(others, ","), tcp: callers}
	}
	return []scenario{
		admits("no rules allow nothing", "", policy("none", "")),
		admits("principal", "web", allow(from("principals: [cluster.local/ns/shop/sa/web]"))),
		admits("principal's prefix and suffix", "web teller", allow(from("principals: ['cluster.local/ns/bank/*', '*/sa/web']"))),
		admits("any principal", "web admin teller", allow(from("principals: ['*']"))),
		admits("text is no expression", "admin", allow(from("principals: ['*/sa/w.b', '*admin']")+","+from("namespaces: ['b.nk', '(']"))),
		admits("denial of other namespaces", "web admin", deny(from("notNamespaces: ['sh*']"))),
		admits("service accounts", "admin teller", allow(from("serviceAccounts: [admin, bank/teller, bank/web, we]"))),
		admits("trust domain", "anon", deny(from("trustDomains: ['*.local']")+","+from("trustDomains: [other]"))),
		admits("alias of the trust domain", "web teller", meshConfig("trustDomainAliases: [old.test]"),
			allow(from("principals: [old.test/ns/shop/sa/web, other.test/ns/shop/sa/admin]")+","+from("trustDomains: [old.test], namespaces: [bank]"))),
		admits("denial before permission", "web", allow(when("source.namespace", "values: [shop]")), deny(when("source.serviceAccount", "values: [admin]"))),
		admits("addresses", "teller", allow(
			"{from: [{source: {ipBlocks: [10.240.0.0/15], namespaces: [bank]}}], when: [{key: destination.ip, notValues: [192.0.2.1]}]},"+
				from("ipBlocks: [192.0.2.0/24]")+","+when("destination.ip", "values: ['2001:db8::/32']"))),
	}
}

func requestScenarios() []scenario {
	return []scenario{
		{
			name: "port", policies: []string{allow(to("ports: ['8080', '7000']"))},
			allowed: "web, teller",
		},
		{
			name: "methods", policies: []string{deny(to("methods: [DELETE], ports: ['8080', '7000']"))},
			allowed: "web, web GET", denied: "web DELETE, web delete", tcp: everyone,
		},
		{
			name: "an HTTP rule allows no TCP", policies: []string{allow(to("methods: [POST], notHosts: ['*.internal']"))},
			allowed: "web, anon", denied: "web GET, web host=a.internal, web host=A.Internal:80", report: "TCP ports have no request.method",
		},
		{
			name: "an HTTP rule denies all TCP", policies: []string{deny(to("hosts: [secret.test]"))},
			allowed: "web, web host=secretxtest", denied: "web host=secret.test, web host=SECRET.test:8080, web host=secret.test.",
		},
		{
			name: "headers", policies: []string{allow(when("request.headers[X-Team]", "values: ['sales*', '*ops'], notValues: [sales-2]") + "," + when("request.headers[x-pass]", "values: ['*']"))},
			allowed: "web x-team=sales-1, web x-team=devops, web x-pass=1", denied: "web, web x-team=sales-2, web x-team=opsdev",
		},
		{
			name: "denied paths", policies: []string{deny(to("paths: ['/admin', '/admin/*', '/users/{*}/keys', '*.key']"))},
			allowed: "web /public/a, web /administrator, web /public/a%2Fb, web /public//a;b, web /users/a/b/keys, web /a/b?c=/admin",
			denied: "web /admin, web /admin?a, web /admin/a, web /public/../admin, web /public/%2e%2e/admin, web /public/.%2E/admin, web /./admin," +
				"web //admin, web /%2fadmin, web /admin%2Fa, web /admin%5ca, web /admin;a, web /admin;a/b, web /;a/admin, web /%61dmin," +
				"web /public/..;/admin, web /public%2f..%2fadmin, web /public%2f%2e%2e%2fadmin, web /users/a/keys, web /users//a/keys, web /a/b.key;c",
		},
		{
			name: "allowed paths", policies: []string{allow(to("paths: ['/public/*', '/users/{*}/name', '/files/{**}', '/a+b/{**}/end', '*.png']"))},
			allowed: "web /public/a, web /public/a%2Fb;c, web /users/a/name, web /files/a/b%2Fc, web /a+b/c/d/end, web /a/b.png",
			denied: "web /admin/a, web /public/../admin, web /public/%2e%2e/admin, web /public/..;/admin, web /public/..%2fadmin, web /files/..%5Cadmin," +
				"web /users/a/b/name, web /users/a%2Fb/name, web /aab/c/end, web /a/admin;.png",
		},
		{
			name: "all paths but one", policies: []string{allow(to("notPaths: ['/admin/*']"))},
			allowed: "web /public/a", denied: "web /admin/a, web //admin/a, web /admin;a/b",
		},
		{
			name: "server name", policies: []string{allow(when("connection.sni", "values: [web.test]"))},
			allowed: "web", denied: "admin, anon", tcp: "web", closesGRPC: true, report: "gRPC servers cannot test connection.sni, so there that test matches nothing",
		},
		{
			name: "a header that gRPC hides", policies: []string{deny(when("request.headers[grpc-trace]", "values: ['*']"))},
			allowed: "web", denied: "web grpc-trace=1", closesGRPC: true, report: "so there that test matches everything",
		},
		{
			name: "client address", policies: []string{allow(from("remoteIpBlocks: [10.240.0.0/15]"))},
			allowed: "web, anon", tcp: everyone, closesGRPC: true,
		},
		{
			name: "metadata", policies: []string{deny(when("experimental.envoy.filters.network.mysql_proxy[db.t]", "notValues: ['[read]']"))},
			denied: "web, anon",
		},
	}
}

func (w *world) testRules(t *testing.T) {
	for _, s := range slices.Concat(peerScenarios(), requestScenarios()) {
		t.Run(s.name, func(t *testing.T) {
			w.enforce(t, s.policies...)
			allowed, denied, openGRPC := calls(s.allowed), calls(s.denied), codes.OK
			if s.closesGRPC {
				openGRPC = codes.PermissionDenied
			}
			rig.Eventually(t, func() error {
				errs := []error{
					w.expectGRPC(openGRPC, allowed...), w.expectGRPC(codes.PermissionDenied, denied...),
					w.expectOn(w.sidecar, undeclaredPort, http.StatusOK, allowed...), w.expectOn(w.sidecar, undeclaredPort, http.StatusForbidden, denied...),
					w.expectTCP(w.sidecar, undeclaredPort+1, s.tcp),
				}
				for _, e := range w.envoys() {
					errs = append(errs, w.expect(e, http.StatusOK, allowed...), w.expect(e, http.StatusForbidden, denied...), w.expectTCP(e, tcpPort, s.tcp))
				}
				return errors.Join(errs...)
			})
			if s.report != "" {
				w.awaitReport(t, s.report)
			}
		})
	}
}

func (w *world) testTargets(t *testing.T) {
	const (
		denyAll = "action: DENY, rules: [{}]"
		door    = "targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: door}], "
		cart    = "targetRefs: [{kind: Service, name: cart}], "
	)
	in := func(namespace, spec string) string { return object("AuthorizationPolicy", namespace, "other", spec) }
	for _, c := range []struct {
		name, closed string
		policies     []string
	}{
		{"selector", "sidecar", []string{policy("a", "selector: {matchLabels: {app: cart}}, "+denyAll), in("bank", denyAll)}},
		{"root namespace", "sidecar gateway grpc", []string{in("istio-system", "")}},
		{"selector in the root namespace", "grpc", []string{in("istio-system", "selector: {matchLabels: {app: ledger}}")}},
		{"permissions add up", "gateway grpc", []string{in("istio-system", ""), policy("a", "selector: {matchLabels: {app: cart}}, rules: [{}]")}},
		{"Gateway", "gateway", []string{policy("a", door+denyAll)}},
		{"a permission for a Gateway opens only that", "sidecar grpc", []string{policy("none", ""), policy("a", door+"rules: [{}]")}},
		{"a denial for a Service holds", "sidecar", []string{policy("a", cart+denyAll)}},
		{"a permission for a Service opens nothing", "sidecar", []string{policy("a", cart+"rules: [{}]")}},
	} {
		t.Run(c.name, func(t *testing.T) {
			w.enforce(t, c.policies...)
			rig.Eventually(t, func() error {
				var closed []string
				for _, e := range w.envoys() {
					if w.expect(e, http.StatusForbidden, "web") == nil {
						closed = append(closed, e.name)
					}
				}
				if w.expectGRPC(codes.PermissionDenied, "web") == nil {
					closed = append(closed, "grpc")
				}
				return equal("what is closed", strings.Join(closed, " "), c.closed)
			})
		})
	}
	w.awaitReport(t, "there are no waypoints")
}

func (w *world) testDryRun(t *testing.T) {
	const dryRun = ", annotations: {istio.io/dry-run: 'true'}"
	w.enforce(t, deny(from("namespaces: [bank]")), policy("audit", "action: AUDIT, rules: [{}]"),
		policy("try-allow"+dryRun, ""), policy("try-deny"+dryRun, "action: DENY, rules: [{}]"))
	w.expectEnvoys(t, map[int][]string{http.StatusOK: {"web"}, http.StatusForbidden: {"teller"}})
	rig.Eventually(t, func() error {
		return errors.Join(w.expectGRPC(codes.PermissionDenied, "teller"), w.expectGRPC(codes.OK, "web"), w.expectTCP(w.sidecar, tcpPort, "web admin anon"))
	})
	for _, action := range []string{"allow", "deny"} {
		stats, err := w.sidecar.Stats(`8080.*istio_dry_run_` + action + `_\.?shadow_denied`)
		rig.Check(t, err)
		counted := 0
		for _, n := range stats {
			counted += n
		}
		rig.Check(t, equal("whether the dry run of "+action+" was counted", counted > 0, true))
	}
	w.awaitReport(t, "try-deny", "do no audits or dry runs")
}
