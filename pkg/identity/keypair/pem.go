package keypair

import (
	"bytes"
	"crypto"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
)

const (
	certificateBlock = "CERTIFICATE"
	crlBlock         = "X509 CRL"
)

// Certificates returns the certificates in PEM text: at least one, or an error.
func Certificates(text []byte) ([]*x509.Certificate, error) {
	encoded, err := blocks(text, certificateBlock)
	if err != nil {
		return nil, err
	}
	certificates := make([]*x509.Certificate, len(encoded))
	for i, der := range encoded {
		if certificates[i], err = x509.ParseCertificate(der); err != nil {
			return nil, fmt.Errorf("certificate %d is not valid X.509", i+1)
		}
	}
	return certificates, nil
}

// PrivateKey returns the key in PEM text, if it is the key of the certificate.
func PrivateKey(text []byte, certificate *x509.Certificate) (crypto.Signer, error) {
	if len(text) == 0 {
		return nil, errors.New("missing or empty")
	}
	pair, err := tls.X509KeyPair([]byte(EncodeCertificates(certificate)), text)
	if err != nil {
		// The library's error may quote the text.
		return nil, errors.New("does not match the certificate, or is not an unencrypted private key in PEM")
	}
	if key, ok := pair.PrivateKey.(*rsa.PrivateKey); ok && len(key.Primes) > 2 {
		return nil, errors.New("the RSA key has more than two primes")
	}
	return pair.PrivateKey.(crypto.Signer), nil
}

// EncodeCertificates returns the certificates in PEM, each ending in a newline.
func EncodeCertificates(certificates ...*x509.Certificate) string {
	var text strings.Builder
	for _, certificate := range certificates {
		text.WriteString(encode(certificateBlock, certificate.Raw))
	}
	return text.String()
}

// EncodeKey returns the key as PKCS #8 in PEM.
func EncodeKey(key crypto.Signer) (string, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return "", err
	}
	return encode("PRIVATE KEY", der), nil
}

func revocationLists(text []byte) (string, error) {
	encoded, err := blocks(text, crlBlock)
	if err != nil {
		return "", err
	}
	var lists strings.Builder
	for i, der := range encoded {
		list, err := x509.ParseRevocationList(der)
		if err != nil {
			return "", fmt.Errorf("revocation list %d is not a valid version 2 CRL", i+1)
		}
		lists.WriteString(encode(crlBlock, list.Raw))
	}
	return lists.String(), nil
}

func encode(blockType string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: der}))
}

// blocks returns the contents of the PEM blocks of one type.
func blocks(text []byte, blockType string) ([][]byte, error) {
	if len(text) == 0 {
		return nil, errors.New("missing or empty")
	}
	var found [][]byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == blockType {
			found = append(found, block.Bytes)
		}
	}
	// The decoder skips damaged blocks, which would quietly shorten a chain or a revocation list.
	if bytes.Count(text, []byte("-----BEGIN "+blockType+"-----")) > len(found) {
		return nil, fmt.Errorf("a PEM block of type %s is damaged", blockType)
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("has no PEM block of type %s", blockType)
	}
	return found, nil
}
