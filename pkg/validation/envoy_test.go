package validation

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"pgregory.net/rapid"

	"fairlead/pkg/model"
	"fairlead/test/rig"
)

// These tests hold the checks that imitate Envoy's own parsers to the real program.

type tree = map[string]any

func typed(name string, fields tree) tree {
	fields["@type"] = "type.googleapis.com/envoy.extensions." + name
	return tree{"name": name, "typed_config": fields}
}

// staticConfig is the part of a bootstrap that a test varies.
type staticConfig struct {
	runtime                   tree
	routes, filters, clusters []tree
}

// load has Envoy check the configuration, for which it opens no socket.
func (c staticConfig) load(t *testing.T) error {
	t.Helper()
	if c.runtime == nil {
		c.runtime = tree{}
	}
	manager := typed("filters.network.http_connection_manager.v3.HttpConnectionManager", tree{
		"stat_prefix":  "test",
		"route_config": tree{"virtual_hosts": []tree{{"name": "all", "domains": []string{"*"}, "routes": c.routes}}},
		"http_filters": append(c.filters, typed("filters.http.router.v3.Router", tree{})),
	})
	bootstrap, err := json.Marshal(tree{
		"layered_runtime": tree{"layers": []tree{{"name": "test", "static_layer": c.runtime}}},
		"static_resources": tree{"clusters": c.clusters, "listeners": []tree{{
			"address":       tree{"socket_address": tree{"address": "127.0.0.1", "port_value": 1}},
			"filter_chains": []tree{{"filters": []tree{manager}}},
		}}},
	})
	rig.Check(t, err)
	file := filepath.Join(t.TempDir(), "bootstrap.json")
	rig.Check(t, os.WriteFile(file, bootstrap, 0o600))
	envoy, err := rig.EnvoyPath()
	rig.Check(t, err)
	if output, err := exec.Command(envoy, "--mode", "validate", "-l", "critical", "-c", file).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

func route(match, fields tree) tree {
	fields["match"], fields["direct_response"] = match, tree{"status": 200}
	return fields
}

func accepts[T any](check func(*field, T), value T) bool {
	root := &field{report: &report{}}
	check(root, value)
	return !model.HasError(root.report.problems)
}

// accepted draws values from fixed seeds, and keeps those that pass the check.
func accepted[T any](t *testing.T, count int, values *rapid.Generator[T], check func(*field, T)) []T {
	t.Helper()
	var kept []T
	for seed := range count {
		if value := values.Example(seed); accepts(check, value) {
			kept = append(kept, value)
		}
	}
	if len(kept) < count/20 || len(kept) == count {
		t.Fatalf("%d of %d values pass, which tests too little", len(kept), count)
	}
	return kept
}

func TestEnvoyAcceptsHeaderVariables(t *testing.T) {
	var config staticConfig
	for name := range sorted(variables) {
		before := len(config.routes)
		for _, arguments := range []string{
			"", "()", "(8)", "(a)", "(a?b)", "(a?b?c)", "(:path)", "(a b)", "(a:b)", "(a:b:ms)", "(a:b:c:d)", "(a:PLAIN)", "(a:FIELD)", "(a:FIELD:b)",
			"(%s.%3f)", "(%n)", "(%-2En)", "(%%n)", "(NQ:ORIG)", "(ORIG)", "(NUMBER)", "(SNI_FIRST:ORIG_OR_HOST)", "(ALLOW_WHITESPACES)",
			"(ROUTE:a)", `(["a", "b"])`, "(request.headers['a'])", "(request.null)", "(1+)",
		} {
			if value := "5%% %" + name + arguments + "%"; accepts(checkHeaderValue, value) {
				config.routes = append(config.routes, route(tree{"prefix": "/"},
					tree{"request_headers_to_add": []tree{{"header": tree{"key": "a", "value": value}}}}))
			}
		}
		if len(config.routes) == before {
			t.Errorf("no form of %s was tried", name)
		}
	}
	rig.Check(t, config.load(t))
}

func TestRegexSizeIsNeverUnderestimated(t *testing.T) {
	atom := rapid.SampledFrom([]string{
		"a", "é", "k", ".", "(?s:.)", `\w`, `\S`, "[^/]", "[a-f0-9]", "[α-ω]", `\pL`, `\p{Greek}`, `\PN`, `\p{Letter}`, `\x{100}`,
		`[\xe0-é]`, "(a|bc|)", "(?i:ks)", `(?i:[^k])`, "(x*y?)", `(\b|$)`, `[\x{80}-\x{ff}]`, "[ࠁ-𐀀]", "(?P<name>z)",
	})
	repeat := rapid.SampledFrom([]string{"", "*", "+?", "?", "{7}", "{0,30}", "{20,}", "{3,40}"})
	expressions := accepted(t, 600, rapid.Custom(func(t *rapid.T) string {
		var expression strings.Builder
		for range rapid.IntRange(1, 3).Draw(t, "parts") {
			expression.WriteString(atom.Draw(t, "atom") + repeat.Draw(t, "repeat"))
		}
		return "(?:" + expression.String() + ")" + repeat.Draw(t, "repeat")
	}), checkRegex)

	// Envoy's limit is for a whole process, so expressions are grouped by estimate, each group under its own limit.
	const step = 2
	groups := map[int][]tree{}
	for _, expression := range expressions {
		parsed, err := syntax.Parse(expression, syntax.Perl)
		rig.Check(t, err)
		limit := maxRegexProgram
		for limit/step >= programSize(parsed) {
			limit /= step
		}
		groups[limit] = append(groups[limit], route(tree{"safe_regex": tree{"regex": expression}}, tree{}))
	}
	for limit, routes := range sorted(groups) {
		for _, latin1 := range []bool{true, false} {
			runtime := tree{"re2.max_program_size.error_level": limit, "envoy.reloadable_features.re2_use_latin1_mode": latin1}
			if err := (staticConfig{runtime: runtime, routes: routes}).load(t); err != nil {
				t.Errorf("limit %d, Latin-1 %v: %v", limit, latin1, err)
			}
		}
	}
}

func TestEnvoyAcceptsCipherSuites(t *testing.T) {
	entries := slices.Concat(cipherSuites, []string{"ALL", "ALL", "RC4", "", "@STRENGTH", "[AES128-SHA|AES256-SHA]", "[a", "!ROT13"})
	for family := range sorted(cipherFamilies) {
		entries = append(entries, "!"+family, "-"+family, "+"+family, "["+family+"]")
	}
	var config staticConfig
	for i, list := range accepted(t, 600, rapid.SliceOfN(rapid.SampledFrom(entries), 1, 4), checkCipherSuites) {
		parameters := tree{"cipher_suites": UsableCipherSuites(list), "ecdh_curves": ecdhCurves}
		config.clusters = append(config.clusters, tree{"name": strconv.Itoa(i), "transport_socket": typed(
			"transport_sockets.tls.v3.UpstreamTlsContext", tree{"common_tls_context": tree{"tls_params": parameters}})})
	}
	rig.Check(t, config.load(t))
}

func TestEnvoyAcceptsKeySets(t *testing.T) {
	rsaKey, err := rsa.GenerateKey(rand.Reader, 2048)
	rig.Check(t, err)
	ecKey, err := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	rig.Check(t, err)
	edKey, _, err := ed25519.GenerateKey(rand.Reader)
	rig.Check(t, err)
	providers := tree{}
	for _, key := range []any{&rsaKey.PublicKey, &ecKey.PublicKey, edKey, []byte("shared secret")} {
		encoded, err := jose.JSONWebKey{Key: key}.MarshalJSON()
		rig.Check(t, err)
		if !accepts(checkKeySet, `{"keys": [`+string(encoded)+`]}`) {
			t.Errorf("a sound %T is refused", key)
		}
		for _, member := range []string{"kty", "alg", "kid", "crv", "n", "e", "x", "k", "use"} {
			for _, value := range []any{nil, 1, "", "AQ", "Aw==", "Aw=", "A+", "RS256", "PS512", "ES256", "ES384", "HS256", "EdDSA", "P-256"} {
				var altered tree
				rig.Check(t, json.Unmarshal(encoded, &altered))
				altered[member] = value
				set, err := json.Marshal(tree{"keys": []tree{altered}})
				rig.Check(t, err)
				if accepts(checkKeySet, string(set)) {
					providers[fmt.Sprintf("%T with %s=%#v", key, member, value)] = tree{"local_jwks": tree{"inline_string": string(set)}}
				}
			}
		}
	}
	rig.Check(t, staticConfig{filters: []tree{typed("filters.http.jwt_authn.v3.JwtAuthentication", tree{"providers": providers})}}.load(t))
}
