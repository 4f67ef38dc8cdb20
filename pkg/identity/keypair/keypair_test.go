package keypair

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"strings"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pair(key crypto.Signer, template x509.Certificate) Pair {
	der := must(x509.CreateCertificate(rand.Reader, &template, &template, key.Public(), key))
	return Pair{Chain: encode(certificateBlock, der), Key: must(EncodeKey(key))}
}

func curve(c elliptic.Curve) crypto.Signer { return must(ecdsa.GenerateKey(c, rand.Reader)) }

var named = x509.Certificate{DNSNames: []string{"shop.example"}}

func TestUsablePairsPassWithoutStrayKeys(t *testing.T) {
	_, edwards, _ := ed25519.GenerateKey(rand.Reader)
	for _, key := range []crypto.Signer{must(rsa.GenerateKey(rand.Reader, 2048)), curve(elliptic.P256()), curve(elliptic.P521()), edwards} {
		want := pair(key, named)
		for _, fields := range [][2]string{{"tls.crt", "tls.key"}, {"cert", "key"}} {
			got, err := Parse(map[string][]byte{fields[0]: []byte(want.Key + want.Chain), fields[1]: []byte(want.Key)})
			if err != nil || got != want || strings.Contains(fmt.Sprintf("%+v", got), "PRIVATE") {
				t.Errorf("%T in %v: the pair changed or prints its key: %v", key, fields, err)
			}
		}
	}
}

func TestBrokenPairsAreRefusedWithoutQuotingThem(t *testing.T) {
	key := curve(elliptic.P256())
	good := pair(key, named)
	for want, p := range map[string]Pair{
		"tls.crt: missing":        {Key: good.Key},
		"tls.key: missing":        {Chain: good.Chain},
		"no PEM block":            {Chain: good.Key, Key: good.Key},
		"damaged":                 {Chain: good.Chain + good.Chain[:100], Key: good.Key},
		"certificate 2":           {Chain: good.Chain + encode(certificateBlock, []byte("a")), Key: good.Key},
		"tls.key: does not match": {Chain: good.Chain, Key: pair(curve(elliptic.P256()), named).Key},
		"1024 bits":               pair(must(rsa.GenerateKey(rand.Reader, 1024)), named),
		"P-224":                   pair(curve(elliptic.P224()), named),
		"common name":             pair(key, x509.Certificate{}),
		"key usage":               pair(key, x509.Certificate{DNSNames: named.DNSNames, KeyUsage: x509.KeyUsageCertSign}),
		"stapling":                pair(key, x509.Certificate{DNSNames: named.DNSNames, ExtraExtensions: []pkix.Extension{{Id: tlsFeature}}}),
	} {
		got, err := Parse(map[string][]byte{"tls.crt": []byte(p.Chain), "tls.key": []byte(p.Key)})
		if got != (Pair{}) || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		} else if p.Key != "" && strings.Contains(err.Error(), strings.Split(p.Key, "\n")[2][:8]) {
			t.Errorf("%q quotes the key", want)
		}
	}
}

func TestTrust(t *testing.T) {
	key := curve(elliptic.P256())
	roots := pair(key, x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCRLSign}).Chain
	crl := encode(crlBlock, must(x509.CreateRevocationList(rand.Reader, &x509.RevocationList{Number: big.NewInt(1)}, must(Certificates([]byte(roots)))[0], key)))
	if got, err := ParseTrust(map[string][]byte{"cacert": []byte(roots), "crl": []byte(crl)}); err != nil || got != (Trust{roots, crl}) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := ParseTrust(map[string][]byte{"ca.crt": []byte(roots), "ca.crl": []byte(crl[:60])}); err == nil {
		t.Error("a damaged revocation list was dropped")
	}
}
