package webhook

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	registration "k8s.io/api/admissionregistration/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/manager"
	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/source"
	kubesource "fairlead/pkg/source/kube"
	"fairlead/pkg/validation"
	"fairlead/test/rig"
	"fairlead/test/rig/kube"
)

func TestMain(m *testing.M) { rig.Main(m) }

const configuration = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: validator, labels: {istio.io/rev: default}}
webhooks:
- name: validation.istio.io
  clientConfig: {url: "%s/validate"}
  rules: [{apiGroups: [networking.istio.io], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE, DELETE]}]
  failurePolicy: Ignore
  sideEffects: None
  timeoutSeconds: 30
  admissionReviewVersions: [v1]
`

// startReplica runs the controller and feeds an index, as the server does.
func startReplica(t *testing.T, cluster *kube.Cluster, roots string, index *validation.Index) {
	objects, err := kubesource.New(cluster.Config, kubesource.Options{})
	rig.Check(t, err)
	m := manager.New(manager.Options{
		Reader: objects,
		Writer: func(agent string) (source.Writer, error) { return objects.Writer(agent), nil },
		Log:    slog.New(slog.DiscardHandler),
	})
	m.Subscribe(validation.IndexSelections, index.Apply)
	a := &authority{}
	a.roots.Store(roots)
	rig.Check(t, Add(m, Options{Revision: "default", Authority: a, Probe: DryRunProbe(cluster.Client, "default", "default")}))
	managertest.Run(t, m)
}

func TestKubectlIsRefusedWarnedAndAdmitted(t *testing.T) {
	cluster := kube.Shared(t)
	program, err := rig.KubePath("kubectl")
	rig.Check(t, err)
	cache := t.TempDir()
	kubectl := func(stdin string, succeeds bool, want string, args ...string) error {
		cmd := exec.Command(program, append(args, "--kubeconfig", cluster.Kubeconfig, "--cache-dir", cache, "--namespace", "plum")...)
		cmd.Stdin = strings.NewReader(stdin)
		output, err := cmd.CombinedOutput()
		if (err == nil) != succeeds || !strings.Contains(string(output), want) {
			return fmt.Errorf("kubectl %v: want %q, got %w: %s", args, want, err, output)
		}
		return nil
	}
	apply := []string{"apply", "--validate=false", "-f", "-"}

	old, next := newRoot(t), newRoot(t)
	index := validation.NewIndex(validation.IndexOptions{})
	serve := func(r root) string {
		server := httptest.NewUnstartedServer(NewHandler(index, nil))
		server.TLS = &tls.Config{Certificates: []tls.Certificate{r.serving}}
		server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
		server.StartTLS()
		t.Cleanup(server.Close)
		return server.URL
	}
	configurations := cluster.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	awaitHook := func(ready func(registration.ValidatingWebhook) bool) (stored *registration.ValidatingWebhookConfiguration) {
		rig.Eventually(t, func() (err error) {
			if stored, err = configurations.Get(t.Context(), "validator", meta.GetOptions{}); err == nil && !ready(stored.Webhooks[0]) {
				err = fmt.Errorf("the webhook is still %v", stored.Webhooks[0])
			}
			return err
		})
		return stored
	}

	cluster.MustApply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: plum}}\n---"+fmt.Sprintf(configuration, serve(old)))
	cluster.MustApply(t, istioObject("VirtualService", "legacy", `, "finalizers": ["example.com/hold"]`, `{"hosts": ["legacy"]}`))
	probe := DryRunProbe(cluster.Client, "default", "default")
	if probe(t.Context()) == nil {
		t.Fatal("the probe passed while the CA bundle was empty")
	}
	startReplica(t, cluster, old.pem, index)
	awaitHook(func(hook registration.ValidatingWebhook) bool { return *hook.FailurePolicy == registration.Fail })

	toSubset := route("", `{"hosts": ["cart"], "http": [{"route": [{"destination": {"host": "cart", "subset": "new"}}]}]}`)
	rule := istioObject("DestinationRule", "cart", "", `{"host": "cart", "subsets": [{"name": "new"}]}`)
	rig.Check(t, errors.Join(
		kubectl(route("", `{"hosts": ["cart"], "http": [{"fault": {"abort": {"httpStatus": 600}}}]}`), false,
			"denied the request: configuration is invalid: spec.http[0].route", apply...),
		kubectl(toSubset, true, "Warning: VirtualService plum/cart: spec.http[0].route[0].destination.subset", apply...),
		kubectl(rule, true, "created", apply...),
		kubectl("", true, "patched", "patch", "virtualservice", "legacy", "--type=merge", "-p", `{"metadata": {"finalizers": null}}`),
	))
	rig.Eventually(t, func() error {
		return kubectl(rule, true, "still used by VirtualService plum/cart", "delete", "--dry-run=server", "-f", "-")
	})

	// A replica with another root joins. Calls to the old one go on succeeding, and then calls to the new one do.
	startReplica(t, cluster, next.pem, validation.NewIndex(validation.IndexOptions{}))
	stored := awaitHook(func(hook registration.ValidatingWebhook) bool {
		rig.Check(t, probe(t.Context()))
		return strings.Contains(string(hook.ClientConfig.CABundle), next.pem)
	})
	stored.Webhooks[0].ClientConfig.URL = new(serve(next) + "/validate")
	updated, err := configurations.Update(t.Context(), stored, meta.UpdateOptions{})
	rig.Check(t, err)
	for range 20 {
		rig.Check(t, probe(t.Context()))
	}
	if last := awaitHook(func(registration.ValidatingWebhook) bool { return true }); last.ResourceVersion != updated.ResourceVersion {
		t.Errorf("the replicas went on writing: %v", last)
	}
}
