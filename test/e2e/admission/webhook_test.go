package admission

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	registration "k8s.io/api/admissionregistration/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/identity"
	"fairlead/test/rig"
	"fairlead/test/rig/kube"
	"fairlead/test/site"
)

// validator is a configuration as a chart installs it: no CA bundle, and failures ignored.
func validator(s *site.Site) string {
	return fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: validator, labels: {istio.io/rev: default}}
webhooks:
- name: validation.istio.io
  clientConfig: {url: "https://%s/validate"}
  rules: [{apiGroups: [networking.istio.io, telemetry.istio.io], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE, DELETE]}]
  failurePolicy: Ignore
  sideEffects: None
  timeoutSeconds: 30
  admissionReviewVersions: [v1]
`, s.Webhook)
}

func awaitValidator(t *testing.T, s *site.Site, policy registration.FailurePolicyType) {
	t.Helper()
	rig.Eventually(t, func() error {
		stored, err := s.Cluster.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(t.Context(), "validator", meta.GetOptions{})
		if err == nil && (*stored.Webhooks[0].FailurePolicy != policy || len(stored.Webhooks[0].ClientConfig.CABundle) == 0) {
			err = fmt.Errorf("the webhook is still %v", stored.Webhooks[0])
		}
		return err
	})
}

func routes(name, spec string) string {
	return fmt.Sprintf("apiVersion: networking.istio.io/v1\nkind: VirtualService\nmetadata: {name: %s, namespace: default}\nspec: %s\n", name, spec)
}

// kubectlApply returns an error unless the command succeeds or fails as expected, and prints all that is wanted.
func kubectlApply(t *testing.T, cluster *kube.Cluster, manifest string, succeeds bool, wanted ...string) error {
	program, err := rig.KubePath("kubectl")
	rig.Check(t, err)
	cmd := exec.Command(program, "apply", "--validate=false", "-f", "-", "--kubeconfig", cluster.Kubeconfig, "--cache-dir", t.TempDir())
	cmd.Stdin = strings.NewReader(manifest)
	output, err := cmd.CombinedOutput()
	for _, want := range wanted {
		if (err == nil) != succeeds || !strings.Contains(string(output), want) {
			return fmt.Errorf("want %q, but kubectl (%w) printed: %s", want, err, output)
		}
	}
	return nil
}

func TestKubectlMeetsTheWebhookFromAnEmptyBundle(t *testing.T) {
	s := site.Kubernetes(t, kube.Shared(t))
	s.Put(t, "validator", validator(s))
	awaitValidator(t, s, registration.Fail)

	rig.Check(t, errors.Join(
		kubectlApply(t, s.Cluster, routes("bad", `{hosts: [cart], http: [{fault: {abort: {httpStatus: 600}}}, {redirect: {uri: /, redirectCode: 304}}]}`),
			false, "configuration is invalid", "spec.http[0].fault.abort.httpStatus", "spec.http[0].route", "spec.http[1].redirect.redirectCode"),
		kubectlApply(t, s.Cluster, routes("warned", `{hosts: [cart], gateways: [absent], http: [{route: [{destination: {host: cart, subset: new}}]}]}`),
			true, "Warning", "spec.gateways[0]", "created"),
		kubectlApply(t, s.Cluster, `{"apiVersion": "telemetry.istio.io/v1", "kind": "Telemetry", "metadata": {"name": "logs"}, "spec": {}}`,
			true, "no effect", "created"),
		kubectlApply(t, s.Cluster, `{"apiVersion": "networking.istio.io/v1", "kind": "Gateway", "metadata": {"name": "secure"}, "spec": {"selector": {"app": "none"},
			"servers": [{"port": {"name": "https", "number": 443, "protocol": "HTTPS"}, "hosts": ["*"], "tls": {"mode": "SIMPLE", "credentialName": "absent"}}]}}`,
			true, `no Secret "absent"`, "created"),
	))

	var burst errgroup.Group
	for i := range 150 {
		burst.Go(func() error {
			return s.Cluster.Apply(t.Context(), routes(fmt.Sprint("burst-", i), fmt.Sprintf(`{hosts: [h%d.example.test], http: [{redirect: {uri: /}}]}`, i)))
		})
	}
	rig.Check(t, burst.Wait())
	if passed := s.Metric(t, "galley_validation_passed"); passed < 150 {
		t.Errorf("only %v writes met the webhook", passed)
	}

	// A sync that restores the manifest is repaired.
	rig.Check(t, s.Cluster.Delete(t.Context(), validator(s)))
	s.Put(t, "validator", validator(s))
	awaitValidator(t, s, registration.Fail)
}

func TestManifestKeepsItsFailurePolicy(t *testing.T) {
	s := site.Kubernetes(t, kube.Shared(t), "--webhook-policy-from-manifest")
	s.Put(t, "validator", validator(s))
	rig.Eventually(t, func() error {
		return kubectlApply(t, s.Cluster, routes("denied", `{hosts: [cart]}`), false, "configuration is invalid")
	})
	awaitValidator(t, s, registration.Ignore)
}

func TestReadinessImpliesThatTheWebhookAnswers(t *testing.T) {
	s := site.Directory(t) // It returns at the first moment of readiness.
	pem, err := os.ReadFile(filepath.Join(s.StateDir, identity.RootsFile))
	rig.Check(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "istiod.istio-system.svc"}}}
	for body, want := range map[string]int{
		"{":                        http.StatusBadRequest,
		strings.Repeat(" ", 8<<20): http.StatusRequestEntityTooLarge,
	} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://"+s.Webhook+"/validate", strings.NewReader(body))
		rig.Check(t, err)
		request.Header.Set("Content-Type", "application/json")
		response, err := client.Do(request)
		rig.Check(t, err)
		response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("a body of %d bytes got %s, want %d", len(body), response.Status, want)
		}
	}
}
