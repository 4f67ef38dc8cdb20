package tls_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	authentication "k8s.io/api/authentication/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"fairlead/pkg/identity/rootcert"
	"fairlead/test/adsclient"
	"fairlead/test/rig"
	"fairlead/test/rig/kube"
	"fairlead/test/site"
)

// kubeconfigVia returns a file that leads to the API server through a relay, which pods can reach.
// Unless it is nil, observe sees each request first, and may hold it up.
func kubeconfigVia(t *testing.T, config *rest.Config, observe func(*http.Request)) string {
	target, err := url.Parse(config.Host)
	rig.Check(t, err)
	relay := httputil.NewSingleHostReverseProxy(target)
	relay.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	relay.Transport, err = rest.TransportFor(config)
	rig.Check(t, err)
	listener, err := net.Listen("tcp", rig.FreshIP()+":0")
	rig.Check(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if observe != nil {
			observe(r)
		}
		relay.ServeHTTP(w, r)
	})}}
	server.Start()
	t.Cleanup(server.Close)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	rig.Check(t, os.WriteFile(path, fmt.Appendf(nil,
		"{clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c}}], current-context: c}", server.URL), 0o600))
	return path
}

// narrowRights lets the control plane read Secrets only in its own namespace and in "shop".
const narrowRights = `
{apiVersion: v1, kind: Namespace, metadata: {name: istio-system}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: plum}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: istiod, namespace: istio-system}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: gateway, namespace: shop}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: origin, namespace: shop}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: gateway, namespace: plum}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: all-but-secrets}
rules:
- {apiGroups: [""], resources: [configmaps, events, namespaces, nodes, pods, services], verbs: ["*"]}
- apiGroups:
  - admissionregistration.k8s.io
  - authentication.k8s.io
  - coordination.k8s.io
  - discovery.k8s.io
  - events.k8s.io
  - gateway.networking.k8s.io
  - networking.istio.io
  - networking.k8s.io
  - security.istio.io
  resources: ["*"]
  verbs: ["*"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: istiod}
roleRef: {kind: ClusterRole, name: all-but-secrets}
subjects: [{kind: ServiceAccount, name: istiod, namespace: istio-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: istiod, namespace: istio-system}
roleRef: {kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: istiod, namespace: istio-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: istiod, namespace: shop}
roleRef: {kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: istiod, namespace: istio-system}]
`

// secretReads records which Secrets of "shop" are asked for, and holds up the one named "slow".
type secretReads struct {
	release   chan struct{}
	selectors sync.Map
}

func (s *secretReads) observe(r *http.Request) {
	if !strings.Contains(r.URL.Path, "/shop/secrets") {
		return
	}
	name := strings.TrimPrefix(r.URL.Query().Get("fieldSelector"), "metadata.name=")
	s.selectors.Store(name, true)
	if name == "slow" {
		select {
		case <-s.release:
		case <-r.Context().Done():
		}
	}
}

func (s *secretReads) names() (names []string) {
	for name := range s.selectors.Range {
		names = append(names, name.(string))
	}
	slices.Sort(names)
	return names
}

func TestKubernetes(t *testing.T) {
	t.Parallel()
	cluster := kube.Shared(t)
	cluster.MustApply(t, narrowRights)
	config, err := cluster.ConfigFor(t.Context(), "istio-system", "istiod")
	rig.Check(t, err)
	reads := &secretReads{release: make(chan struct{})}
	e := newEdge(t, site.Kubernetes(t, cluster, "--kubeconfig", kubeconfigVia(t, config, reads.observe)))

	// This folder stands for the volumes that the kubelet keeps current.
	mounted := t.TempDir()
	rig.Eventually(t, func() error {
		published, err := cluster.Client.CoreV1().ConfigMaps("shop").Get(t.Context(), rootcert.ConfigMapName, meta.GetOptions{})
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(mounted, "root-cert.pem"), []byte(published.Data[rootcert.DataKey]), 0o600)
	})
	token := func(namespace string) string {
		token, err := cluster.Token(t.Context(), namespace, "gateway", "istio-ca")
		rig.Check(t, err)
		return token
	}
	project := func(token string) {
		rig.Check(t, os.WriteFile(filepath.Join(mounted, "next"), []byte(token), 0o600))
		rig.Check(t, os.Rename(filepath.Join(mounted, "next"), filepath.Join(mounted, "token")))
	}
	first := token("shop")
	project(first)

	own := newCertificate(t, e.root, "a.test")
	e.Put(t, "servers", documents(own.secret("shop", "slow"), own.secret("shop", "unused"), own.secret("plum", "slow"), gateway("first", simple("a.test", "slow"))))
	bootstrap := site.Command(t, append([]string{
		"bootstrap", "envoy", "--role", "gateway", "--xds-address", e.SecureXDS, "--bundle", t.TempDir(),
		"--projected-token", filepath.Join(mounted, "token"), "--root-cert", filepath.Join(mounted, "root-cert.pem"),
	}, e.gateway.flags()...)...)
	node := adsclient.Node{Gateway: true, Name: "gateway", Namespace: "shop"}

	t.Run("a gateway is sent nothing until its Secret is read", func(t *testing.T) {
		rig.Eventually(t, func() error {
			probe := adsclient.Run(t, e.SecureXDS, adsclient.Options{Node: node, TLS: trusting(t, mounted), Token: first})
			defer probe.Disconnect()
			probe.Await(t, func() error {
				return equal("an answer or a read", probe.Synced() == nil || len(reads.names()) > 0, true)
			})
			return equal("what is being read", fmt.Sprint(reads.names()), "[slow]")
		})
		waiting := adsclient.Run(t, e.SecureXDS, adsclient.Options{Node: node, TLS: trusting(t, mounted), Token: first})
		other := adsclient.Run(t, e.SecureXDS, adsclient.Options{Node: adsclient.Node{Namespace: "shop"}, TLS: trusting(t, mounted), Token: first})
		other.Await(t, other.Synced)
		rig.Eventually(t, func() error { return equal("connected proxies", e.Metric(t, "pilot_xds "), 2) })
		rig.Check(t, equal("responses to the gateway", len(waiting.TakeLog()), 0))
		close(reads.release)
		waiting.Await(t, func() error { return equal("listeners", fmt.Sprint(waiting.Names(adsclient.LDS)), "[0.0.0.0_443]") })
	})

	e.gateway.envoy = site.Envoy(t, e.gateway.Pod, bootstrap)
	t.Run("only the Secret in use is read", func(t *testing.T) {
		rig.Check(t, errors.Join(e.serves("a.test", own), equal("what was read", fmt.Sprint(reads.names()), "[slow]")))
	})

	t.Run("a Secret that may not be read is reported", func(t *testing.T) {
		cluster.MustApply(t, strings.NewReplacer("shop", "plum", "labels: {", "labels: {istio: shared, ").Replace(e.gateway.manifest("istio")))
		rig.Eventually(t, func() error {
			foreign := adsclient.Run(t, e.SecureXDS, adsclient.Options{
				Node: adsclient.Node{Gateway: true, Name: "gateway", Namespace: "plum"}, TLS: trusting(t, mounted), Token: token("plum"),
			})
			defer foreign.Disconnect()
			foreign.Await(t, foreign.Synced)
			return e.Reported("plum/slow", "forbidden")
		})
		rig.Check(t, e.serves("a.test", own))
	})

	t.Run("a bundle is enrolled through the cluster", func(t *testing.T) {
		site.Envoy(t, e.origin.Pod, e.SecureBootstrap(t, "envoy", e.origin.flags()...))
	})

	// A new account of the same name voids the first token, and a new server remembers no review of it.
	account := "{apiVersion: v1, kind: ServiceAccount, metadata: {name: gateway, namespace: shop}}"
	cluster.MustDelete(t, account)
	cluster.MustApply(t, account)
	second := token("shop")
	requireDiscretion(t, e.Site, first, own.keyLine())
	e.Stop(syscall.SIGTERM)
	rig.Eventually(t, func() error {
		review, err := cluster.Client.AuthenticationV1().TokenReviews().Create(t.Context(), &authentication.TokenReview{
			Spec: authentication.TokenReviewSpec{Token: first, Audiences: []string{"istio-ca"}},
		}, meta.CreateOptions{})
		return errors.Join(err, equal("validity of the first token", review.Status.Authenticated, false))
	})
	project(second)
	renewed := newCertificate(t, e.root, "a.test")
	cluster.MustApply(t, renewed.secret("shop", "slow"))
	e.Restart(t)
	rig.Eventually(t, func() error { return e.serves("a.test", renewed) })
	requireDiscretion(t, e.Site, first, second, renewed.keyLine())
	e.RequireNoNACK(t)
}
