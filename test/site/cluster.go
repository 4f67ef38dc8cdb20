package site

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/api/errors"

	"fairlead/pkg/object"
)

// deleteMissing deletes from the cluster the objects of one manifest that another lacks, the last first.
func (s *Site) deleteMissing(t *testing.T, before, after string) {
	t.Helper()
	old, _ := object.Parse("before.yaml", []byte(before))
	current, _ := object.Parse("after.yaml", []byte(after))
	for _, document := range slices.Backward(old) {
		kept := slices.ContainsFunc(current, func(d object.Document) bool { return d.Ref == document.Ref })
		if kept || document.Kind == object.Namespace {
			continue
		}
		ref := document.Ref
		manifest := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %q, namespace: %q}}", document.APIVersion, ref.Kind, ref.Name, ref.Namespace)
		// The test's own context has ended by the time that it cleans up.
		if err := s.Cluster.Delete(context.Background(), manifest); err != nil && !errors.IsNotFound(err) {
			t.Errorf("deleting %s: %v", ref, err)
		}
	}
}
