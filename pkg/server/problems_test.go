package server

import (
	"fmt"
	"strings"
	"testing"

	networking "istio.io/client-go/pkg/apis/networking/v1"

	"fairlead/pkg/object"
	"fairlead/pkg/status"
	"fairlead/test/rig"
)

func TestAFilesErrorIsListedAndAStoredObjectsProblemIsInItsStatus(t *testing.T) {
	t.Parallel()
	unusable := strings.Replace(route("cart", 1), "timeout:", "match: [{statPrefix: a}], timeout:", 1)
	r := startReplica(t, nil, service("cart", "10.2.0.1"), gateway, unusable)
	objects, err := r.backend.writer("test")
	rig.Check(t, err)
	stored := func() *networking.VirtualService {
		o, err := objects.Get(t.Context(), object.VirtualService, "default", "shop")
		rig.Check(t, err)
		return o.(*networking.VirtualService)
	}
	awaitStatus := func(want bool) {
		rig.Eventually(t, func() error {
			if text := stored().Status.String(); strings.Contains(text, status.ConditionType) != want || strings.Contains(text, "statPrefix") != want {
				return fmt.Errorf("the status is %q", text)
			}
			return nil
		})
	}
	awaitStatus(true)

	// An invalid object is never stored: the file's last good contents stay.
	r.put(2, route("cart", -1))
	r.awaitMetric(`fairlead_problems{severity="error"}`, 1, 1)
	page, err := rig.Get("http://" + r.Addresses().Monitoring + "/debug/problems")
	if err != nil || !strings.Contains(page, "2.yaml") || !strings.Contains(page, "spec.http[0].timeout") {
		t.Errorf("the problems are %s, %v", page, err)
	}
	if timeout := stored().Spec.GetHttp()[0].GetTimeout().GetSeconds(); timeout != 1 {
		t.Errorf("the stored timeout is %d s", timeout)
	}

	r.put(2, route("cart", 2))
	awaitStatus(false)
	r.awaitMetric(`fairlead_problems{severity="error"}`, 0, 0)
}
