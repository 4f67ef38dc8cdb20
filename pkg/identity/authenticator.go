package identity

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"fairlead/pkg/model"
)

const (
	authorizationHeader = "authorization"
	clusterHeader       = "clusterid"
)

// Caller is a verified client.
type Caller struct {
	model.Identity
	// Expires is when the credential that it showed runs out.
	Expires time.Time
	// PodName is known only from a Kubernetes token that is bound to a pod.
	PodName string
}

// TokenVerifier is a [*TokenReviewer] or a [*TokenKey].
type TokenVerifier interface {
	// Verify returns a token's owner, without a trust domain, or a gRPC status.
	Verify(ctx context.Context, token string) (Caller, error)
}

// Authenticator finds out who is calling. Its errors are gRPC statuses that are safe to log and to return:
// UNAUTHENTICATED for a bad credential, and UNAVAILABLE for one that cannot be checked just now.
type Authenticator struct {
	Authority *Authority
	Tokens    TokenVerifier
	// ClusterID names the cluster whose tokens Tokens verifies.
	ClusterID string
	// TrustDomains returns the mesh's trust domain, then its aliases. Every caller gets the first.
	TrustDomains func() []string
}

type callerKey struct{}

// Admit authenticates a call, and returns a context in which that is known.
func (a *Authenticator) Admit(ctx context.Context) (context.Context, error) {
	caller, err := a.Authenticate(ctx)
	if err != nil {
		return nil, err
	}
	return context.WithValue(ctx, callerKey{}, caller), nil
}

// CallerOf returns whom [Authenticator.Admit] found, if it was asked.
func CallerOf(ctx context.Context) (Caller, bool) {
	caller, admitted := ctx.Value(callerKey{}).(Caller)
	return caller, admitted
}

// Authenticate identifies the client of a gRPC call, unless it has been admitted already.
// It tries the certificate first, since an agent on a VM goes on sending its first, expired token.
func (a *Authenticator) Authenticate(ctx context.Context) (Caller, error) {
	if caller, admitted := CallerOf(ctx); admitted {
		return caller, nil
	}
	var connection credentials.TLSInfo
	client, secure := peer.FromContext(ctx)
	if secure {
		connection, secure = client.AuthInfo.(credentials.TLSInfo)
	}
	if !secure {
		return Caller{}, unauthenticated("credentials are accepted only over TLS")
	}
	header := func(name string) string { return strings.Join(metadata.ValueFromIncomingContext(ctx, name), ",") }
	paths, domains := connection.State.VerifiedChains, a.TrustDomains()
	caller, err := Caller{}, unauthenticated("the call has neither a client certificate nor a bearer token")
	if len(paths) > 0 {
		if caller, err = a.fromCertificate(paths, domains); err != nil {
			err = unauthenticated("the client certificate is refused: %v", err)
		}
	}
	if authorization := header(authorizationHeader); err != nil && authorization != "" {
		caller, err = a.fromToken(ctx, authorization, header(clusterHeader))
	}
	if err != nil {
		return Caller{}, err
	}
	caller.TrustDomain = domains[0]
	return caller, nil
}

// fromCertificate checks the roots and the time again, because a connection can outlast both.
func (a *Authenticator) fromCertificate(paths [][]*x509.Certificate, domains []string) (Caller, error) {
	current := a.Authority.current.Load()
	trusted := slices.IndexFunc(paths, func(path []*x509.Certificate) bool {
		return current != nil && containsRoot(current.roots, path[len(path)-1])
	})
	if trusted < 0 {
		return Caller{}, errors.New("its root is no longer trusted")
	}
	expires := expiry(paths[trusted])
	if time.Now().After(expires) {
		return Caller{}, fmt.Errorf("it expired at %s", expires.Format(time.RFC3339))
	}
	id, err := certificateIdentity(paths[trusted][0])
	if err != nil {
		return Caller{}, err
	}
	if !slices.Contains(domains, id.TrustDomain) {
		return Caller{}, fmt.Errorf("its trust domain %q is neither the mesh's nor an alias of it", id.TrustDomain)
	}
	return Caller{Identity: id, Expires: expires}, nil
}

func (a *Authenticator) fromToken(ctx context.Context, authorization, cluster string) (Caller, error) {
	scheme, token, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return Caller{}, unauthenticated("the authorization header does not hold a bearer token")
	}
	if cluster != "" && cluster != a.ClusterID {
		return Caller{}, unauthenticated("the token is from cluster %.64q, but this is cluster %q", cluster, a.ClusterID)
	}
	return a.Tokens.Verify(ctx, token)
}

func unauthenticated(format string, args ...any) error {
	return status.Errorf(codes.Unauthenticated, format, args...)
}
