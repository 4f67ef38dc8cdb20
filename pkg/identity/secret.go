package identity

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"slices"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/identity/keypair"
)

// The Secrets are those of istiod, so that either program can take a mesh over from the other.
const (
	pluggedSecret    = "cacerts"
	selfSignedSecret = "istio-ca-secret"

	selfSignedLifetime = 10 * 365 * 24 * time.Hour
)

// IsAuthoritySecret reports whether a Secret's name is one under which a mesh keeps its signing key.
func IsAuthoritySecret(name string) bool { return name == pluggedSecret || name == selfSignedSecret }

// secretFields names the data keys of one form of Secret.
type secretFields struct{ certificate, key, chain, roots string }

var (
	istioFields = secretFields{certificate: "ca-cert.pem", key: "ca-key.pem", chain: "cert-chain.pem", roots: RootsFile}
	tlsFields   = secretFields{certificate: core.TLSCertKey, key: core.TLSPrivateKeyKey, roots: "ca.crt"}
)

// material is the checked content of a Secret.
type material struct {
	signer *signer
	roots  []*x509.Certificate
}

func parseSecret(secret *core.Secret) (material, error) {
	fields := istioFields
	if len(secret.Data[tlsFields.certificate]) > 0 {
		fields = tlsFields
	}
	certificates := map[string][]*x509.Certificate{}
	for _, field := range []string{fields.certificate, fields.chain, fields.roots} {
		optional := field == fields.chain || field == fields.roots && secret.Name == selfSignedSecret
		if optional && len(secret.Data[field]) == 0 {
			continue
		}
		var err error
		if certificates[field], err = keypair.Certificates(secret.Data[field]); err != nil {
			return material{}, fmt.Errorf("%s: %w", field, err)
		}
	}

	own, roots := certificates[fields.certificate][0], certificates[fields.roots]
	if secret.Name == selfSignedSecret && !slices.ContainsFunc(roots, own.Equal) {
		roots = append(roots, own) // As in istiod, the signer of this Secret is a root, listed or not.
	}
	if !own.IsCA || own.KeyUsage != 0 && own.KeyUsage&x509.KeyUsageCertSign == 0 {
		return material{}, fmt.Errorf("%s: the certificate may not sign other certificates", fields.certificate)
	}
	if err := keypair.CheckPublicKey(own.PublicKey); err != nil {
		return material{}, fmt.Errorf("%s: %w", fields.certificate, err)
	}
	key, err := keypair.PrivateKey(secret.Data[fields.key], own)
	if err != nil {
		return material{}, fmt.Errorf("%s: %w", fields.key, err)
	}
	paths, err := own.Verify(x509.VerifyOptions{
		Roots:         newPool(roots),
		Intermediates: newPool(slices.Concat(certificates[fields.certificate], certificates[fields.chain])),
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	if err != nil {
		return material{}, fmt.Errorf("%s: cannot be verified against %s: %w", fields.certificate, fields.roots, err)
	}
	return material{signer: &signer{key: key, path: paths[0]}, roots: roots}, nil
}

// newSelfSignedSecret makes a root. Its key is ECDSA, which signs many times faster than
// the RSA key that istiod would make, and which istiod can load.
func newSelfSignedSecret(namespace string) (*core.Secret, error) {
	key, keyPEM, err := newKey()
	if err != nil {
		return nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		// Each root has its own name, since OpenSSL's kin look an issuer up by name first.
		Subject:               pkix.Name{Organization: []string{"Fairlead"}, CommonName: "Mesh root " + rand.Text()[:8]},
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(selfSignedLifetime),
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	root, err := createCertificate(template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	rootPEM := []byte(keypair.EncodeCertificates(root))
	return &core.Secret{
		ObjectMeta: meta.ObjectMeta{Namespace: namespace, Name: selfSignedSecret},
		Type:       "istio.io/ca-root",
		Data: map[string][]byte{
			istioFields.certificate: rootPEM,
			istioFields.key:         []byte(keyPEM),
			istioFields.roots:       rootPEM,
		},
	}, nil
}

func newPool(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}
