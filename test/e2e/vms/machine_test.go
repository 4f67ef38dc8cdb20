package vms_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"

	"fairlead/test/rig"
	"fairlead/test/site"
)

// machine is a VM with an application and a stock Envoy, set up as docs/vms.md says.
type machine struct {
	*host
	app   *rig.Backend
	sick  atomic.Bool
	envoy *rig.Process
}

// onboard makes a machine and its bundle. Address is where it finds the control plane.
func (sh *shop) onboard(address string) *machine {
	sh.Helper()
	m := &machine{host: newHost(sh.T)}
	listener, err := m.Listen(":8080")
	rig.Check(sh, err)
	m.app = rig.ServeHTTP("kiln", listener)
	sh.Cleanup(m.app.Close)

	listener, err = m.Listen(":8081")
	rig.Check(sh, err)
	probed := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if m.sick.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})}}
	probed.Start()
	sh.Cleanup(probed.Close)

	site.Command(sh.T, slices.Concat([]string{
		"bootstrap", "envoy", "--bundle", m.path("/var/lib/fairlead-vm"), "--xds-address", address,
		"--namespace", sh.namespace, "--service-account", "potter", "--workload-group", "kiln", "--ip", m.IP,
	}, sh.site.Issuer())...)
	return m
}

func (m *machine) boot() { m.envoy = m.start("fairlead-vm.service") }

// awaitAdmin waits until a page of Envoy's admin interface has a text.
func (m *machine) awaitAdmin(path, want string) {
	m.t.Helper()
	rig.Check(m.t, m.envoy.Await(func() error {
		page, err := m.Get("http://127.0.0.1:15000" + path)
		if err == nil && !strings.Contains(page, want) {
			return fmt.Errorf("%s lacks %q:\n%s", path, want, page)
		}
		return err
	}))
}

const gatewayYAML = `
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: door, namespace: NS}
spec:
  selector: {door: NS}
  servers: [{port: {name: http, number: 8000, protocol: HTTP}, hosts: ["*"]}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: door, namespace: NS}
spec:
  hosts: ["*"]
  gateways: [door]
  http: [{route: [{destination: {host: kiln}}], retries: {attempts: 0}}]
`

// gateway is a real Envoy that sends every request to the service kiln, and retries none.
type gateway struct {
	shop *shop
	pod  *rig.Pod
}

func (sh *shop) openGateway() gateway {
	sh.Helper()
	sh.put("gateway", gatewayYAML)
	pod := rig.RunPod(sh)
	site.Envoy(sh.T, pod, sh.site.SecureBootstrap(sh.T, "envoy",
		"--role", "gateway", "--namespace", sh.namespace, "--service-account", "smith", "--label", "door="+sh.namespace, "--ip", pod.IP))
	return gateway{sh, pod}
}

func (g gateway) call() error {
	_, err := rig.Call("http://"+g.pod.IP+":8000/", "")
	return err
}

func (g gateway) awaitNoUpstream() {
	g.shop.Helper()
	rig.Eventually(g.shop, func() error {
		if err := g.call(); err == nil || !strings.Contains(err.Error(), "no healthy upstream") {
			return fmt.Errorf("the gateway still has an endpoint: %w", err)
		}
		return nil
	})
}
