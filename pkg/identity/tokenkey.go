package identity

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const tokenKeyBytes = 32

// TokenKey issues and verifies the tokens of a mesh without Kubernetes. It is a file of its own
// in the state folder, not an object, so that a command can read it while the server has the store locked.
type TokenKey struct{ secret []byte }

// EnsureTokenKey reads the key, having created it if need be.
// It is for the server, whose lock on the state folder keeps a second creator out.
func EnsureTokenKey(stateDir string) (*TokenKey, error) {
	key, err := ReadTokenKey(stateDir)
	if !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	secret := make([]byte, tokenKeyBytes)
	rand.Read(secret)
	if err := replaceFile(filepath.Join(stateDir, tokenKeyFile), hex.EncodeToString(secret)); err != nil {
		return nil, err
	}
	return &TokenKey{secret}, nil
}

// ReadTokenKey reads the key of a server that has run with this state folder.
func ReadTokenKey(stateDir string) (*TokenKey, error) {
	path := filepath.Join(stateDir, tokenKeyFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the token key, which the server creates at its first start: %w", err)
	}
	secret, err := hex.DecodeString(string(text))
	if err != nil || len(secret) != tokenKeyBytes {
		return nil, fmt.Errorf("%s is damaged; delete it and restart the server, which voids all tokens", path)
	}
	return &TokenKey{secret}, nil
}

// Issue returns a token for a service account, and when it expires.
func (k *TokenKey) Issue(namespace, serviceAccount string, lifetime time.Duration) (string, time.Time, error) {
	if err := checkAccount(namespace, serviceAccount); err != nil {
		return "", time.Time{}, err
	}
	if lifetime < time.Second || lifetime > MaxLifetime {
		return "", time.Time{}, fmt.Errorf("a token's lifetime must be between 1s and %s", MaxLifetime)
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: k.secret}, nil)
	if err != nil {
		return "", time.Time{}, err
	}
	claims := jwt.Claims{
		Subject:  subjectPrefix + namespace + ":" + serviceAccount,
		Audience: jwt.Audience{Audience},
		Expiry:   jwt.NewNumericDate(time.Now().Add(lifetime)),
	}
	token, err := jwt.Signed(signer).Claims(claims).Serialize()
	return token, claims.Expiry.Time(), err
}

// Verify implements [TokenVerifier].
func (k *TokenKey) Verify(_ context.Context, token string) (Caller, error) {
	if len(token) > maxTokenBytes {
		return Caller{}, errTokenTooLarge
	}
	var claims jwt.Claims
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.HS256})
	if err != nil || parsed.Claims(k.secret, &claims) != nil {
		return Caller{}, unauthenticated("the token is malformed, or was not issued by this control plane")
	}
	expires, err := checkClaims(claims)
	if err != nil {
		return Caller{}, err
	}
	id, err := subjectIdentity(claims.Subject)
	if err != nil {
		return Caller{}, err
	}
	return Caller{Identity: id, Expires: expires}, nil
}
