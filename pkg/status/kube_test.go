package status_test

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"

	networking "istio.io/client-go/pkg/apis/networking/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/manager"
	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
	kubesource "fairlead/pkg/source/kube"
	"fairlead/pkg/status"
	"fairlead/test/rig"
	"fairlead/test/rig/kube"
)

func TestConditionAndEventOnAnAPIServer(t *testing.T) {
	cluster := kube.Run(t, kube.Options{})
	cluster.MustApply(t, `
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {namespace: shop, name: db}
spec: {hosts: [db.example]}
status:
  conditions: [{type: Other, status: "True"}]
  addresses: [{host: db.example, value: 240.240.0.1}]
`)
	objects, err := kubesource.New(cluster.Config, kubesource.Options{})
	rig.Check(t, err)
	m := manager.New(manager.Options{
		Reader:     objects,
		Writer:     func(userAgent string) (source.Writer, error) { return objects.Writer(userAgent), nil },
		Kubernetes: cluster.Client,
		Lease:      manager.Lease{Namespace: "default", Name: "leader"},
		Replica:    "one",
		Log:        slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	c, err := status.Add(m)
	rig.Check(t, err)
	selection := source.Selection{Kind: object.ServiceEntry}
	m.Subscribe([]source.Selection{selection}, c.Observe)
	entries := manager.Watch[*networking.ServiceEntry](m, selection)
	managertest.Run(t, m)
	await := func(want ...string) {
		t.Helper()
		rig.Eventually(t, func() error {
			entry, _ := entries.Get(ref)
			var got []string
			for _, condition := range entry.Status.Conditions {
				got = append(got, fmt.Sprint(condition.Type, " ", condition.ObservedGeneration))
			}
			if !slices.Equal(got, want) || len(entry.Status.Addresses) != 1 {
				return fmt.Errorf("status = %v, want the conditions %q", &entry.Status, want)
			}
			return nil
		})
	}

	c.Set(ref, []model.Problem{failure})
	await("Other 0", status.ConditionType+" 1")
	rig.Eventually(t, func() error {
		events, err := cluster.Client.CoreV1().Events("shop").List(t.Context(), meta.ListOptions{FieldSelector: "involvedObject.name=db,reason=Invalid"})
		if err == nil && len(events.Items) != 1 {
			return fmt.Errorf("events = %v", events.Items)
		}
		return err
	})
	c.Set(ref, nil)
	await("Other 0")
}
