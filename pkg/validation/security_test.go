package validation

import (
	"testing"

	"fairlead/pkg/object"
)

func TestPeerAuthentication(t *testing.T) {
	verdicts{
		"selector: {matchLabels: {a: b}}, portLevelMtls: {'80': {}}":    "",
		"selector: {matchLabels: {a: b}}, portLevelMtls: {'65536': {}}": "portLevelMtls.65536",
		"selector: {}, portLevelMtls: {'80': {}}":                       "?selector.matchLabels portLevelMtls",
		"selector: {matchLabels: {a: 'b*'}}":                            "selector.matchLabels.a",
	}.check(t, object.PeerAuthentication, "%s", "spec")
}

func TestRequestAuthentication(t *testing.T) {
	verdicts{
		"issuer: a":                       "",
		"jwksUri: 'https://a.test:8443/'": "",
		"audiences: ['']":                 "issuer audiences[0]",
		"jwksUri: 'https://a.test:70000'": "jwksUri",
		"jwksUri: 'https:///keys'":        "jwksUri",
		`issuer: a, jwks: '{"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}'`:                     "?jwks",
		`issuer: a, jwks: '{"kty": "oct", "k": "c2VjcmV0"}'`:                                 "jwks",
		`issuer: a, jwks: '{"keys": []}'`:                                                    "jwks",
		`issuer: a, jwks: '{"keys": [{"kty": "EC", "crv": "P-256", "x": "AQ", "y": "AQ"}]}'`: "jwks",
		`issuer: a, fromHeaders: [{name: a, prefix: "\n"}], timeout: 0s`:                     "fromHeaders[0].prefix timeout",
		"issuer: a, outputClaimToHeaders: [{header: a.b}]":                                   "outputClaimToHeaders[0].header outputClaimToHeaders[0].claim",
	}.check(t, object.RequestAuthentication, "jwtRules: [{%s}]", "spec.jwtRules[0]")
}

func TestAuthorizationPolicy(t *testing.T) {
	verdicts{
		"":                    "",
		"action: CUSTOM":      "provider.name rules",
		"provider: {name: a}": "provider",
		"action: CUSTOM, provider: {name: a}, rules: [{when: [{key: 'request.auth.claims[a]', notValues: [b]}]}]": "rules[0].when[0].notValues",
		"action: DENY, rules: [{to: [{operation: {methods: [GET]}}]}, {to: [{operation: {ports: ['80']}}]}]":      "?rules[0]",
		"targetRefs: [{kind: Service, name: a}, {kind: Gateway, name: a}, {kind: Pod}]":                           "?targetRefs[0] targetRefs[1].group targetRefs[2].kind targetRefs[2].name",
		"targetRef: {kind: Service, name: a}, selector: {matchLabels: {a: b}}":                                    ". ?targetRef",
	}.check(t, object.AuthorizationPolicy, "%s", "spec")
	verdicts{
		"from: [{}], to: [{operation: {}}]":                                                        "from[0].source to[0].operation",
		"from: [{source: {serviceAccounts: [a/b/c], notNamespaces: [a]}}]":                         "from[0].source from[0].source.serviceAccounts[0]",
		"from: [{source: {notIpBlocks: [10.0.0.0/8, a], trustDomains: [a*, a*b]}}]":                "from[0].source.notIpBlocks[1] from[0].source.trustDomains[1]",
		"to: [{operation: {paths: ['/a/*', '/{*}/b/{**}', '/{a}', '/{*}/*', '{*}']}}]":             "to[0].operation.paths[2] to[0].operation.paths[3] to[0].operation.paths[4]",
		"when: [{key: 'request.headers[a]', values: [b]}, {key: destination.port, values: [web]}]": "when[1].values[0]",
		"when: [{key: 'request.headers[]', values: [b]}, {key: source.name}]":                      "when[0].key when[1].key when[1]",
	}.check(t, object.AuthorizationPolicy, "rules: [{%s}]", "spec.rules[0]")
}
