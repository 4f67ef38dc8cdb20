package identity

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	securityapi "istio.io/api/security/v1alpha1"

	"fairlead/pkg/identity/keypair"
)

// Enrollment describes a machine's request for a certificate that it keeps on disk.
type Enrollment struct {
	// Address is the control plane's TLS port, as host:port.
	Address string
	// ServerName is the name that its certificate must have. Empty means the host in Address.
	ServerName string
	// Dir gets [ClientFile] and [RootsFile].
	Dir string
	// Roots, in PEM, verify the control plane. Empty means those in Dir.
	Roots string
	// Token proves the machine's identity. Empty means that the certificate in Dir does, which is a renewal.
	Token string
	// Lifetime is how long the certificate should last. Zero means [MaxLifetime].
	Lifetime time.Duration
}

// Enroll makes a key, has it certified and stores both. It returns whom the certificate names, and until when.
// If it fails, the credential that was in the folder is still there.
func Enroll(ctx context.Context, e Enrollment) (Caller, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return Caller{}, err
	}
	elements, err := e.request(ctx, key)
	if err != nil {
		return Caller{}, err
	}
	if len(elements) < 2 {
		return Caller{}, errors.New("the control plane's answer lacks a certificate or the roots")
	}
	chain, roots := strings.Join(elements[:len(elements)-1], ""), elements[len(elements)-1]
	caller, err := checkEnrolled(chain, keyPEM, roots)
	if err != nil {
		return Caller{}, fmt.Errorf("the control plane's answer is unusable: %w", err)
	}
	// Roots go first: the old certificate still works with them, should the second write fail.
	if err := replaceFile(filepath.Join(e.Dir, RootsFile), roots); err != nil {
		return Caller{}, err
	}
	if err := replaceFile(filepath.Join(e.Dir, ClientFile), chain+keyPEM); err != nil {
		return Caller{}, err
	}
	return caller, nil
}

func (e Enrollment) request(ctx context.Context, key crypto.Signer) ([]string, error) {
	config, err := e.tlsConfig()
	if err != nil {
		return nil, err
	}
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		return nil, err
	}
	connection, err := grpc.NewClient(e.Address, grpc.WithTransportCredentials(credentials.NewTLS(config)))
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	if e.Token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, authorizationHeader, "Bearer "+strings.TrimSpace(e.Token))
	}
	response, err := securityapi.NewIstioCertificateServiceClient(connection).CreateCertificate(ctx, &securityapi.IstioCertificateRequest{
		Csr:              string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr})),
		ValidityDuration: int64(cmp.Or(e.Lifetime, MaxLifetime) / time.Second),
	})
	if err != nil {
		return nil, fmt.Errorf("ask %s for a certificate: %w", e.Address, err)
	}
	return response.GetCertChain(), nil
}

func (e Enrollment) tlsConfig() (*tls.Config, error) {
	rootsPEM := []byte(e.Roots)
	if e.Roots == "" {
		var err error
		if rootsPEM, err = os.ReadFile(filepath.Join(e.Dir, RootsFile)); err != nil {
			return nil, fmt.Errorf("the mesh's root certificate is needed to verify the control plane: %w", err)
		}
	}
	roots, err := keypair.Certificates(rootsPEM)
	if err != nil {
		return nil, fmt.Errorf("the mesh's root certificate: %w", err)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: e.ServerName, RootCAs: newPool(roots)}
	if e.Token != "" {
		return config, nil
	}
	path := filepath.Join(e.Dir, ClientFile)
	certificate, err := tls.LoadX509KeyPair(path, path)
	if err != nil {
		return nil, fmt.Errorf("a token is needed, as there is no certificate to renew: %w", err)
	}
	if expires := certificate.Leaf.NotAfter; time.Now().After(expires) {
		return nil, fmt.Errorf("a token is needed, as %s expired at %s", path, expires.Format(time.RFC3339))
	}
	config.Certificates = []tls.Certificate{certificate}
	return config, nil
}

// checkEnrolled keeps an answer that would not work from replacing a credential that does.
func checkEnrolled(chainPEM, keyPEM, rootsPEM string) (Caller, error) {
	chain, err := keypair.Certificates([]byte(chainPEM))
	if err != nil {
		return Caller{}, err
	}
	roots, err := keypair.Certificates([]byte(rootsPEM))
	if err != nil {
		return Caller{}, err
	}
	if _, err := keypair.PrivateKey([]byte(keyPEM), chain[0]); err != nil {
		return Caller{}, errors.New("the certificate is for another key")
	}
	paths, err := chain[0].Verify(x509.VerifyOptions{
		Roots: newPool(roots), Intermediates: newPool(chain[1:]), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return Caller{}, err
	}
	id, err := certificateIdentity(chain[0])
	return Caller{Identity: id, Expires: expiry(paths[0])}, err
}
