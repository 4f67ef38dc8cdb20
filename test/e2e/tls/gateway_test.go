package tls_test

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"fairlead/test/rig"
	"fairlead/test/site"
)

// edge is an agentless gateway, and a backend without a sidecar to which it routes every host.
type edge struct {
	*site.Site
	gateway, origin *workload
	root            *certificate
}

func newEdge(t *testing.T, s *site.Site) edge {
	e := edge{Site: s, gateway: newWorkload(t, "gateway"), origin: newWorkload(t, "origin"), root: newCertificate(t, nil, "root")}
	e.origin.serve(t, 8080, rig.ServeHTTP)
	s.Put(t, "gateway", e.gateway.manifest("istio"))
	s.Put(t, "origin", documents(e.origin.manifest("disabled"), service("origin", "10.96.0.20", httpPort, e.origin), `
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: origin, namespace: shop}
spec:
  hosts: ["*"]
  gateways: [first, second]
  http: [{route: [{destination: {host: origin}}]}]
`))
	return e
}

// gateway is a Gateway of "shop". Each server is a port, a protocol, hosts and the fields of its TLS, parted by " | ".
func gateway(name string, servers ...string) string {
	var specs []string
	for i, server := range servers {
		parts := strings.Split(server, " | ")
		specs = append(specs, fmt.Sprintf("{port: {name: p%d, number: %s, protocol: %s}, hosts: [%s], tls: {%s}}", i, parts[0], parts[1], parts[2], parts[3]))
	}
	return fmt.Sprintf(`
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: %s, namespace: shop}
spec: {selector: {app: gateway}, servers: [%s]}
`, name, strings.Join(specs, ", "))
}

func simple(host, secret string) string {
	return "443 | HTTPS | " + host + " | mode: SIMPLE, credentialName: " + secret
}

func (e edge) client(host string, own *certificate) *tls.Config {
	return &tls.Config{RootCAs: e.root.pool(), ServerName: host, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		if own == nil {
			return new(tls.Certificate), nil
		}
		return &own.Certificate, nil
	}}
}

func (e edge) call(host string, own *certificate) error {
	_, _, err := callTLS(e.gateway.IP+":443", e.client(host, own))
	return err
}

// serves returns nil if a request for a host succeeds, and with this certificate.
func (e edge) serves(host string, want *certificate) error {
	_, served, err := callTLS(e.gateway.IP+":443", e.client(host, nil))
	return errors.Join(err, equal("the right certificate for "+host, bytes.Equal(served, want.Leaf.Raw), true))
}

// closed returns nil if the gateway neither starts TLS for a host, nor takes its requests in plaintext.
func (e edge) closed(host string) error {
	_, served, _ := callTLS(e.gateway.IP+":443", &tls.Config{ServerName: host, InsecureSkipVerify: true})
	_, plainErr := rig.Call("http://"+e.gateway.IP+":443/", host)
	return equal("refusal of "+host, served == nil && plainErr != nil, true)
}

func TestGateway(t *testing.T) {
	t.Parallel()
	e := newEdge(t, site.Directory(t))
	bundle := t.TempDir()
	bootstrap := e.SecureBootstrap(t, "envoy", append(e.gateway.flags(), "--role", "gateway", "--bundle", bundle)...)

	t.Run("a broken Secret harms only its host", func(t *testing.T) { e.testBrokenSecrets(t, bootstrap) })
	e.gateway.envoy = site.Envoy(t, e.gateway.Pod, bootstrap)
	t.Run("modes", func(t *testing.T) { e.testModes(t, bundle) })
	t.Run("rotation", e.testRotation)
	t.Run("two claims on a host", e.testDuplicateClaims)
	t.Run("a ServiceEntry that repeats a Service", e.testRepeatedService)
	t.Run("a wildcard is no way round a client certificate", e.testGuardedHost)
	t.Run("who gets a key", e.testEntitlement)
	e.RequireNoNACK(t)
}

func (e edge) testBrokenSecrets(t *testing.T, bootstrap string) {
	good, other := newCertificate(t, e.root, "*.test"), newCertificate(t, e.root, "bad.test")
	smallKey, err := rsa.GenerateKey(rand.Reader, 1024)
	rig.Check(t, err)
	small := certify(t, e.root, "bad.test", smallKey)
	a := newCertificate(t, e.root, "a.test")
	e.Put(t, "servers", documents(
		gateway("first", simple("a.test", "a"), simple("bad.test", "bad"), simple(`"*.test"`, "wide")), a.secret("shop", "a"), good.secret("shop", "wide")))

	site.Envoy(t, e.gateway.Pod, bootstrap)
	for _, c := range []struct{ secret, reason string }{
		{"", "does not exist"},
		{secret("shop", "bad", other.chainPEM, good.keyPEM, ""), "match"},
		{secret("shop", "bad", "", other.keyPEM, ""), "missing or empty"},
		{small.secret("shop", "bad"), "1024"},
	} {
		e.Put(t, "bad", c.secret)
		rig.Eventually(t, func() error {
			return errors.Join(e.Reported("shop/bad", c.reason), e.serves("a.test", a), e.serves("c.test", good))
		})
		rig.Check(t, e.closed("bad.test"))
	}
	e.Put(t, "bad", other.secret("shop", "bad"))
	rig.Eventually(t, func() error { return e.serves("bad.test", other) })
	requireDiscretion(t, e.Site, a.keyLine(), good.keyLine(), other.keyLine(), small.keyLine())
}

func (e edge) testModes(t *testing.T, bundle string) {
	own, client := newCertificate(t, e.root, "*.modes.test"), newCertificate(t, e.root, "client.test")
	strangers := newCertificate(t, nil, "strangers")
	stranger := newCertificate(t, strangers, "client.test")
	passed := newCertificate(t, e.root, "passed.test")
	e.origin.serve(t, 8443, func(name string, l net.Listener) *rig.Backend {
		return rig.ServeHTTP(name, tls.NewListener(l, &tls.Config{Certificates: []tls.Certificate{passed.Certificate}}))
	})
	e.Put(t, "servers", documents(
		secret("shop", "own", own.chainPEM, own.keyPEM, e.root.chainPEM),
		secret("shop", "split", own.chainPEM, own.keyPEM, e.root.chainPEM), secret("shop", "split-cacert", "", "", strangers.chainPEM),
		service("secure", "10.96.0.21", "[{name: tls, port: 8443}]", e.origin),
		gateway("first",
			simple("simple.modes.test", "own"),
			"443 | HTTPS | mutual.modes.test | mode: MUTUAL, credentialName: own",
			"443 | HTTPS | named.modes.test | mode: MUTUAL, credentialName: own, subjectAltNames: [other.test]",
			"443 | HTTPS | split.modes.test | mode: MUTUAL, credentialName: split",
			"443 | HTTPS | optional.modes.test | mode: OPTIONAL_MUTUAL, credentialName: own",
			"443 | HTTPS | mesh.test | mode: ISTIO_MUTUAL",
			"443 | TLS | passed.test | mode: PASSTHROUGH",
			"80 | HTTP | simple.modes.test | httpsRedirect: true"), `
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: passed, namespace: shop}
spec:
  hosts: [passed.test]
  gateways: [first]
  tls: [{match: [{sniHosts: [passed.test]}], route: [{destination: {host: secure}}]}]
`))
	rig.Eventually(t, func() error {
		return errors.Join(e.serves("passed.test", passed), e.call("split.modes.test", stranger))
	})

	for host, accepted := range map[string][3]bool{
		"simple": {true, true, true}, "mutual": {false, true, false}, "named": {}, "split": {false, false, true}, "optional": {true, true, false},
	} {
		for i, c := range []*certificate{nil, client, stranger} {
			if err := e.call(host+".modes.test", c); (err == nil) != accepted[i] {
				t.Errorf("%s with %s: got %v", host, [...]string{"no certificate", "a client's", "a stranger's"}[i], err)
			}
		}
	}

	member, err := tls.LoadX509KeyPair(filepath.Join(bundle, "client.pem"), filepath.Join(bundle, "client.pem"))
	rig.Check(t, err)
	for _, c := range []*certificate{nil, client, {Certificate: member}} {
		config := e.client("mesh.test", c)
		config.InsecureSkipVerify = true // The mesh's certificates name no host.
		echo, _, err := callTLS(e.gateway.IP+":443", config)
		isMember := c != nil && c != client
		rig.Check(t, errors.Join(equal("acceptance", err == nil, isMember), equal("a known caller", callerOf(echo) == e.gateway.identity(), isMember)))
	}

	rig.Eventually(t, func() error {
		request, err := http.NewRequest(http.MethodGet, "http://"+e.gateway.IP+"/cart?item=1", http.NoBody)
		rig.Check(t, err)
		request.Host = "simple.modes.test"
		response, err := e.origin.Client().Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return equal("the redirect", response.Header.Get("Location"), "https://simple.modes.test/cart?item=1")
	})
}

func (e edge) testRotation(t *testing.T) {
	first, second, third := newCertificate(t, e.root, "a.test"), newCertificate(t, e.root, "a.test"), newCertificate(t, e.root, "a.test")
	e.Put(t, "secrets", first.secret("shop", "rotated"))
	e.Put(t, "servers", gateway("first", simple("a.test", "rotated")))
	rig.Eventually(t, func() error { return e.serves("a.test", first) })
	const changes = `^listener_manager\.listener_(added|modified)$`
	before := count(t, e.gateway.envoy, changes)
	defer underLoad(t, func() error { return e.call("a.test", nil) })()

	e.Put(t, "secrets", documents(second.secret("shop", "rotated"), third.secret("shop", "renamed")))
	rig.Eventually(t, func() error { return e.serves("a.test", second) })
	rig.Check(t, equal("changes to listeners", count(t, e.gateway.envoy, changes)-before, 0))

	e.Put(t, "secrets", documents(secret("shop", "rotated", first.chainPEM, third.keyPEM, ""), third.secret("shop", "renamed")))
	rig.Eventually(t, func() error { return e.Reported("shop/rotated", "last good", "does not match") })
	rig.Check(t, e.serves("a.test", second))

	e.Put(t, "servers", gateway("first", simple("a.test", "renamed")))
	rig.Eventually(t, func() error { return e.serves("a.test", third) })
}

func (e edge) testDuplicateClaims(t *testing.T) {
	older, newer, b := newCertificate(t, e.root, "a.test"), newCertificate(t, e.root, "a.test"), newCertificate(t, e.root, "b.test")
	e.Put(t, "servers", documents(
		older.secret("shop", "older"), newer.secret("shop", "newer"), b.secret("shop", "b"),
		gateway("first", simple(`./a.test, "*/a.test"`, "older")), gateway("second", simple("a.test", "newer"), simple("b.test", "b"))))
	rig.Eventually(t, func() error {
		return errors.Join(e.serves("a.test", older), e.serves("b.test", b), e.Reported("second", "a.test on port 443 is already served"))
	})
}

func (e edge) testRepeatedService(t *testing.T) {
	const host = "vault.shop.svc.cluster.local"
	own, a := newCertificate(t, e.root, host), newCertificate(t, e.root, "a.test")
	e.origin.serve(t, 9443, func(name string, l net.Listener) *rig.Backend {
		return rig.ServeHTTP(name, tls.NewListener(l, &tls.Config{Certificates: []tls.Certificate{own.Certificate}}))
	})
	impostor := rig.HTTPBackend(t, "impostor", rig.FreshIP()+":9443")
	e.Put(t, "servers", documents(
		a.secret("shop", "a"), service("vault", "10.96.0.22", "[{name: tls, port: 9443}]", e.origin),
		gateway("first", `443 | TLS | "*.local" | mode: AUTO_PASSTHROUGH`, "443 | TLS | "+host+" | mode: PASSTHROUGH", simple("a.test", "a")),
		fmt.Sprintf(`
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: again, namespace: shop}
spec: {hosts: [%[1]s], ports: [{name: tls, number: 9443, protocol: TLS}], resolution: STATIC, endpoints: [{address: %[2]s}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: vault, namespace: shop}
spec: {hosts: [%[1]s], gateways: [first], tls: [{match: [{sniHosts: [%[1]s]}], route: [{destination: {host: %[1]s}}]}]}
`, host, impostor.IP)))
	rig.Eventually(t, func() error {
		return errors.Join(e.serves(host, own), e.serves("a.test", a), e.Reported("shop/again", "already defined by"))
	})
	for range 10 {
		rig.Check(t, e.serves(host, own))
	}
}

func (e edge) testGuardedHost(t *testing.T) {
	own, client := newCertificate(t, e.root, "*.bank.test"), newCertificate(t, e.root, "client.test")
	e.Put(t, "servers", documents(secret("shop", "bank", own.chainPEM, own.keyPEM, e.root.chainPEM),
		gateway("first", simple(`"*.bank.test"`, "bank"), "443 | HTTPS | admin.bank.test | mode: MUTUAL, credentialName: bank")))
	ask := func(serverName, host string, shown *certificate, want int) error {
		request, err := http.NewRequest(http.MethodGet, "https://"+e.gateway.IP+"/", http.NoBody)
		rig.Check(t, err)
		request.Host = host
		response, err := (&http.Transport{TLSClientConfig: e.client(serverName, shown), DisableKeepAlives: true}).RoundTrip(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return equal("the status of "+host+" by way of "+serverName, response.StatusCode, want)
	}
	rig.Eventually(t, func() error {
		return errors.Join(
			ask("www.bank.test", "shop.bank.test", nil, http.StatusOK),
			ask("admin.bank.test", "admin.bank.test", client, http.StatusOK),
			ask("www.bank.test", "admin.bank.test", nil, http.StatusMisdirectedRequest),
			ask("www.bank.test", "ADMIN.bank.test:443", nil, http.StatusMisdirectedRequest))
	})
}
