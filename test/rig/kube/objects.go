package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"fairlead/test/rig"
)

// Apply creates or updates each object in a YAML text, in order, by server-side apply. The namespace defaults to
// "default". A status is applied too, so a manifest can play the kubelet.
func (c *Cluster) Apply(ctx context.Context, manifest string) error {
	options := metav1.ApplyOptions{FieldManager: "rig", Force: true}
	return c.each(manifest, func(client dynamic.ResourceInterface, object *unstructured.Unstructured) error {
		_, err := client.Apply(ctx, object.GetName(), object, options)
		if err == nil && object.Object["status"] != nil {
			_, err = client.ApplyStatus(ctx, object.GetName(), object, options)
		}
		return err
	})
}

// Delete deletes each object in a YAML text, with no grace period.
func (c *Cluster) Delete(ctx context.Context, manifest string) error {
	return c.each(manifest, func(client dynamic.ResourceInterface, object *unstructured.Unstructured) error {
		return client.Delete(ctx, object.GetName(), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
	})
}

// MustApply is [Cluster.Apply] for a test.
func (c *Cluster) MustApply(t testing.TB, manifest string) {
	t.Helper()
	rig.Check(t, c.Apply(context.Background(), manifest))
}

// MustDelete is [Cluster.Delete] for a test.
func (c *Cluster) MustDelete(t testing.TB, manifest string) {
	t.Helper()
	rig.Check(t, c.Delete(context.Background(), manifest))
}

func (c *Cluster) each(manifest string, do func(dynamic.ResourceInterface, *unstructured.Unstructured) error) error {
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest))
	for {
		var object unstructured.Unstructured
		if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if object.Object == nil {
			continue
		}
		client, err := c.clientFor(&object)
		if err == nil {
			err = do(client, &object)
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
}

// clientFor asks the server every time, because tests add and remove CRDs.
func (c *Cluster) clientFor(object *unstructured.Unstructured) (dynamic.ResourceInterface, error) {
	served, err := c.Client.Discovery().ServerResourcesForGroupVersion(object.GetAPIVersion())
	if err != nil {
		return nil, err
	}
	for _, resource := range served.APIResources {
		if resource.Kind != object.GetKind() || strings.Contains(resource.Name, "/") {
			continue
		}
		client := c.Dynamic.Resource(object.GroupVersionKind().GroupVersion().WithResource(resource.Name))
		if !resource.Namespaced {
			return client, nil
		}
		return client.Namespace(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)), nil
	}
	return nil, fmt.Errorf("%s has no such kind", object.GetAPIVersion())
}

// Token issues a token for an existing service account. Without audiences it is for the API server.
func (c *Cluster) Token(ctx context.Context, namespace, account string, audiences ...string) (string, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: audiences}}
	issued, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, account, request, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return issued.Status.Token, nil
}

// ConfigFor returns the configuration of a client that has only the rights of an existing service account.
func (c *Cluster) ConfigFor(ctx context.Context, namespace, account string) (*rest.Config, error) {
	token, err := c.Token(ctx, namespace, account)
	if err != nil {
		return nil, err
	}
	config := rest.AnonymousClientConfig(c.Config)
	config.BearerToken = token
	return config, nil
}
