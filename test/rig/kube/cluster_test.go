package kube_test

import (
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"fairlead/test/rig"
	"fairlead/test/rig/kube"
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestCluster(t *testing.T) {
	c := kube.Run(t, kube.Options{WithoutIstioCRDs: true})
	ctx := t.Context()

	t.Run("CRDs can be installed later", func(t *testing.T) {
		const sidecar = "{apiVersion: networking.istio.io/v1, kind: Sidecar, metadata: {name: a}, spec: {}}"
		if err := c.Apply(ctx, sidecar); !apierrors.IsNotFound(err) {
			t.Fatalf("before the CRDs: %v", err)
		}
		rig.Check(t, c.InstallIstioCRDs())
		c.MustApply(t, sidecar)
		c.MustDelete(t, sidecar)
		if err := c.Delete(ctx, sidecar); !apierrors.IsNotFound(err) {
			t.Fatalf("second deletion: %v", err)
		}
	})

	t.Run("a status is applied", func(t *testing.T) {
		c.MustApply(t, `
---
{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: a}]}, status: {podIP: 10.240.0.9}}`)
		pod, err := c.Client.CoreV1().Pods("default").Get(ctx, "a", metav1.GetOptions{})
		rig.Check(t, err)
		if pod.Status.PodIP != "10.240.0.9" {
			t.Errorf("status = %+v", pod.Status)
		}
	})

	t.Run("tokens are reviewed and RBAC holds", func(t *testing.T) {
		c.MustApply(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: app}}")
		config, err := c.ConfigFor(ctx, "default", "app")
		rig.Check(t, err)
		request := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: config.BearerToken}}
		review, err := c.Client.AuthenticationV1().TokenReviews().Create(ctx, request, metav1.CreateOptions{})
		rig.Check(t, err)
		if user := review.Status.User.Username; user != "system:serviceaccount:default:app" {
			t.Errorf("user = %q", user)
		}
		_, err = kubernetes.NewForConfigOrDie(config).CoreV1().Pods("default").List(ctx, metav1.ListOptions{})
		if !apierrors.IsForbidden(err) {
			t.Errorf("listing without a role: %v", err)
		}
	})
}
