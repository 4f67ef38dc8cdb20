package validation

import (
	"strings"
	"testing"

	"fairlead/pkg/object"
)

const toCart = "route: [{destination: {host: cart}}]"

func TestVirtualServiceHosts(t *testing.T) {
	verdicts{
		"hosts: [cart, Cart.Example.Test., 10.0.0.1, '*-eu.example.test']": "",
		"hosts: ['*'], gateways: [edge/door]":                              "",
		"exportTo: [., fig]":                                               "",
		"hosts: ['*'], gateways: [edge/door, mesh]":                        "hosts[0]",
		"hosts: ['a:80', a.*.test, '', a..test, a.1]":                      "hosts[0] hosts[1] hosts[2] hosts[3] hosts[4]",
		"hosts: [a.b.test, '*.b.test', '*.test', '*.test']":                "hosts[0] hosts[1] hosts[3]",
		"gateways: [door]":                                                 "hosts",
		"hosts: [a], gateways: [edge/, edge/a.b]":                          "gateways[0] gateways[1]",
		"hosts: [a], gateways: [door.edge, ./door]":                        "?gateways[0] ?gateways[1]",
		"hosts: [a], exportTo: [., plum, '*', '~', a/b]":                   "exportTo[1] exportTo[2] exportTo[3] exportTo[4]",
	}.check(t, object.VirtualService, "%s, http: [{"+toCart+"}]", "spec")
}

func TestRuleWithNoActionIsRefusedAtItsField(t *testing.T) {
	verdicts{
		"": ".",
		"http: [{fault: {abort: {httpStatus: 500}}}]":                                "http[0].route",
		"http: [{route: [{destination: {host: a}}, {destination: {host: b}}]}]":      "http[0].route",
		"http: [{route: [{destination: {host: a}, weight: 0}]}]":                     "",
		"tcp: [{match: [{port: 1}], " + toCart + "}, {}]":                            "tcp[1].route",
		"tcp: [{route: [{weight: 1}]}]":                                              "tcp[0].route[0].destination",
		"tls: [{}]":                                                                  "tls[0].match tls[0].route",
		"http: [{redirect: {uri: /}, directResponse: {status: 200}}]":                "http[0]",
		"http: [{redirect: {uri: /}, rewrite: {uri: /}}]":                            "http[0].rewrite",
		"http: [{directResponse: {status: 200}, fault: {abort: {httpStatus: 500}}}]": "http[0].fault",
	}.check(t, object.VirtualService, "hosts: [cart], %s", "spec")
}

func TestValuesThatOnlyEnvoyWouldRefuse(t *testing.T) {
	const heavy = "{destination: {host: a}, weight: 2147483647}"
	verdicts{
		"redirect: {uri: /, redirectCode: 304}":                                                     "redirect.redirectCode",
		`redirect: {uri: "/\n", authority: "a\r"}`:                                                  "redirect.uri redirect.authority",
		"directResponse: {status: 600}":                                                             "directResponse.status",
		"directResponse: {status: 200, body: {string: " + strings.Repeat("a", 1<<20+1) + "}}":       "directResponse.body",
		"route: [" + heavy + ", " + heavy + "]":                                                     "",
		"route: [" + heavy + ", " + heavy + ", " + heavy + "]":                                      "route",
		toCart + ", fault: {abort: {httpStatus: 600}}":                                              "fault.abort.httpStatus",
		toCart + `, rewrite: {uri: "/a\nb"}`:                                                        "rewrite.uri",
		toCart + `, rewrite: {uriRegexRewrite: {match: a, rewrite: "\n"}}`:                          "rewrite.uriRegexRewrite.rewrite",
		toCart + `, match: [{uri: {regex: '\pL{900}'}}, {uri: {regex: '[a-z]{900}\pL{1,15}'}}]`:     "match[0].uri.regex",
		toCart + `, match: [{uri: {regex: '\p{Letter}'}}, {uri: {regex: '\x{100}'}}]`:               "match[0].uri.regex match[1].uri.regex",
		toCart + ", match: [{queryParams: {'': {exact: a}}}]":                                       `match[0].queryParams.""`,
		toCart + ", headers: {request: {set: {a: '%NOPE%', b: 'a%20b%20c', c: '%REQ%', d: 5%}}}":    "headers.request.set.a headers.request.set.b headers.request.set.c headers.request.set.d",
		toCart + ", headers: {request: {set: {a: '%REQ(x-a?x-b)% is 5%%', b: '%START_TIME%'}}}":     "",
		toCart + ", headers: {request: {set: {a: " + strings.Repeat("a", maxHeaderSize+1) + "}}}":   "headers.request.set.a",
		toCart + ", headers: {request: {add: {':path': /}}, response: {set: {Host: a}}}":            "headers.request.add.:path headers.response.set.Host",
		"route: [{destination: {host: a}, headers: {response: {remove: [':status', '', server]}}}]": "route[0].headers.response.remove[0] route[0].headers.response.remove[1]",
	}.check(t, object.VirtualService, "hosts: [cart], http: [{%s}]", "spec.http[0]")
}

func TestHTTPRule(t *testing.T) {
	verdicts{
		"match: [{uri: {prefix: ''}, headers: {':method': {}}, withoutHeaders: {a: {regex: '*'}}}]": "",
		"match: [{method: {prefix: ''}, authority: {regex: '('}, port: 65536}]":                     "match[0].method.prefix match[0].authority.regex match[0].port",
		"match: [{headers: {'a/b': {}, '@request.auth.claims.sub': {}}}]":                           "match[0].headers.a/b match[0].headers.@request.auth.claims.sub",
		"match: [{sourceNamespace: a.b, sourceLabels: {app: '*'}}]":                                 "match[0].sourceNamespace match[0].sourceLabels.app",
		"headers: {request: {set: {host: a.test}}}":                                                 "",
		"headers: {request: {set: {host: a.test}}}, rewrite: {authority: b.test}":                   "headers.request",
		"rewrite: {}, timeout: 0s": "rewrite timeout",
		"timeout: 1500us":          "timeout",
		"retries: {attempts: 2, retryOn: '5xx,503,cancelled', backoff: 5ms}":                "",
		"retries: {attempts: 2, retryOn: '5xx, reset,299'}":                                 "retries.retryOn retries.retryOn",
		"retries: {retryOn: reset}":                                                         "retries.attempts",
		"fault: {}":                                                                         "fault",
		"fault: {abort: {}, delay: {fixedDelay: 1s, percentage: {value: 0.00001}}}":         "?fault.abort fault.delay.percentage.value",
		"fault: {abort: {grpcStatus: unavailable}, delay: {exponentialDelay: 1s}}":          "fault.abort.grpcStatus fault.delay.exponentialDelay",
		"corsPolicy: {allowOrigins: [{regex: .*}], allowHeaders: ['*', 'a,b'], maxAge: 1h}": "",
		"corsPolicy: {allowOrigins: [{}], allowMethods: [FETCH], maxAge: 1.5s}":             "corsPolicy.allowOrigins[0] corsPolicy.allowMethods[0] corsPolicy.maxAge",
		"mirror: {host: a}, mirrors: [{percentage: {value: 101}}], mirrorPercent: 5":        "mirror mirrors[0].destination mirrors[0].percentage.value ?mirrorPercent",
	}.check(t, object.VirtualService, "hosts: [cart], http: [{%s, "+toCart+"}]", "spec.http[0]")
	verdicts{
		"match: [{uri: {prefix: /a}}, {port: 1}], redirect: {prefixRewrite: /b}":          "",
		"match: [{uri: {exact: /a}}], redirect: {prefixRewrite: /b}":                      "redirect.prefixRewrite",
		"match: [{headers: {'@request.auth.claims[a][b]': {}}}], redirect: {scheme: ftp}": "redirect.scheme",
	}.check(t, object.VirtualService, "hosts: [cart], gateways: [door], http: [{%s}]", "spec.http[0]")
}

func TestTLSRule(t *testing.T) {
	verdicts{
		"sniHosts: [a.shop.test, '*.eu.shop.test', '*.shop.test']": "",
		"sniHosts: [shop.test, '*.test', '*a.shop.test']":          "sniHosts[0] sniHosts[1] sniHosts[2]",
		"sniHosts: [10.0.0.1], destinationSubnets: [10.0.0.0/33]":  "?sniHosts[0] destinationSubnets[0]",
		"port: 443": "sniHosts",
	}.check(t, object.VirtualService, "hosts: ['*.shop.test'], tls: [{match: [{%s}], "+toCart+"}]", "spec.tls[0].match[0]")
}

func TestRuleThatCanNeverMatch(t *testing.T) {
	for _, c := range []struct {
		first, second string
		shadowed      bool
	}{
		{"{}", "{uri: {regex: a}}", true},
		{"{uri: {prefix: /}}", "{method: {exact: GET}}", true},
		{"{uri: {prefix: /a}}", "{uri: {exact: /ab}, port: 80}", true},
		{"{name: x, uri: {regex: a}}", "{name: z, uri: {regex: a}}", true},
		{"{uri: {prefix: /a}, port: 80}", "{uri: {prefix: /ab}, port: 80}", true},
		{"{uri: {prefix: /ab}}", "{uri: {prefix: /a}}", false},
		{"{uri: {exact: /a}}", "{uri: {prefix: /a}}", false},
		{"{uri: {prefix: /a}, port: 80}", "{uri: {prefix: /ab}}", false},
		{"{uri: {prefix: /a}}", "{uri: {prefix: /a}, ignoreUriCase: true}", false},
		{"{uri: {regex: a}}", "{uri: {regex: a.}}", false},
		{"{gateways: [door]}", "{}", false},
	} {
		want := ""
		if c.shadowed {
			want = "?http[1].match[0]"
		}
		rules := "{match: [" + c.first + "], " + toCart + "}, {match: [" + c.second + "], " + toCart + "}"
		verdicts{rules: want}.check(t, object.VirtualService, "hosts: [cart], http: [%s]", "spec")
	}
	verdicts{"{" + toCart + "}, {" + toCart + "}": "?tcp[1]"}.check(t, object.VirtualService, "hosts: [cart], tcp: [%s]", "spec")
}
