package validation

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"encoding/base64"
	"encoding/json"
	"math/big"
	"slices"
	"strings"
)

// jsonWebKey is read by hand, because what counts is which keys Envoy can use, and JOSE libraries judge otherwise.
// It is a map because a struct would match member names in any case.
type jsonWebKey map[string]any

var (
	keyMaterial = map[string][]string{"RSA": {"n", "e"}, "EC": {"x", "y"}, "OKP": {"x"}, "oct": {"k"}}
	keyCurves   = map[string]elliptic.Curve{"ES256": elliptic.P256(), "ES384": elliptic.P384(), "ES512": elliptic.P521()}
)

// checkKeySet checks an inline JWKS. Envoy passes over keys that it cannot use, but refuses a set with no other.
// No message quotes the text, which may hold a secret.
func checkKeySet(f *field, text string) {
	var set map[string]json.RawMessage
	var keys []jsonWebKey
	if json.Unmarshal([]byte(text), &set) != nil || json.Unmarshal(set["keys"], &keys) != nil {
		f.errorf(`must be a JSON Web Key Set: {"keys": [{...}]}`)
		return
	}
	for i, key := range keys {
		members, known := keyMaterial[key.text("kty")]
		if !known {
			f.errorf(`key %d needs a "kty" of RSA, EC, OKP or oct`, i)
		}
		for _, member := range members {
			if len(key.bytes(member)) == 0 {
				f.errorf("key %d needs %q, in base64url", i, member)
			}
		}
		if key.text("d")+key.text("k") != "" {
			f.warnf("key %d is a private or shared key, which anyone who may read this object can sign with", i)
		}
	}
	if !slices.ContainsFunc(keys, jsonWebKey.isUsable) {
		f.errorf("has no key with which Envoy can verify a signature")
	}
}

func (k jsonWebKey) text(member string) string {
	text, _ := k[member].(string)
	return text
}

// bytes is empty if the member is missing or malformed.
func (k jsonWebKey) bytes(member string) []byte {
	encoding := base64.RawURLEncoding
	if strings.HasSuffix(k.text(member), "=") {
		encoding = base64.URLEncoding
	}
	decoded, err := encoding.DecodeString(k.text(member))
	if err != nil {
		return nil
	}
	return decoded
}

func (k jsonWebKey) isUsable() bool {
	algorithm := k.text("alg")
	switch k.text("kty") {
	case "RSA":
		modulus, exponent := new(big.Int).SetBytes(k.bytes("n")), new(big.Int).SetBytes(k.bytes("e"))
		return (algorithm == "" || strings.HasPrefix(algorithm, "RS") || strings.HasPrefix(algorithm, "PS")) &&
			exponent.IsInt64() && (exponent.Int64() == 3 || exponent.Int64() == 65537) &&
			modulus.Bit(0) == 1 && modulus.BitLen() >= 512 && modulus.BitLen() <= 8192
	case "EC":
		return k.isUsablePoint()
	case "OKP":
		return (algorithm == "" || algorithm == "EdDSA") && k.text("crv") == "Ed25519" && len(k.bytes("x")) == ed25519.PublicKeySize
	case "oct":
		return slices.Contains([]string{"", "HS256", "HS384", "HS512"}, algorithm) && len(k.bytes("k")) > 0
	}
	return false
}

func (k jsonWebKey) isUsablePoint() bool {
	x, y := new(big.Int).SetBytes(k.bytes("x")), new(big.Int).SetBytes(k.bytes("y"))
	for algorithm, curve := range keyCurves {
		bits := curve.Params().BitSize
		if k.text("crv") != curve.Params().Name || k.text("alg") != "" && k.text("alg") != algorithm || max(x.BitLen(), y.BitLen()) > bits {
			continue
		}
		size := (bits + 7) / 8
		_, err := ecdsa.ParseUncompressedPublicKey(curve,
			slices.Concat([]byte{4}, x.FillBytes(make([]byte, size)), y.FillBytes(make([]byte, size))))
		return err == nil
	}
	return false
}
