package authz_test

import (
	"errors"
	"net/http"
	"testing"

	"fairlead/test/rig"
	"fairlead/test/rig/kube"
	"fairlead/test/site"
)

// An API server without the webhook stores policies that a directory would refuse.
func TestInvalidPoliciesFailClosed(t *testing.T) {
	t.Parallel()
	cluster, err := kube.Start(kube.Options{})
	rig.Check(t, err)
	t.Cleanup(func() { rig.Check(t, cluster.Close()) })
	w := &world{Site: site.Kubernetes(t, cluster)}
	w.Put(t, "topology", documents("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}",
		"{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: shop}}", `
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: edge, namespace: shop}
spec: {selector: {app: edge}, servers: [{port: {number: 8080, name: http, protocol: HTTP}, hosts: ["*"]}]}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: edge, namespace: shop}
spec: {hosts: ["*"], gateways: [edge], http: [{directResponse: {status: 202}}]}
`))
	pod := rig.RunPod(t)
	gateway := &enforcer{name: "gateway", pod: pod, Envoy: site.Envoy(t, pod,
		w.SecureBootstrap(t, "envoy", "--role", "gateway", "--namespace", "shop", "--label", "app=edge", "--ip", pod.IP))}

	token := "anon authorization=Bearer_" + newIssuer(t, "staff").token("ann")
	for _, c := range []struct {
		name, policy     string
		admitted, denied string
		status           int
	}{
		{"a permission's rule", allow(from("notIpBlocks: [nowhere]") + "," + to("methods: [GET]")), "anon GET", "anon", http.StatusForbidden},
		{"a denial's rule", deny(when("source.nmae", "values: [a]")), "", "anon", http.StatusForbidden},
		{"a provider", policy("custom", "action: CUSTOM, rules: ["+to("methods: [GET]")+"]"), "", "anon", http.StatusForbidden},
		{"a target", policy("target", "targetRefs: [{kind: Pod, name: a}], rules: [{}]"), "", "anon", http.StatusForbidden},
		{"a key set", authentication("{issuer: staff, jwks: '{}'}"), "anon", token, http.StatusUnauthorized},
	} {
		t.Run(c.name, func(t *testing.T) {
			rig.Eventually(t, func() error { return w.expect(gateway, http.StatusAccepted, c.denied) })
			cluster.MustApply(t, c.policy)
			rig.Eventually(t, func() error {
				return errors.Join(w.expect(gateway, http.StatusAccepted, calls(c.admitted)...), w.expect(gateway, c.status, c.denied), w.Reported("is invalid, so it"))
			})
			rig.Check(t, cluster.Delete(t.Context(), c.policy))
		})
	}
	w.RequireNoNACK(t)
}
