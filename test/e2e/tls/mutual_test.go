package tls_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fairlead/test/rig"
	"fairlead/test/site"
)

const (
	cartIP    = "10.96.0.10"
	cartPorts = "[{name: http, port: 8080}, {name: http2, port: 8081}, {name: tcp, port: 9000}, {name: one, port: 7000}, {name: two, port: 7001}]"
	httpPort  = "[{name: http, port: 8080}]"
)

// pair is two agentless sidecars: web calls cart.
type pair struct {
	*site.Site
	web, cart *workload
	backend   *rig.Backend
	// files is the folder of the certificates that web's sidecar says it has.
	files string
}

func newPair(t *testing.T, s *site.Site) pair {
	p := pair{Site: s, web: newWorkload(t, "web"), cart: newWorkload(t, "cart"), files: t.TempDir()}
	p.backend = p.cart.serve(t, 8080, rig.ServeHTTP)
	s.Put(t, "pair", documents(p.web.manifest("istio"), p.cart.manifest("istio"), service("cart", cartIP, cartPorts, p.cart)))
	p.cart.runSidecar(t, s.SecureBootstrap(t, "envoy", p.cart.flags()...))
	p.web.runSidecar(t, s.SecureBootstrap(t, "envoy", append(p.web.flags(),
		"--tls-file", strings.ReplaceAll("DIR/root,DIR/other,DIR/chain,DIR/key", "DIR", p.files))...))
	p.web.awaitHost(t, "cart.shop")
	return p
}

// call returns nil if web reaches cart's HTTP port, where it is known as the given caller.
func (p pair) call(caller string) error {
	echo, err := p.web.Call("http://"+cartIP+":8080/", "cart")
	return errors.Join(err, equal("the caller", callerOf(echo), caller))
}

// lane is a kind of traffic to one of cart's ports.
type lane struct {
	port     int
	protocol string
}

var lanes = []lane{{8080, "HTTP/1.1"}, {8081, "HTTP/2.0"}, {9000, "TCP"}, {7000, "HTTP/1.1"}, {7000, "HTTP/2.0"}, {7001, "TCP"}}

// send reports whether the traffic that a pod sends to an address reaches cart with mutual TLS.
func (p pair) send(t *testing.T, from *rig.Pod, ip string, l lane) (mutual bool, err error) {
	address := fmt.Sprintf("%s:%d", ip, l.port)
	if l.protocol == "TCP" {
		const handshakes = `^listener\..*15006\.ssl\.handshake$`
		before := count(t, p.cart.envoy, handshakes)
		_, err := from.CallTCP(address)
		return count(t, p.cart.envoy, handshakes) > before, err
	}
	transport := &http.Transport{DialContext: from.DialContext, Protocols: new(http.Protocols)}
	defer transport.CloseIdleConnections()
	transport.Protocols.SetHTTP1(l.protocol == "HTTP/1.1")
	transport.Protocols.SetUnencryptedHTTP2(l.protocol == "HTTP/2.0")
	request, err := http.NewRequest(http.MethodGet, "http://"+address, http.NoBody)
	rig.Check(t, err)
	// Only an HTTP chain adds the header that names the caller.
	echo, err := rig.Send(&http.Client{Transport: transport, Timeout: rig.Patience}, request)
	return callerOf(echo) == p.web.identity(), errors.Join(err, equal("the protocol", echo.Protocol, l.protocol))
}

func TestSidecars(t *testing.T) {
	t.Parallel()
	p := newPair(t, site.Directory(t))
	for port, serve := range map[int]func(string, net.Listener) *rig.Backend{8081: rig.ServeHTTP, 7000: rig.ServeHTTP, 9000: rig.ServeTCP, 7001: rig.ServeTCP} {
		p.cart.serve(t, port, serve)
	}
	t.Run("peer authentication", p.testPeerAuthentication)
	t.Run("endpoints with and without a sidecar", p.testMixedEndpoints)
	t.Run("server with another identity", p.testWrongIdentity)
	t.Run("the workload's own TLS", p.testOwnTLS)
	t.Run("origination", p.testOrigination)
	p.RequireNoNACK(t)
	requireDiscretion(t, p.Site)
}

func (p pair) testPeerAuthentication(t *testing.T) {
	mesh := func(mode string) string {
		return peerAuthentication("istio-system", "mesh", "{mtls: {mode: "+mode+"}}")
	}
	namespace := func(mode string) string { return peerAuthentication("shop", "all", "{mtls: {mode: "+mode+"}}") }
	own := func(app, fields string) string {
		return peerAuthentication("shop", app, "{selector: {matchLabels: {app: "+app+"}}, "+fields+"}")
	}
	// Each case differs in effect from the one before, and the last leaves no policy.
	for _, c := range []struct {
		name, policies, mode string
		ports                map[int]string
	}{
		{"mesh", mesh("STRICT"), "STRICT", nil},
		{"namespace over mesh", documents(mesh("STRICT"), namespace("DISABLE")), "DISABLE", nil},
		{"workload over namespace", documents(namespace("STRICT"), own("cart", "mtls: {mode: PERMISSIVE}")), "PERMISSIVE", nil},
		{"another workload's", documents(namespace("STRICT"), own("web", "mtls: {mode: DISABLE}")), "STRICT", nil},
		{
			"ports over an inherited mode",
			documents(mesh("STRICT"), own("cart", "portLevelMtls: {8080: {mode: DISABLE}, 7001: {mode: DISABLE}, 9000: {mode: PERMISSIVE}}")),
			"STRICT", map[int]string{8080: "DISABLE", 7001: "DISABLE", 9000: "PERMISSIVE"},
		},
		{"none", "", "PERMISSIVE", nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			p.Put(t, "policies", c.policies)
			rig.Eventually(t, func() error {
				for _, l := range lanes {
					mode, special := c.ports[l.port]
					if !special {
						mode = c.mode
					}
					mutual, err := p.send(t, p.web.Pod, cartIP, l)
					_, plainErr := p.send(t, nil, p.cart.IP, l)
					err = errors.Join(err, equal("mutual TLS", mutual, mode != "DISABLE"), equal("refusal of plaintext", plainErr != nil, mode == "STRICT"))
					if err != nil {
						return fmt.Errorf("%v under %s: %w", l, mode, err)
					}
				}
				return nil
			})
		})
	}
}

func (p pair) testMixedEndpoints(t *testing.T) {
	legacy := newWorkload(t, "legacy")
	legacy.serve(t, 8080, rig.ServeHTTP)
	p.Put(t, "mixed", documents(legacy.manifest("disabled"), service("mixed", "10.96.0.11", httpPort, p.cart, legacy)))
	p.web.awaitHost(t, "mixed.shop")
	callers := map[string]string{}
	rig.Eventually(t, func() error {
		echo, err := p.web.Call("http://10.96.0.11:8080/", "mixed")
		if err == nil {
			callers[echo.Backend] = callerOf(echo)
		}
		return errors.Join(err, equal("the number of backends reached", len(callers), 2))
	})
	rig.Check(t, errors.Join(equal("cart's caller", callers["cart"], p.web.identity()), equal("legacy's caller", callers["legacy"], "")))
	// A retry would hide that an endpoint was dialled in the wrong way.
	rig.Check(t, equal("failed connections", count(t, p.web.envoy, `mixed.*upstream_cx_connect_fail`), 0))
}

func (p pair) testWrongIdentity(t *testing.T) {
	// The address of this Pod is now cart's.
	bank := &workload{Pod: p.cart.Pod, name: "bank"}
	p.Put(t, "bank", documents(bank.manifest("istio"), service("bank", "10.96.0.12", httpPort, bank)))
	p.web.awaitHost(t, "bank.shop")
	hits := p.backend.Hits()
	rig.Eventually(t, func() error {
		_, _ = p.web.Call("http://10.96.0.12:8080/", "bank")
		return equal("refusal of the name", count(t, p.web.envoy, `bank.*ssl\.fail_verify_san`) > 0, true)
	})
	rig.Check(t, equal("requests that reached cart", p.backend.Hits()-hits, 0))
	p.Put(t, "bank", "")
}

func (p pair) testOwnTLS(t *testing.T) {
	root := newCertificate(t, nil, "root")
	config := &tls.Config{Certificates: []tls.Certificate{newCertificate(t, root, "cart.test").Certificate}}
	p.cart.serve(t, 8443, func(name string, l net.Listener) *rig.Backend { return rig.ServeHTTP(name, tls.NewListener(l, config)) })
	echo, _, err := callTLS(p.cart.IP+":8443", &tls.Config{RootCAs: root.pool(), ServerName: "cart.test"})
	rig.Check(t, errors.Join(err, equal("the backend", echo.Backend, "cart")))
}

func (p pair) testOrigination(t *testing.T) {
	root, dir := newCertificate(t, nil, "root"), p.files
	client := newCertificate(t, root, "client.test")
	for name, text := range map[string]string{
		"root": root.chainPEM, "other": newCertificate(t, nil, "other").chainPEM, "chain": client.chainPEM, "key": client.keyPEM,
	} {
		rig.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	outside := newWorkload(t, "outside")
	for port, demand := range map[int]tls.ClientAuthType{443: tls.NoClientCert, 444: tls.RequireAndVerifyClientCert} {
		config := &tls.Config{Certificates: []tls.Certificate{newCertificate(t, root, "api.test").Certificate}, ClientAuth: demand, ClientCAs: root.pool()}
		outside.serve(t, port, func(name string, l net.Listener) *rig.Backend { return rig.ServeHTTP(name, tls.NewListener(l, config)) })
	}
	cases := []struct {
		host string
		port int
		tls  string
		// failure is the statistic that tells why no request gets through.
		failure string
	}{
		{"api.test", 443, "mode: SIMPLE, caCertificates: DIR/root", ""},
		{"mutual.test", 444, "mode: MUTUAL, sni: api.test, caCertificates: DIR/root, clientCertificate: DIR/chain, privateKey: DIR/key", ""},
		{"unchecked.test", 443, "mode: SIMPLE, insecureSkipVerify: true", ""},
		{"misnamed.test", 443, "mode: SIMPLE, caCertificates: DIR/root", "ssl.fail_verify_san"},
		{"untrusted.test", 443, "mode: SIMPLE, sni: api.test, caCertificates: DIR/other", "ssl.fail_verify_error"},
		{"unlisted.test", 443, "mode: SIMPLE, sni: api.test, caCertificates: DIR/absent", "upstream_cx_none_healthy"},
	}
	var manifests []string
	for _, c := range cases {
		manifests = append(manifests, fmt.Sprintf(`
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: %[1]s, namespace: shop}
spec: {hosts: [%[1]s], resolution: STATIC, ports: [{name: http, number: 80, targetPort: %[2]d, protocol: HTTP}], endpoints: [{address: %[3]s}]}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: %[1]s, namespace: shop}
spec: {host: %[1]s, trafficPolicy: {tls: {%[4]s}}}
`, c.host, c.port, outside.IP, strings.ReplaceAll(c.tls, "DIR", dir)))
	}
	p.Put(t, "outside", documents(manifests...))
	for _, c := range cases {
		p.web.awaitHost(t, c.host)
		rig.Eventually(t, func() error {
			_, err := p.web.Call("http://10.96.0.80/", c.host)
			if c.failure == "" {
				return err
			}
			return equal("refusal of "+c.host, err != nil && count(t, p.web.envoy, c.host+`\.`+c.failure) > 0, true)
		})
	}
	rig.Check(t, p.Reported("unlisted.test", "--tls-file"))
}

// callTLS sends an HTTPS request for the configuration's server name to an address, and also returns the server's certificate.
func callTLS(address string, config *tls.Config) (echo rig.Echo, served []byte, err error) {
	config = config.Clone()
	config.VerifyConnection = func(state tls.ConnectionState) error {
		served = state.PeerCertificates[0].Raw
		return nil
	}
	request, err := http.NewRequest(http.MethodGet, "https://"+address, http.NoBody)
	if err != nil {
		return echo, nil, err
	}
	request.Host = config.ServerName
	transport := &http.Transport{TLSClientConfig: config, DisableKeepAlives: true, ForceAttemptHTTP2: true}
	echo, err = rig.Send(&http.Client{Transport: transport, Timeout: rig.Patience}, request)
	return echo, served, err
}
