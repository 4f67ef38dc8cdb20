package identity

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/types/known/structpb"
	securityapi "istio.io/api/security/v1alpha1"

	"fairlead/pkg/model"
)

// call is the context of a call over TLS.
func call(paths [][]*x509.Certificate, headers ...string) context.Context {
	client := &peer.Peer{AuthInfo: credentials.TLSInfo{State: tls.ConnectionState{VerifiedChains: paths}}}
	return metadata.NewIncomingContext(peer.NewContext(context.Background(), client), metadata.Pairs(headers...))
}

func newService(t testing.TB, authority *Authority) (*CertificateService, context.Context) {
	tokens := must(EnsureTokenKey(t.TempDir()))
	return &CertificateService{Authenticator: authenticatorOf(authority, tokens)}, call(nil, "authorization", "Bearer "+tokenFor(tokens, time.Hour))
}

func TestCertificateNamesOnlyTheCallerAndIsCapped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key, _, _ := newKey()
		for _, c := range []struct {
			seconds      int64
			signer, want time.Duration
		}{{0, year, DefaultLifetime}, {-1, year, DefaultLifetime}, {60, year, time.Minute}, {math.MaxInt64, year, MaxLifetime}, {0, time.Hour, time.Hour}} {
			service, ctx := newService(t, authorityOf(newCA(newCA(nil, year), c.signer), newCA(nil, year).root()))
			chain := must(service.CreateCertificate(ctx, &securityapi.IstioCertificateRequest{Csr: csrFor(key), ValidityDuration: c.seconds})).GetCertChain()
			if len(chain) != 3 || len(certificates(chain[2])) != 2 {
				t.Fatalf("want a leaf, an intermediate and both roots, got %q", chain)
			}
			leaf := must(verify(certificates(chain[0]+chain[1]), chain[2]))[0][0]
			if must(certificateIdentity(leaf)) != pay || len(leaf.DNSNames) > 0 || time.Until(leaf.NotAfter) != c.want {
				t.Errorf("%+v: got %v and %v for %s", c, leaf.URIs, leaf.DNSNames, time.Until(leaf.NotAfter))
			}
		}
	})
}

func TestBadRequestsGetNoCertificate(t *testing.T) {
	service, ctx := newService(t, authorityOf(newCA(nil, year)))
	key, _, _ := newKey()
	forged, _ := pem.Decode([]byte(csrFor(key)))
	forged.Bytes[len(forged.Bytes)-1]++
	for want, csr := range map[string]string{
		"not in PEM":    "",
		"PKCS #10":      service.Authenticator.Authority.Roots(),
		"1024 bits":     csrFor(must(rsa.GenerateKey(rand.Reader, 1024))),
		"bad signature": string(pem.EncodeToMemory(forged)),
		"limit":         strings.Repeat("a", maxCSRBytes+1),
	} {
		_, err := service.CreateCertificate(ctx, &securityapi.IstioCertificateRequest{Csr: csr})
		wantStatus(t, err, codes.InvalidArgument, want)
	}
	request := &securityapi.IstioCertificateRequest{Csr: csrFor(key)}
	_, err := service.CreateCertificate(call(nil), request)
	wantStatus(t, err, codes.Unauthenticated, "neither")
	request.Metadata = must(structpb.NewStruct(map[string]any{"ImpersonatedIdentity": "spiffe://cluster.local/ns/plum/sa/a"}))
	_, err = service.CreateCertificate(ctx, request)
	wantStatus(t, err, codes.PermissionDenied, "another identity")
}

func TestAuthenticate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority, tokens := authorityOf(newCA(nil, year)), must(EnsureTokenKey(t.TempDir()))
		shown := func(by *Authority, domain string, lifetime time.Duration) [][]*x509.Certificate {
			id := model.Identity{TrustDomain: domain, Namespace: pay.Namespace, ServiceAccount: pay.ServiceAccount}
			return must(verify(certificates(must(by.Issue(id, lifetime)).Chain), by.Roots()))
		}
		good, expired := "Bearer "+tokenFor(tokens, time.Hour), "Bearer "+tokenFor(tokens, time.Second)
		stale := shown(authority, "cluster.local", time.Second)
		time.Sleep(time.Minute)
		a := authenticatorOf(authority, tokens)
		for name, ctx := range map[string]context.Context{
			"token":                         call(nil, "authorization", good, "clusterid", "Kubernetes"),
			"certificate and expired token": call(shown(authority, "cluster.local", 59*time.Minute), "authorization", expired),
			"expired certificate and token": call(stale, "authorization", good),
			"alias":                         call(shown(authority, "old.example", 59*time.Minute)),
		} {
			if caller, err := a.Authenticate(ctx); err != nil || caller.Identity != pay || time.Until(caller.Expires) != 59*time.Minute {
				t.Errorf("%s: got %v until %s, %v", name, caller, caller.Expires, err)
			}
		}
		for want, ctx := range map[string]context.Context{
			"only over TLS":      metadata.NewIncomingContext(t.Context(), metadata.Pairs("authorization", good)),
			"token expired":      call(nil, "authorization", expired),
			"not issued by this": call(nil, "authorization", "Bearer "+tokenFor(must(EnsureTokenKey(t.TempDir())), time.Hour)),
			`cluster "east"`:     call(nil, "authorization", good, "clusterid", "east"),
			"it expired":         call(stale),
			"no longer trusted":  call(shown(authorityOf(newCA(nil, year)), "cluster.local", 0)),
			"trust domain":       call(shown(authority, "other.example", 0)),
		} {
			_, err := a.Authenticate(ctx)
			wantStatus(t, err, codes.Unauthenticated, want)
		}
	})
}

func TestEnrollThenRenewWithoutAToken(t *testing.T) {
	authority, tokens := authorityOf(newCA(newCA(nil, year), year)), must(EnsureTokenKey(t.TempDir()))
	renewal := Enrollment{Address: serve(t, authenticatorOf(authority, tokens)), Dir: filepath.Join(t.TempDir(), "new")}
	stored := func() string { return string(must(os.ReadFile(filepath.Join(renewal.Dir, ClientFile)))) }
	first := renewal
	first.Roots, first.Token = authority.Roots(), tokenFor(tokens, time.Hour)
	must(Enroll(t.Context(), first))
	before := stored()

	first.Token = "wrong"
	_, err := Enroll(t.Context(), first)
	wantStatus(t, err, codes.Unauthenticated, "malformed")
	if stored() != before {
		t.Error("a failed enrolment replaced the credential")
	}
	caller := must(Enroll(t.Context(), renewal))
	if caller.Identity != pay || time.Until(caller.Expires) < MaxLifetime-time.Hour || stored() == before {
		t.Errorf("the renewal gave %v until %s", caller, caller.Expires)
	}
	wantPrivate(t, renewal.Dir, ClientFile, RootsFile)
}

// BenchmarkCreateCertificate sends an RSA key, as Istio's agent does, to our kind of root and to istiod's.
func BenchmarkCreateCertificate(b *testing.B) {
	key := must(rsa.GenerateKey(rand.Reader, 2048))
	template := &x509.Certificate{NotAfter: time.Now().Add(year), IsCA: true, BasicConstraintsValid: true}
	rsaRoot := &signer{key, []*x509.Certificate{must(createCertificate(template, template, key.Public(), key))}}
	request := &securityapi.IstioCertificateRequest{Csr: csrFor(key)}
	for name, root := range map[string]*signer{"ECDSA": newCA(nil, year), "RSA": rsaRoot} {
		b.Run(name, func(b *testing.B) {
			service, ctx := newService(b, authorityOf(root))
			for b.Loop() {
				must(service.CreateCertificate(ctx, request))
			}
		})
	}
}
