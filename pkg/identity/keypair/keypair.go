// Package keypair checks the TLS material in a Secret before any proxy sees it.
//
// Envoy rejects a whole update for one bad certificate, and may quote the material when it does.
// So all that it would refuse is refused here first, with errors that never quote the input.
package keypair

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
)

// Envoy refuses smaller RSA keys. Larger ones would let one input burn seconds of CPU.
const (
	minRSABits = 2048
	maxRSABits = 8192
)

// tlsFeature is the extension of RFC 7633, known as "must staple".
var tlsFeature = asn1.ObjectIdentifier{1, 3, 6, 1, 5, 5, 7, 1, 24}

// Pair is a certificate chain and its key, in PEM. Both are encoded afresh, so that they hold
// only what was checked: a key pasted beside the certificate does not travel with the chain.
type Pair struct {
	Chain string
	Key   string `json:"-"`
}

// String keeps the key out of logs.
func (Pair) String() string { return "key pair" }

// Trust is what peers are verified against, in PEM. CRL may be empty.
type Trust struct {
	Roots string
	CRL   string
}

// Parse checks a Secret's "cert" and "key" or, without those, its "tls.crt" and "tls.key".
func Parse(data map[string][]byte) (Pair, error) {
	chainField, keyField := "tls.crt", "tls.key"
	if len(data["cert"]) > 0 && (len(data["key"]) > 0 || len(data[chainField]) == 0) {
		chainField, keyField = "cert", "key"
	}
	chain, err := Certificates(data[chainField])
	if err == nil {
		err = checkLeaf(chain[0])
	}
	if err != nil {
		return Pair{}, fmt.Errorf("%s: %w", chainField, err)
	}
	key, err := PrivateKey(data[keyField], chain[0])
	if err != nil {
		return Pair{}, fmt.Errorf("%s: %w", keyField, err)
	}
	keyPEM, err := EncodeKey(key)
	if err != nil {
		return Pair{}, fmt.Errorf("%s: %w", keyField, err)
	}
	return Pair{Chain: EncodeCertificates(chain...), Key: keyPEM}, nil
}

// ParseTrust checks a Secret's "cacert" and "crl" or, without those, its "ca.crt" and "ca.crl".
func ParseTrust(data map[string][]byte) (Trust, error) {
	rootsField, crlField := "ca.crt", "ca.crl"
	if len(data["cacert"]) > 0 {
		rootsField = "cacert"
	}
	if len(data["crl"]) > 0 {
		crlField = "crl"
	}
	roots, err := Certificates(data[rootsField])
	if err != nil {
		return Trust{}, fmt.Errorf("%s: %w", rootsField, err)
	}
	trust := Trust{Roots: EncodeCertificates(roots...)}
	if len(data[crlField]) > 0 {
		if trust.CRL, err = revocationLists(data[crlField]); err != nil {
			return Trust{}, fmt.Errorf("%s: %w", crlField, err)
		}
	}
	return trust, nil
}

// CheckPublicKey refuses keys that are weak, or that Envoy cannot use.
func CheckPublicKey(key crypto.PublicKey) error {
	switch key := key.(type) {
	case *rsa.PublicKey:
		if bits := key.N.BitLen(); bits < minRSABits || bits > maxRSABits {
			return fmt.Errorf("the RSA key has %d bits; use %d to %d", bits, minRSABits, maxRSABits)
		}
	case *ecdsa.PublicKey:
		if key.Curve == elliptic.P224() {
			return errors.New("the ECDSA key is on curve P-224; use P-256, P-384 or P-521")
		}
	case ed25519.PublicKey:
	default:
		return errors.New("the key is not an RSA, ECDSA or Ed25519 key")
	}
	return nil
}

func checkLeaf(leaf *x509.Certificate) error {
	if err := CheckPublicKey(leaf.PublicKey); err != nil {
		return err
	}
	switch {
	case leaf.Subject.CommonName == "" && len(leaf.DNSNames)+len(leaf.IPAddresses)+len(leaf.URIs) == 0:
		return errors.New("the certificate has neither a common name nor a DNS, IP or URI alternative name")
	case leaf.PublicKeyAlgorithm == x509.ECDSA && leaf.KeyUsage != 0 && leaf.KeyUsage&x509.KeyUsageDigitalSignature == 0:
		return errors.New("the certificate's key usage does not allow digital signatures")
	case slices.ContainsFunc(leaf.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(tlsFeature) }):
		return errors.New("the certificate demands OCSP stapling, which is not supported")
	}
	return nil
}
