package kube_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	coordination "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"fairlead/pkg/object"
	"fairlead/pkg/source"
	"fairlead/pkg/source/kube"
	"fairlead/test/rig"
	rigkube "fairlead/test/rig/kube"
	"fairlead/test/sourcetest"
)

// The tests share one API server without Istio's CRDs.
var cluster = sync.OnceValues(func() (*rigkube.Cluster, error) {
	return rigkube.Start(rigkube.Options{WithoutIstioCRDs: true})
})

func TestMain(m *testing.M) { rig.Main(m) }

func setUp(t *testing.T, namespace string) *rigkube.Cluster {
	t.Helper()
	t.Parallel()
	c, err := cluster()
	rig.Check(t, err)
	c.MustApply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: "+namespace+"}}")
	return c
}

func open(t *testing.T, config *rest.Config) (*kube.Source, *sourcetest.Reports) {
	t.Helper()
	reports := new(sourcetest.Reports)
	s, err := kube.New(config, kube.Options{Report: reports.Report})
	rig.Check(t, err)
	return s, reports
}

func manifest(kind, namespace, name, v string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: %s, metadata: {namespace: %s, name: %s, labels: {v: %q}}}\n", kind, namespace, name, v)
}

// laxCRD serves only an old version, and lets any spec in.
const laxCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: virtualservices.networking.istio.io}
spec:
  group: networking.istio.io
  scope: Namespaced
  names: {kind: VirtualService, plural: virtualservices}
  versions:
  - name: v1alpha3
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`

func TestCRDMayComeAndGo(t *testing.T) {
	c := setUp(t, "crd")
	s, reports := open(t, c.Config)
	watch := sourcetest.Watch(t, s, source.Selection{Kind: object.VirtualService})
	watch.ExpectBatches("")
	install := func(name, spec string) {
		c.MustApply(t, laxCRD)
		rig.Eventually(t, func() error {
			return c.Apply(t.Context(), fmt.Sprintf(
				"{apiVersion: networking.istio.io/v1alpha3, kind: VirtualService, metadata: {namespace: crd, name: %s}, spec: %s}", name, spec))
		})
	}
	install("listed", "{http: 7}")
	install("good", "{hosts: [a]}")
	watch.Await("good listed!")
	install("watched", "{http: [{mach: []}]}")
	watch.Await("good listed! watched!")
	if problem := watch.Latest("watched").Problems[0]; problem.Field != "spec.http[0].mach" {
		t.Errorf("got %v", problem)
	}

	// A source that has not yet seen which version is served, writing the status of an object that does not decode.
	other, _ := open(t, c.Config)
	broken, err := other.Writer("test").Get(t.Context(), object.VirtualService, "crd", "listed")
	rig.Check(t, err)
	_, err = other.Writer("test").UpdateStatus(t.Context(), object.VirtualService, broken)
	rig.Check(t, err)

	c.MustDelete(t, laxCRD)
	watch.Await("")
	rig.Eventually(t, func() error {
		err := c.Client.CoreV1().RESTClient().Get().
			AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/virtualservices.networking.istio.io").Do(t.Context()).Error()
		if !apierrors.IsNotFound(err) {
			return fmt.Errorf("the CRD is not gone: %w", err)
		}
		return nil
	})
	install("again", "{}")
	watch.Await("again")
	reports.Await(t, "")
}

func grantSecrets(namespace string) string {
	return fmt.Sprintf(`---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {namespace: %[1]s, name: secrets}
rules: [{apiGroups: [""], resources: [secrets], verbs: [list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: %[1]s, name: secrets}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: secrets}
subjects: [{kind: ServiceAccount, namespace: edge, name: reader}]
`, namespace)
}

func TestForbiddenSecretsHoldBackOnlyWholeLists(t *testing.T) {
	c := setUp(t, "edge")
	c.MustApply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: vault}}\n"+manifest("ServiceAccount", "edge", "reader", "1")+
		grantSecrets("edge")+manifest("Secret", "edge", "cert", "1")+manifest("Secret", "edge", "unreferenced", "1")+
		manifest("Secret", "vault", "key", "1"))
	config, err := c.ConfigFor(t.Context(), "edge", "reader")
	rig.Check(t, err)
	s, reports := open(t, config)
	secret := func(namespace, name string) source.Selection {
		return source.Selection{Kind: object.Secret, Namespace: namespace, Name: name}
	}
	named := sourcetest.Watch(t, s, secret("edge", "cert"), secret("vault", "key"), secret("vault", "absent"))
	named.Await("-absent! -key! cert=1")
	if message := named.Latest("key").Problems[0].Message; !strings.Contains(message, "forbidden") {
		t.Errorf("got %q", message)
	}
	whole := sourcetest.Start(t, s, secret("edge", "cert"), secret("vault", ""))
	reports.Await(t, "cannot read secrets in vault: secrets is forbidden")
	whole.ExpectBatches()

	c.MustApply(t, grantSecrets("vault"))
	named.Await("cert=1 key=1")
	whole.Await("cert=1 key=1")
	whole.ExpectBatches("cert=1 key=1")
	reports.Await(t, "")
}

func TestSecretThatMayBeListedButNotWatchedStaysInForce(t *testing.T) {
	c := setUp(t, "polled")
	c.MustApply(t, manifest("ServiceAccount", "polled", "reader", "1")+manifest("Secret", "polled", "cert", "1")+
		strings.NewReplacer("edge", "polled", "list, watch", "list").Replace(grantSecrets("polled")))
	config, err := c.ConfigFor(t.Context(), "polled", "reader")
	rig.Check(t, err)
	s, reports := open(t, config)
	watch := sourcetest.Watch(t, s, source.Selection{Kind: object.Secret, Namespace: "polled", Name: "cert"})
	watch.Await("cert=1")
	before := len(watch.Batches())
	reports.Await(t, "cannot watch")
	c.MustApply(t, manifest("Secret", "polled", "cert", "2"))
	watch.Await("cert=2")
	if got := strings.Join(watch.Batches()[before:], " "); got != "cert=2" {
		t.Errorf("delivered %q", got)
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func intercept(config *rest.Config, f func(*http.Request, http.RoundTripper) (*http.Response, error)) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) { return f(r, next) })
	})
	return config
}

func TestRelistDeliversWhatTheWatchMissed(t *testing.T) {
	c := setUp(t, "relist")
	configMap := func(name, v string) string { return manifest("ConfigMap", "relist", name, v) }
	c.MustApply(t, configMap("same", "1")+configMap("edited", "1")+configMap("gone", "1"))
	// No watch gets through, so only lists can show changes.
	s, reports := open(t, intercept(c.Config, func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if r.URL.Query().Has("watch") {
			return &http.Response{StatusCode: http.StatusGone, Body: http.NoBody, Request: r}, nil
		}
		return next.RoundTrip(r)
	}))
	watch := sourcetest.Watch(t, s, source.Selection{Kind: object.ConfigMap, Namespace: "relist"})
	watch.Await("edited=1 gone=1 same=1")
	before := len(watch.Batches())
	reports.Await(t, "cannot read configmaps in relist")

	c.MustDelete(t, configMap("gone", "1"))
	c.MustApply(t, configMap("edited", "2"))
	watch.Await("edited=2 same=1")
	if got := strings.Join(watch.Batches()[before:], " "); got != "-gone edited=2" {
		t.Errorf("delivered %q", got)
	}
}

func TestUnreachableServerIsReported(t *testing.T) {
	s, reports := open(t, &rest.Config{Host: "http://" + rig.FreeAddress(t)})
	watch := sourcetest.Start(t, s, source.Selection{Kind: object.Sidecar})
	reports.Await(t, "connection refused")
	watch.ExpectBatches()
}

func TestAnyBuiltInKindTravelsAsProtobufUnderTheWritersName(t *testing.T) {
	c := setUp(t, "lease")
	lease := &object.Kind{
		Name: "Lease", Group: coordination.GroupName, Resource: "leases", Versions: []string{"v1"},
		New: func() object.Object { return new(coordination.Lease) },
	}
	s, _ := open(t, intercept(c.Config, func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(r)
		if err == nil && !strings.Contains(response.Header.Get("Content-Type"), "protobuf") {
			t.Errorf("%s came as %s", r.URL, response.Header.Get("Content-Type"))
		}
		return response, err
	}))
	watch := sourcetest.Watch(t, s, source.Selection{Kind: lease, Namespace: "lease"})
	_, err := s.Writer("elector").Create(t.Context(), lease, &coordination.Lease{
		ObjectMeta: meta.ObjectMeta{Namespace: "lease", Name: "leader", Labels: map[string]string{"v": "1"}},
	})
	rig.Check(t, err)
	watch.Await("leader=1")
	stored, err := c.Client.CoordinationV1().Leases("lease").Get(t.Context(), "leader", meta.GetOptions{})
	rig.Check(t, err)
	if manager := stored.ManagedFields[0].Manager; manager != "elector" {
		t.Errorf("written by %q", manager)
	}
}
