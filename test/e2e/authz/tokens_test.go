package authz_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"google.golang.org/grpc/codes"

	"fairlead/test/rig"
)

// issuer signs tokens.
type issuer struct {
	t      *testing.T
	name   string
	signer jose.Signer
	keySet string
}

func newIssuer(t *testing.T, name string) issuer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Check(t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	rig.Check(t, err)
	keySet, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public(), Algorithm: string(jose.ES256)}}})
	rig.Check(t, err)
	return issuer{t, name, signer, string(keySet)}
}

// token signs a subject, and further members of a JSON object.
func (i issuer) token(subject string, claims ...string) string {
	members := append([]string{fmt.Sprintf(`"iss": %q, "sub": %q`, i.name, subject)}, claims...)
	signed, err := i.signer.Sign([]byte("{" + strings.Join(members, ",") + "}"))
	rig.Check(i.t, err)
	token, err := signed.CompactSerialize()
	rig.Check(i.t, err)
	return token
}

// bearer is a call with a token.
func (i issuer) bearer(subject string, claims ...string) string {
	return "web authorization=Bearer_" + i.token(subject, claims...)
}

func (i issuer) rule(more string) string {
	return fmt.Sprintf("{issuer: '%s', jwks: '%s', %s}", i.name, i.keySet, more)
}

func authentication(rules ...string) string {
	return object("RequestAuthentication", "shop", "tokens", "jwtRules: ["+strings.Join(rules, ",")+"]")
}

func (w *world) testTokens(t *testing.T) {
	staff, guests, forger := newIssuer(t, "https://staff.test"), newIssuer(t, "guests"), newIssuer(t, "https://staff.test")
	const audience = `"aud": "shop"`

	t.Run("optional", func(t *testing.T) {
		w.enforce(t, authentication(staff.rule("audiences: [shop]"), guests.rule("")))
		w.expectEnvoys(t, map[int][]string{
			http.StatusOK: {"web", staff.bearer("ann", audience), guests.bearer("bo"), "web /?access_token=" + guests.token("bo")},
			http.StatusUnauthorized: {
				forger.bearer("ann", audience), staff.bearer("ann", audience, `"exp": 1`), newIssuer(t, "other").bearer("ann"), "web authorization=Bearer_a.b.c",
			},
			http.StatusForbidden: {staff.bearer("ann", `"aud": "bank"`)},
		})
		w.awaitReport(t, "gRPC servers cannot verify tokens")
	})

	t.Run("required", func(t *testing.T) {
		w.enforce(t, authentication(staff.rule("presence: REQUIRED"), guests.rule("fromHeaders: [{name: x-guest}]")))
		guest := " x-guest=" + guests.token("bo")
		w.expectEnvoys(t, map[int][]string{
			http.StatusOK:           {staff.bearer("ann"), staff.bearer("ann") + guest},
			http.StatusUnauthorized: {"web", "web" + guest, staff.bearer("ann") + " x-guest=a.b.c"},
		})
		rig.Eventually(t, func() error { return w.expectGRPC(codes.PermissionDenied, staff.bearer("ann")) })
	})

	t.Run("places and outputs", func(t *testing.T) {
		w.enforce(t, authentication(guests.rule(""), staff.rule(`fromHeaders: [{name: x-token, prefix: "t:"}], fromParams: [t], fromCookies: [session],
			forwardOriginalToken: true, outputPayloadToHeader: x-payload, outputClaimToHeaders: [{header: x-site, claim: org.site}]`)))
		token := staff.token("ann", `"org": {"site": "north"}`)
		w.expectEnvoys(t, map[int][]string{http.StatusUnauthorized: {"web x-token=t:a.b.c"}})
		payload := strings.Split(token, ".")[1]
		for text, want := range map[string]string{
			"web x-site=south x-token=t:" + token: "north " + payload + " t:" + token,
			"web /?t=" + token:                    "north " + payload,
			"web cookie=session=" + token:         "north " + payload,
			"web x-site=south x-payload=forged":   "",
			guests.bearer("bo") + " x-site=south": "",
		} {
			for _, e := range w.envoys() {
				got, err := w.send(e, httpPort, text)
				seen := got.echo.Header
				shown := strings.TrimSpace(strings.Join([]string{seen.Get("X-Site"), seen.Get("X-Payload"), seen.Get("X-Token"), seen.Get("Authorization")}, " "))
				rig.Check(t, errors.Join(err, equal("the status", got.status, http.StatusOK), equal("what the backend saw of "+text, shown, want)))
			}
		}
		rig.Eventually(t, func() error {
			return errors.Join(w.expectGRPC(codes.PermissionDenied, "web x-site=south"), w.expectGRPC(codes.OK, "web"))
		})
	})
}

func (w *world) testClaims(t *testing.T) {
	staff := newIssuer(t, "https://staff.test/eu")
	tokens := authentication(staff.rule("spaceDelimitedClaims: [roles]"))
	for name, c := range map[string]struct {
		policy          string
		allowed, denied []string
	}{
		"any principal": {allow(from("requestPrincipals: ['*']")), []string{staff.bearer("ann")}, []string{"web"}},
		"principals": {
			allow(from("requestPrincipals: ['https://staff.test/eu/ann', 'https://staff.test/eu/b*', '*/cy']")),
			[]string{staff.bearer("ann"), staff.bearer("bo"), staff.bearer("cy")}, []string{staff.bearer("anna"), staff.bearer("lucy")},
		},
		"a denied subject with a slash": {
			deny(from("requestPrincipals: ['https://staff.test/eu/robots/1']")), []string{staff.bearer("1")}, []string{staff.bearer("robots/1")},
		},
		"audience and presenter": {
			allow(when("request.auth.audiences", "values: [shop]") + "," + when("request.auth.presenter", "values: [app]")),
			[]string{staff.bearer("ann", `"aud": ["bank", "shop"]`), staff.bearer("ann", `"azp": "app"`)}, []string{staff.bearer("ann", `"aud": "bank"`)},
		},
		"nested claims and lists": {
			allow(when("request.auth.claims[org][a.b]", "values: ['s*'], notValues: [spies]")),
			[]string{staff.bearer("ann", `"org": {"a.b": "sales"}`), staff.bearer("ann", `"org": {"a.b": ["it", "sales"]}`)},
			[]string{staff.bearer("ann", `"org": {"a.b": ["sales", "spies"]}`), staff.bearer("ann", `"a.b": "sales"`)},
		},
		"lists of words": {
			allow(when("request.auth.claims[scope]", "values: [read]") + "," + when("request.auth.claims[roles]", "values: [read]") + "," +
				when("request.auth.claims[motto]", "values: [read]")),
			[]string{staff.bearer("ann", `"scope": "write read"`), staff.bearer("ann", `"roles": "write read"`)}, []string{staff.bearer("ann", `"motto": "write read"`)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			w.enforce(t, tokens, c.policy)
			w.expectEnvoys(t, map[int][]string{http.StatusOK: c.allowed, http.StatusForbidden: c.denied})
			rig.Eventually(t, func() error {
				return errors.Join(w.expectGRPC(codes.PermissionDenied, c.allowed...), w.expectTCP(w.sidecar, tcpPort, ""))
			})
		})
	}

	t.Run("routes", func(t *testing.T) {
		w.enforce(t, tokens)
		rig.Eventually(t, func() error {
			return errors.Join(
				w.expect(w.gateway, http.StatusCreated, staff.bearer("bo", `"org": {"teams": ["it", "sales"]}`)+" /desk"),
				w.expect(w.gateway, http.StatusAccepted, staff.bearer("bo")+" /desk", "web /desk"),
				w.expect(w.gateway, http.StatusOK, staff.bearer("ann")+" /desk"))
		})
	})
}

// serveKeys publishes a key set at an address of a pod, or if that is nil, here.
// With TLS, its certificate is for example.com, and signs itself.
func serveKeys(t *testing.T, pod *rig.Pod, address, keySet string, secure bool) *httptest.Server {
	listener, err := pod.Listen(address)
	rig.Check(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{
		ReadHeaderTimeout: rig.Patience, ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, keySet) }),
	}}
	if secure {
		server.StartTLS()
	} else {
		server.Start()
	}
	t.Cleanup(server.Close)
	return server
}

func (w *world) testRemoteKeys(t *testing.T) {
	signer := newIssuer(t, "")
	plain, secure := serveKeys(t, nil, rig.FreshIP()+":0", signer.keySet, false), serveKeys(t, nil, rig.FreshIP()+":0", signer.keySet, true)
	for _, e := range w.envoys() {
		serveKeys(t, e.pod, "127.0.0.1:80", signer.keySet, false)
	}
	silent, err := net.Listen("tcp", rig.FreshIP()+":0")
	rig.Check(t, err)
	defer silent.Close()
	roots := w.rootsFile()
	rig.Check(t, os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600))
	address := secure.Listener.Addr().String()
	_, port, _ := net.SplitHostPort(address)

	manifests := []string{allow(from("requestPrincipals: ['*']")), serviceEntry("istio-system", "unknown-root.example.com", "HTTPS", address)}
	for _, host := range []string{"example.com", "wrong-name.test"} {
		manifests = append(manifests, serviceEntry("istio-system", host, "HTTPS", address), fmt.Sprintf(
			"{apiVersion: networking.istio.io/v1, kind: DestinationRule, metadata: {name: %[1]s, namespace: istio-system}, spec: {host: %[1]s, trafficPolicy: {tls: {mode: SIMPLE, caCertificates: %[2]s}}}}",
			host, roots))
	}
	var rules []string
	outcomes := map[int][]string{}
	for name, c := range map[string]struct {
		keys string
		want int
	}{
		"plain":        {"jwksUri: '" + plain.URL + "/keys'", http.StatusOK},
		"by-dns":       {"jwksUri: 'http://localhost/keys'", http.StatusOK},
		"trusted":      {"jwksUri: 'https://example.com:" + port + "/keys'", http.StatusOK},
		"wrong-name":   {"jwksUri: 'https://wrong-name.test:" + port + "/keys'", http.StatusUnauthorized},
		"unknown-root": {"jwksUri: 'https://unknown-root.example.com:" + port + "/keys'", http.StatusUnauthorized},
		"by-address":   {"jwksUri: '" + secure.URL + "/keys'", http.StatusUnauthorized},
		"silent":       {"timeout: 0.05s, jwksUri: 'http://" + silent.Addr().String() + "/keys'", http.StatusUnauthorized},
		"undiscovered": {"", http.StatusUnauthorized},
	} {
		signer.name = name
		rules = append(rules, fmt.Sprintf("{issuer: %s, %s}", name, c.keys))
		outcomes[c.want] = append(outcomes[c.want], strings.Replace(signer.bearer("ann"), "web", "web /"+name, 1))
	}
	w.enforce(t, append(manifests, authentication(rules...))...)
	w.expectEnvoys(t, outcomes)
	w.awaitReport(t, "OpenID discovery")
}
