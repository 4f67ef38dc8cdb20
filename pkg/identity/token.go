package identity

import (
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"

	"fairlead/pkg/model"
)

// Audience is what a token must be meant for. It keeps the mesh's tokens and the API server's apart.
const Audience = "istio-ca"

const (
	maxTokenBytes = 16 << 10
	// subjectPrefix is followed by "<namespace>:<name>".
	subjectPrefix = "system:serviceaccount:"
)

var errTokenTooLarge = unauthenticated("the token is larger than the limit of %d bytes", maxTokenBytes)

// checkClaims returns when a token expires, if it is for the mesh and has not expired yet.
func checkClaims(claims jwt.Claims) (time.Time, error) {
	expires := claims.Expiry.Time()
	switch {
	case !claims.Audience.Contains(Audience):
		return time.Time{}, unauthenticated("the token is not for audience %q", Audience)
	case claims.Expiry == nil:
		return time.Time{}, unauthenticated("the token has no expiry")
	case !time.Now().Before(expires):
		return time.Time{}, unauthenticated("the token expired at %s", expires.UTC().Format(time.RFC3339))
	}
	return expires, nil
}

func subjectIdentity(subject string) (model.Identity, error) {
	account, prefixed := strings.CutPrefix(subject, subjectPrefix)
	namespace, serviceAccount, _ := strings.Cut(account, ":")
	if !prefixed || checkAccount(namespace, serviceAccount) != nil {
		return model.Identity{}, unauthenticated("the token does not belong to a service account")
	}
	return model.Identity{Namespace: namespace, ServiceAccount: serviceAccount}, nil
}
