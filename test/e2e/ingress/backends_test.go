package ingress_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"fairlead/test/rig"
)

// echoBackend starts a backend with the name of its Service, and returns its address.
func echoBackend(t *testing.T, service string) string {
	_, name := split(service)
	return rig.HTTPBackend(t, name, rig.FreshIP()+":8080").Address
}

// pool returns a Service of several backends, named <name>0 and so on.
func pool(t *testing.T, name string, size int) string {
	var addresses []string
	for i := range size {
		addresses = append(addresses, echoBackend(t, fmt.Sprint(name, i)))
	}
	return service(name, "web", 80, addresses...)
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", rig.FreshIP()+":8080")
	rig.Check(t, err)
	return listener
}

// serve starts a server that speaks only HTTP/1.1, over TLS if it has a configuration, and returns its address.
func serve(t *testing.T, config *tls.Config, handler http.HandlerFunc) string {
	listener := listen(t)
	if config != nil {
		listener = tls.NewListener(listener, config)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: rig.Patience, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, 0)}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return listener.Addr().String()
}

// echoing answers as the rig's backends do, and adds what it knows of the connection's TLS.
func echoing(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.TLS != nil {
			r.Header.Set("Server-Name", r.TLS.ServerName)
		}
		_ = json.NewEncoder(w).Encode(rig.Echo{Backend: name, URI: r.RequestURI, Host: r.Host, Header: r.Header})
	}
}

// upgrading accepts a WebSocket handshake, and then sends back all that it receives.
func upgrading(w http.ResponseWriter, _ *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	_, _ = io.Copy(conn, buffered.Reader)
}

func serveGRPC(t *testing.T, own *certificate) string {
	var options []grpc.ServerOption
	if own != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(own.config())))
	}
	listener, server := listen(t), grpc.NewServer(options...)
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

type certificate struct {
	tls.Certificate
	chainPEM, keyPEM string
}

// newAuthority makes a root, or with an issuer, an intermediate.
func newAuthority(t *testing.T, issuer *certificate) *certificate {
	return certify(t, issuer, &x509.Certificate{Subject: pkix.Name{CommonName: rand.Text()}, IsCA: true, KeyUsage: x509.KeyUsageCertSign})
}

// issue makes a certificate whose common name tells it from others for the same hosts.
func (c *certificate) issue(t *testing.T, name string, hosts ...string) *certificate {
	return certify(t, c, &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: hosts})
}

func certify(t *testing.T, issuer *certificate, template *x509.Certificate) *certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Check(t, err)
	template.NotBefore, template.NotAfter, template.BasicConstraintsValid = time.Now().Add(-time.Hour), time.Now().Add(time.Hour), true
	if issuer == nil {
		issuer = &certificate{Certificate: tls.Certificate{Leaf: template, PrivateKey: key}}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	rig.Check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	rig.Check(t, err)
	c := &certificate{
		chainPEM: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})) + issuer.chainPEM,
		keyPEM:   string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
	}
	c.Certificate, err = tls.X509KeyPair([]byte(c.chainPEM), []byte(c.keyPEM))
	rig.Check(t, err)
	return c
}

func (c *certificate) config() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{c.Certificate}, MinVersion: tls.VersionTLS12}
}

func (c *certificate) secret(name string) string {
	return secret(name, texts{"tls.crt": c.chainPEM, "tls.key": c.keyPEM})
}

// tlsSecret is a Secret for some hosts, whose certificate has the Secret's name.
func (w *world) tlsSecret(t *testing.T, name, hosts string) string {
	return w.authority.issue(t, name, strings.Fields(hosts)...).secret(name)
}
