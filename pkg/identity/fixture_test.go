package identity

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	securityapi "istio.io/api/security/v1alpha1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/identity/keypair"
	"fairlead/pkg/manager"
	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
	"fairlead/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	system = "istio-system"
	year   = 365 * 24 * time.Hour
)

var (
	quiet = slog.New(slog.DiscardHandler)
	pay   = model.Identity{TrustDomain: "cluster.local", Namespace: "fig", ServiceAccount: "pay"}
)

// must is for setup that has no reason to fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newCA makes an intermediate or, without a parent, a root.
func newCA(parent *signer, lifetime time.Duration) *signer {
	key, _, _ := newKey()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotAfter: time.Now().Add(lifetime),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	if parent == nil {
		return &signer{key, []*x509.Certificate{must(createCertificate(template, template, key.Public(), key))}}
	}
	own := must(createCertificate(template, parent.path[0], key.Public(), parent.key))
	return &signer{key, append([]*x509.Certificate{own}, parent.path...)}
}

func cacerts(s *signer, otherRoots ...*x509.Certificate) *core.Secret {
	return &core.Secret{ObjectMeta: meta.ObjectMeta{Namespace: system, Name: "cacerts"}, Data: map[string][]byte{
		"ca-cert.pem":    []byte(keypair.EncodeCertificates(s.path[0])),
		"ca-key.pem":     []byte(must(keypair.EncodeKey(s.key))),
		"cert-chain.pem": []byte(keypair.EncodeCertificates(s.path...)),
		"root-cert.pem":  []byte(keypair.EncodeCertificates(append(otherRoots, s.root())...)),
	}}
}

func runAuthority(t *testing.T, m *manager.Manager, options AuthorityOptions) *Authority {
	authority := must(AddAuthority(m, options))
	managertest.Run(t, m)
	return authority
}

func authorityOf(s *signer, otherRoots ...*x509.Certificate) *Authority {
	authority := newAuthority()
	authority.publish(must(parseSecret(cacerts(s, otherRoots...))))
	return authority
}

func authenticatorOf(authority *Authority, tokens TokenVerifier) *Authenticator {
	return &Authenticator{
		Authority: authority, Tokens: tokens, ClusterID: "Kubernetes",
		TrustDomains: func() []string { return []string{"cluster.local", "old.example"} },
	}
}

// serve returns the address of a CA service.
func serve(t *testing.T, a *Authenticator) string {
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(a.Authority.MutualTLS([]string{"127.0.0.1"}))))
	securityapi.RegisterIstioCertificateServiceServer(server, &CertificateService{Authenticator: a})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func tokenFor(key *TokenKey, lifetime time.Duration) string {
	token, _, err := key.Issue(pay.Namespace, pay.ServiceAccount, lifetime)
	return must(token, err)
}

// csrFor asks for a name that must not be granted.
func csrFor(key crypto.Signer) string {
	der := must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{DNSNames: []string{"istiod.istio-system.svc"}}, key))
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))
}

func certificates(text string) []*x509.Certificate { return must(keypair.Certificates([]byte(text))) }

func verify(chain []*x509.Certificate, roots string) ([][]*x509.Certificate, error) {
	return chain[0].Verify(x509.VerifyOptions{Roots: newPool(certificates(roots)), Intermediates: newPool(chain[1:])})
}

func wantStatus(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %s with %q", err, code, text)
	}
}
