package tls_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
	"time"

	"fairlead/test/rig"
)

// certificate is a user's own, as opposed to the mesh's.
type certificate struct {
	tls.Certificate
	chainPEM, keyPEM string
}

// newCertificate names a host. Without an issuer, it is a root.
func newCertificate(t *testing.T, issuer *certificate, host string) *certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Check(t, err)
	return certify(t, issuer, host, key)
}

func certify(t *testing.T, issuer *certificate, host string, key crypto.Signer) *certificate {
	t.Helper()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: host}, DNSNames: []string{host}, IsCA: issuer == nil, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	parent, parentKey := template, crypto.PrivateKey(key)
	if issuer != nil {
		parent, parentKey = issuer.Leaf, issuer.PrivateKey
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	rig.Check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	rig.Check(t, err)
	c := &certificate{
		chainPEM: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		keyPEM:   string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
	}
	c.Certificate, err = tls.X509KeyPair([]byte(c.chainPEM), []byte(c.keyPEM))
	rig.Check(t, err)
	return c
}

func (c *certificate) pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(c.Leaf)
	return pool
}

// keyLine is a part of the key that would show wherever the key did.
func (c *certificate) keyLine() string { return strings.Split(c.keyPEM, "\n")[2] }

func secret(namespace, name, chain, key, roots string) string {
	encode := func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
	return fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s, namespace: %s}, data: {tls.crt: %q, tls.key: %q, ca.crt: %q}}\n",
		name, namespace, encode(chain), encode(key), encode(roots))
}

func (c *certificate) secret(namespace, name string) string {
	return secret(namespace, name, c.chainPEM, c.keyPEM, "")
}
