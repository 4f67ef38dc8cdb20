package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"fairlead/pkg/object"
	"fairlead/pkg/validation"
)

// probeTimeout is longer than an API server may wait for a webhook.
const probeTimeout = 35 * time.Second

// DryRunProbe returns a probe that asks, as a dry run, for a Gateway that the webhook always refuses.
// It needs the right to create Gateways in the namespace.
func DryRunProbe(client kubernetes.Interface, namespace, revision string) func(context.Context) error {
	kind := object.Gateway
	apiVersion := kind.APIVersion("v1alpha3") // the one version that the CRDs of every Istio release serve
	return func(ctx context.Context) error {
		body, err := json.Marshal(map[string]any{
			"apiVersion": apiVersion,
			"kind":       kind.Name,
			"metadata": meta.ObjectMeta{
				Name:        "invalid-gateway",
				Labels:      map[string]string{revisionLabel: revision},
				Annotations: map[string]string{validation.AlwaysRejectAnnotation: "true"},
			},
			"spec": struct{}{},
		})
		if err != nil {
			return err
		}
		err = client.Discovery().RESTClient().Post().AbsPath("/apis", apiVersion, "namespaces", namespace, kind.Resource).
			Param("dryRun", meta.DryRunAll).Timeout(probeTimeout).SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Error()
		switch {
		case err == nil:
			return errors.New("an invalid Gateway was admitted in a dry run, so the API server does not reach the webhook yet")
		// A denial by some other webhook proves nothing about this one.
		case strings.Contains(err.Error(), "denied the request") && strings.Contains(err.Error(), validation.AlwaysRejectAnnotation):
			return nil
		}
		return fmt.Errorf("dry run of an invalid Gateway: %w", err)
	}
}
