// Package vms_test follows VMs through the real binary: registration, health, cleanup, and the controllers behind them.
package vms_test

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/test/adsclient"
	"fairlead/test/rig"
	"fairlead/test/site"
)

func TestMain(m *testing.M) {
	// These tests wait for grace periods and leases, not for the processor.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	rig.Main(m)
}

// hurried shortens the periods, but leaves a busy machine time for a reconnect.
var hurried = []string{"--vm-grace-period=3s", "--vm-orphan-period=6s"}

// The manifests have NS for their namespace. The service kiln selects the VMs of every group.
const (
	serviceYAML = `
apiVersion: v1
kind: Service
metadata: {name: kiln, namespace: NS}
spec: {selector: {app: kiln}, ports: [{name: http, port: 80, targetPort: 8080}]}
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: default, namespace: NS}
spec: {mtls: {mode: STRICT}}
`
	accountsYAML = `
{apiVersion: v1, kind: Namespace, metadata: {name: NS}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: potter, namespace: NS}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: smith, namespace: NS}}
`
)

func groupYAML(name, template string) string {
	return fmt.Sprintf(`
apiVersion: networking.istio.io/v1
kind: WorkloadGroup
metadata: {name: %s, namespace: NS}
spec:
  metadata: {labels: {app: kiln}}
  template: {%s}
  probe: {httpGet: {path: /ready, port: 8081}, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 1}
`, name, template)
}

// shop is one test's namespace, with the service and the group kiln, and a sidecar that watches the service.
type shop struct {
	*testing.T
	site      *site.Site
	namespace string
	observer  *adsclient.Client
}

func openShop(t *testing.T, s *site.Site, namespace string) *shop {
	t.Helper()
	sh := &shop{T: t, site: s, namespace: namespace}
	if s.Cluster != nil {
		s.Cluster.MustApply(t, strings.ReplaceAll(accountsYAML, "NS", namespace))
		rig.Eventually(t, func() error {
			_, err := sh.publishedRoots()
			return err
		})
	}
	sh.put("group", groupYAML("kiln", "serviceAccount: potter"))
	sh.put("service", serviceYAML)
	sh.observer = adsclient.Run(t, s.XDS, adsclient.Options{Node: adsclient.Node{Namespace: namespace}})
	sh.awaitServed()
	return sh
}

func (sh *shop) publishedRoots() (string, error) {
	published, err := sh.site.Cluster.Client.CoreV1().ConfigMaps(sh.namespace).Get(sh.Context(), "istio-ca-root-cert", meta.GetOptions{})
	return published.Data["root-cert.pem"], err
}

// put may be called by parallel tests, which [site.Site.Put] on a cluster may not.
func (sh *shop) put(name, manifest string) {
	sh.Helper()
	if manifest = strings.ReplaceAll(manifest, "NS", sh.namespace); sh.site.Cluster != nil {
		sh.site.Cluster.MustApply(sh, manifest)
	} else {
		sh.site.Put(sh.T, sh.namespace+"-"+name, manifest)
	}
}

func (sh *shop) cluster() string { return "outbound|80||kiln." + sh.namespace + ".svc.cluster.local" }

// awaitServed waits until the service's endpoints are the VMs at these addresses, each once.
func (sh *shop) awaitServed(ips ...string) {
	sh.Helper()
	var want []string
	for _, ip := range ips {
		want = append(want, ip+":8080")
	}
	slices.Sort(want)
	sh.observer.Await(sh, func() error {
		endpoints := sh.observer.Endpoints(sh.cluster())
		if got := slices.Sorted(slices.Values(adsclient.AddressesOf(endpoints))); endpoints == nil || !slices.Equal(got, want) {
			return fmt.Errorf("the endpoints are %v, want %v", endpoints, want)
		}
		return nil
	})
}

func awaitLog(t testing.TB, s *site.Site, parts ...string) {
	t.Helper()
	rig.Eventually(t, func() error {
		if !logged(s, parts...) {
			return fmt.Errorf("no line of the log has %q", parts)
		}
		return nil
	})
}

func logged(s *site.Site, parts ...string) bool {
	return slices.ContainsFunc(strings.Split(s.Log(), "\n"), func(line string) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) })
	})
}

const deleted = "deleted an expired entry"
