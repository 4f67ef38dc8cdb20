package identity

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	authentication "k8s.io/api/authentication/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	typedauthentication "k8s.io/client-go/kubernetes/typed/authentication/v1"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
)

const (
	// acceptedFor bounds how long the token of a deleted pod or service account goes on working.
	acceptedFor = 5 * time.Minute
	refusedFor  = 10 * time.Second
	maxAccepted = 50_000
	maxRefused  = 5_000

	maxConcurrentReviews = 32
	reviewTimeout        = 10 * time.Second
)

// kubernetesAlgorithms are those with which an API server can sign.
var kubernetesAlgorithms = []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512}

// TokenReviewer asks the API server about service account tokens, as seldom as it safely can.
type TokenReviewer struct {
	reviews typedauthentication.TokenReviewInterface
	log     *slog.Logger
	outage  rate.Sometimes

	// Both are keyed by a token's hash. They are apart so that a flood of bad tokens evicts no good one.
	accepted, refused *cache.LRUExpireCache
	flights           singleflight.Group
	slots             *semaphore.Weighted
}

// NewTokenReviewer returns a reviewer that limits its own concurrency, so the client needs no rate limit.
func NewTokenReviewer(reviews typedauthentication.TokenReviewInterface, log *slog.Logger) *TokenReviewer {
	return &TokenReviewer{
		reviews:  reviews,
		log:      log,
		outage:   rate.Sometimes{Interval: 10 * time.Second},
		accepted: cache.NewLRUExpireCache(maxAccepted),
		refused:  cache.NewLRUExpireCache(maxRefused),
		slots:    semaphore.NewWeighted(maxConcurrentReviews),
	}
}

// Verify implements [TokenVerifier].
func (r *TokenReviewer) Verify(ctx context.Context, token string) (Caller, error) {
	expires, err := claimedExpiry(token)
	if err != nil {
		return Caller{}, err
	}
	hash := sha256.Sum256([]byte(token))
	key := string(hash[:])
	flight := r.flights.DoChan(key, func() (any, error) {
		if caller, ok := r.accepted.Get(key); ok {
			return caller, nil
		}
		if refusal, ok := r.refused.Get(key); ok {
			return Caller{}, refusal.(error)
		}
		// Others may be waiting for the answer, so it does not end with the call that asked first.
		caller, err := r.review(context.WithoutCancel(ctx), token)
		if err == nil {
			caller.Expires = expires
			r.accepted.Add(key, caller, acceptedFor)
		} else if status.Code(err) == codes.Unauthenticated {
			r.refused.Add(key, err, refusedFor)
		}
		return caller, err
	})
	select {
	case result := <-flight:
		return result.Val.(Caller), result.Err
	case <-ctx.Done():
		return Caller{}, status.FromContextError(ctx.Err()).Err()
	}
}

// claimedExpiry refuses, before the cache or the API server is asked, a token that is useless by its own account.
func claimedExpiry(token string) (time.Time, error) {
	if len(token) > maxTokenBytes {
		return time.Time{}, errTokenTooLarge
	}
	var claims jwt.Claims
	parsed, err := jwt.ParseSigned(token, kubernetesAlgorithms)
	if err != nil || parsed.UnsafeClaimsWithoutVerification(&claims) != nil {
		return time.Time{}, unauthenticated("the token is not a Kubernetes service account token")
	}
	return checkClaims(claims)
}

func (r *TokenReviewer) review(ctx context.Context, token string) (Caller, error) {
	redact := func(text string) string { return strings.ReplaceAll(text, token, "[token]") }
	verdict, err := r.ask(ctx, token)
	if err != nil {
		r.outage.Do(func() { r.log.Warn("tokens cannot be reviewed", "error", redact(err.Error())) })
		return Caller{}, status.Error(codes.Unavailable, "the API server did not review the token; try again")
	}
	if !verdict.Authenticated {
		return Caller{}, unauthenticated("the API server refused the token: %s", redact(verdict.Error))
	}
	// An authenticator that knows nothing of audiences accepts the token without naming ours.
	if !slices.Contains(verdict.Audiences, Audience) {
		return Caller{}, unauthenticated("the API server did not confirm audience %q", Audience)
	}
	id, err := subjectIdentity(verdict.User.Username)
	if err != nil {
		return Caller{}, err
	}
	return Caller{Identity: id, PodName: strings.Join(verdict.User.Extra["authentication.kubernetes.io/pod-name"], ",")}, nil
}

func (r *TokenReviewer) ask(ctx context.Context, token string) (*authentication.TokenReviewStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	if err := r.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer r.slots.Release(1)
	review, err := r.reviews.Create(ctx, &authentication.TokenReview{
		Spec: authentication.TokenReviewSpec{Token: token, Audiences: []string{Audience}},
	}, meta.CreateOptions{})
	if err != nil {
		return nil, err
	}
	return &review.Status, nil
}

// RequestToken has Kubernetes issue a token for a service account, and returns when it expires.
// The API server refuses a lifetime under ten minutes, and may shorten a long one.
func RequestToken(
	ctx context.Context, client typedcore.ServiceAccountsGetter, namespace, serviceAccount string, lifetime time.Duration,
) (string, time.Time, error) {
	issued, err := client.ServiceAccounts(namespace).CreateToken(ctx, serviceAccount, &authentication.TokenRequest{
		Spec: authentication.TokenRequestSpec{Audiences: []string{Audience}, ExpirationSeconds: new(int64(lifetime / time.Second))},
	}, meta.CreateOptions{})
	if err != nil {
		return "", time.Time{}, fmt.Errorf("request a token for %s/%s: %w", namespace, serviceAccount, err)
	}
	return issued.Status.Token, issued.Status.ExpirationTimestamp.Time, nil
}
