package identity

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/x509"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"time"

	"fairlead/pkg/identity/keypair"
	"fairlead/pkg/model"
)

const (
	// DefaultLifetime is how long a certificate lasts unless its request says otherwise.
	DefaultLifetime = 24 * time.Hour
	// MaxLifetime caps what a request may ask for.
	MaxLifetime = 90 * 24 * time.Hour

	// clockSkew backdates certificates, so that a peer with a slow clock accepts them.
	clockSkew = 2 * time.Minute
)

// signer is a CA key and the verified path from its certificate, first, to a root, last.
type signer struct {
	key  crypto.Signer
	path []*x509.Certificate
}

func (s *signer) root() *x509.Certificate { return s.path[len(s.path)-1] }

func (s *signer) equal(other *signer) bool {
	return slices.EqualFunc(s.path, other.path, (*x509.Certificate).Equal)
}

// sign completes a template that holds only names. It returns the leaf and the intermediates.
func (s *signer) sign(names x509.Certificate, key crypto.PublicKey, lifetime time.Duration) ([]*x509.Certificate, error) {
	now, limit := time.Now(), expiry(s.path)
	if !now.Before(limit) {
		return nil, fmt.Errorf("the signing certificate expired at %s", limit.Format(time.RFC3339))
	}
	if lifetime <= 0 {
		lifetime = DefaultLifetime
	}
	template := names
	template.NotBefore = now.Add(-clockSkew)
	template.NotAfter = now.Add(min(lifetime, MaxLifetime, limit.Sub(now)))
	template.KeyUsage = x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment
	template.BasicConstraintsValid = true
	leaf, err := createCertificate(&template, s.path[0], key, s.key)
	if err != nil {
		return nil, err
	}
	return append([]*x509.Certificate{leaf}, s.path[:len(s.path)-1]...), nil
}

// workloadNames is the template of a workload's certificate.
func workloadNames(id model.Identity) (x509.Certificate, error) {
	uri, err := spiffeURI(id)
	if err != nil {
		return x509.Certificate{}, err
	}
	return x509.Certificate{
		URIs:        []*url.URL{uri},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, nil
}

func createCertificate(template, parent *x509.Certificate, subject crypto.PublicKey, key crypto.Signer) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(cryptorand.Reader, template, parent, subject, key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// newKey returns a key and its PEM form.
func newKey() (crypto.Signer, string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader)
	if err != nil {
		return nil, "", err
	}
	text, err := keypair.EncodeKey(key)
	return key, text, err
}

// expiry is when the first certificate of a path to expire does so.
func expiry(path []*x509.Certificate) time.Time {
	return slices.MinFunc(path, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
}

// rotationTime is near half of the time that a certificate has left. The jitter spreads out proxies that
// connected together; the floor keeps renewals from spinning as the signer's own expiry draws near.
func rotationTime(leaf *x509.Certificate) time.Time {
	left := float64(time.Until(leaf.NotAfter))
	return time.Now().Add(max(time.Duration(left*(0.45+0.1*rand.Float64())), 250*time.Millisecond))
}
