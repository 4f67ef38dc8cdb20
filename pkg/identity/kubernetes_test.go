package identity

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	authentication "k8s.io/api/authentication/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedauthentication "k8s.io/client-go/kubernetes/typed/authentication/v1"

	"fairlead/pkg/identity/rootcert"
	"fairlead/pkg/manager"
	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/source"
	kubesource "fairlead/pkg/source/kube"
	"fairlead/test/rig"
	"fairlead/test/rig/kube"
)

func kubeManager(cluster *kube.Cluster) *manager.Manager {
	client := must(kubesource.New(cluster.Config, kubesource.Options{}))
	writer := func(userAgent string) (source.Writer, error) { return client.Writer(userAgent), nil }
	return manager.New(manager.Options{Reader: client, Writer: writer, Log: quiet})
}

func TestRacingReplicasShareOneRoot(t *testing.T) {
	cluster := kube.Shared(t)
	cluster.MustApply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: race}}")
	var replicas []*Authority
	var started sync.WaitGroup
	for range 5 {
		m := kubeManager(cluster)
		replicas = append(replicas, must(AddAuthority(m, AuthorityOptions{Namespace: "race"})))
		started.Go(func() { managertest.Run(t, m) })
	}
	started.Wait()
	for _, replica := range replicas {
		awaitReady(t, replica)
		secret := must(cluster.Client.CoreV1().Secrets("race").Get(t.Context(), "istio-ca-secret", meta.GetOptions{}))
		if replica.Roots() != string(secret.Data["ca-cert.pem"]) {
			t.Error("a replica has a root of its own")
		}
	}
}

func TestRootConfigMapIsKept(t *testing.T) {
	cluster, ctx := kube.Shared(t), t.Context()
	cluster.MustApply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: istio-system}}")
	m := kubeManager(cluster)
	authority := must(AddAuthority(m, AuthorityOptions{Namespace: system}))
	rig.Check(t, rootcert.Add(m, authority))
	managertest.Run(t, m)
	cluster.MustApply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: late}}")
	configMaps := cluster.Client.CoreV1().ConfigMaps("late")
	await := func(roots int) (stored *core.ConfigMap) {
		rig.Eventually(t, func() (err error) {
			if stored, err = configMaps.Get(ctx, rootcert.ConfigMapName, meta.GetOptions{}); err != nil {
				return err
			}
			got := stored.Data[rootcert.DataKey]
			if got != authority.Roots() || strings.Count(got, "BEGIN") != roots || stored.Labels["istio.io/config"] != "true" {
				return fmt.Errorf("got %v", stored)
			}
			return nil
		})
		return stored
	}
	edited := await(1)
	edited.Data = map[string]string{rootcert.DataKey: "wrong", "theirs": "kept"}
	must(configMaps.Update(ctx, edited, meta.UpdateOptions{}))
	if edited = await(1); edited.Data["theirs"] != "kept" {
		t.Error("another's key was removed")
	}
	edited.Data, edited.Immutable = nil, new(true)
	must(configMaps.Update(ctx, edited, meta.UpdateOptions{}))
	await(1)
	rig.Check(t, configMaps.Delete(ctx, rootcert.ConfigMapName, meta.DeleteOptions{}))
	await(1)
	must(cluster.Client.CoreV1().Secrets(system).Create(ctx, cacerts(newCA(nil, year)), meta.CreateOptions{}))
	await(2)
}

type countedReviews struct {
	typedauthentication.TokenReviewInterface
	calls atomic.Int32
	down  atomic.Bool
}

func (c *countedReviews) Create(ctx context.Context, review *authentication.TokenReview, o meta.CreateOptions) (*authentication.TokenReview, error) {
	if c.down.Load() {
		return nil, errors.New("connection refused")
	}
	c.calls.Add(1)
	return c.TokenReviewInterface.Create(ctx, review, o)
}

func TestKubernetesTokens(t *testing.T) {
	cluster, ctx := kube.Shared(t), t.Context()
	cluster.MustApply(t, `
{apiVersion: v1, kind: Namespace, metadata: {name: fig}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: pay, namespace: fig}}
---
{apiVersion: v1, kind: Pod, metadata: {name: pay-1, namespace: fig}, spec: {serviceAccountName: pay, containers: [{name: a, image: a}]}}`)
	reviews := &countedReviews{TokenReviewInterface: cluster.Client.AuthenticationV1().TokenReviews()}
	a := authenticatorOf(newAuthority(), NewTokenReviewer(reviews, quiet))
	authenticate := func(token string) (Caller, error) { return a.Authenticate(call(nil, "authorization", "Bearer "+token)) }
	token, expires, err := RequestToken(ctx, cluster.Client.CoreV1(), "fig", "pay", time.Hour)
	rig.Check(t, err)

	reviews.down.Store(true)
	_, err = authenticate(token)
	wantStatus(t, err, codes.Unavailable, "try again")
	reviews.down.Store(false)

	_, err = authenticate(must(cluster.Token(ctx, "fig", "pay")))
	wantStatus(t, err, codes.Unauthenticated, "audience")
	forged := token[:strings.LastIndex(token, ".")] + ".AAAA"
	var storm sync.WaitGroup
	for range 50 {
		storm.Go(func() {
			if caller, err := authenticate(token); err != nil || caller.Identity != pay || caller.Expires.Sub(expires).Abs() > time.Minute {
				t.Errorf("got %v until %s, %v", caller, caller.Expires, err)
			}
		})
	}
	storm.Wait()
	if calls := reviews.calls.Load(); calls != 1 {
		t.Errorf("%d reviews, want 1", calls)
	}
	_, err = authenticate(forged)
	wantStatus(t, err, codes.Unauthenticated, "refused the token")

	bound := must(cluster.Client.CoreV1().ServiceAccounts("fig").CreateToken(ctx, "pay", &authentication.TokenRequest{
		Spec: authentication.TokenRequestSpec{
			Audiences:      []string{Audience},
			BoundObjectRef: &authentication.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: "pay-1"},
		},
	}, meta.CreateOptions{}))
	if caller := must(authenticate(bound.Status.Token)); caller.PodName != "pay-1" {
		t.Errorf("got pod %q", caller.PodName)
	}
}
