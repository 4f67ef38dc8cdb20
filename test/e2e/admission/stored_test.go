package admission

import (
	"fmt"
	"strings"
	"testing"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"fairlead/pkg/status"
	"fairlead/test/rig"
	"fairlead/test/rig/kube"
	"fairlead/test/site"
)

const sharedGateway = `
{apiVersion: v1, kind: Namespace, metadata: {name: plum}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: fig}}
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: shared, namespace: default}
spec:
  selector: {app: shared}
  servers:
  - {port: {name: http, number: 18080, protocol: HTTP}, hosts: ["*"]}
  - {port: {name: tcp, number: 18081, protocol: TCP}, hosts: ["*"]}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: backend, namespace: default}
spec: {hosts: [backend.test], resolution: STATIC, ports: [{name: http, number: %d, protocol: HTTP}], endpoints: [{address: %s}]}
`

// plumsFaults pass the CRDs' schemas. Only the webhook, which is not installed here, would have refused them.
const plumsFaults = `
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: faulty, namespace: plum}
spec:
  hosts: [plum.test]
  gateways: [default/shared]
  http:
  - {match: [{uri: {prefix: /no-action}}], fault: {abort: {httpStatus: 418, percentage: {value: 100}}}}
  - {match: [{uri: {prefix: /no-weight}}], route: [{destination: {host: backend.test}, weight: 0}, {destination: {host: backend.test}, weight: 0}]}
  - {match: [{uri: {prefix: /status}}], fault: {abort: {httpStatus: 600}}, route: [{destination: {host: backend.test}}]}
  - {match: [{uri: {prefix: /header}}], headers: {request: {set: {":path": /x}}}, route: [{destination: {host: backend.test}}]}
  - {match: [{uri: {prefix: /host}}], headers: {request: {set: {host: other.test}}}, route: [{destination: {host: backend.test}}]}
  - route: [{destination: {host: backend.test}}]
  tcp: [{match: [{port: 18081}]}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: regex, namespace: plum}
spec:
  hosts: [regex.test]
  gateways: [default/shared]
  http: [{match: [{uri: {regex: "(?:[a-z0-9]x|y[A-Z]z|\\pL){1000}(?:\\pL){1000}"}}], route: [{destination: {host: backend.test}}]}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: backend, namespace: default}
spec:
  host: backend.test
  trafficPolicy: {outlierDetection: {baseEjectionTime: 400s}, loadBalancer: {consistentHash: {httpHeaderName: "a\nb"}}}
`

const figsRoutes = `
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: sound, namespace: fig}
spec: {hosts: [fig.test], gateways: [default/shared], http: [{rewrite: {uri: %s}, route: [{destination: {host: backend.test}}]}]}
`

func TestInvalidObjectThatIsStoredCostsOnlyItself(t *testing.T) {
	s := site.Kubernetes(t, kube.Shared(t))
	backend := rig.HTTPBackend(t, "backend", rig.FreshIP()+":8080")
	s.Put(t, "gateway", fmt.Sprintf(sharedGateway, backend.Port, backend.IP))
	bootstrap := s.Bootstrap(t, "envoy", "--role", "gateway", "--label", "app=shared")
	envoy := site.Envoy(t, nil, bootstrap)
	s.Put(t, "faults", plumsFaults)

	const gateway = "http://127.0.0.1:18080"
	check := func(figsPath string) {
		t.Helper()
		s.Put(t, "fig", fmt.Sprintf(figsRoutes, figsPath))
		rig.Eventually(t, func() error {
			echo, err := rig.Call(gateway+"/", "fig.test")
			if err == nil && echo.URI != figsPath {
				err = fmt.Errorf("fig's edit has not arrived: %s", echo.URI)
			}
			return err
		})
		for _, url := range []string{"plum.test/no-action", "plum.test/no-weight", "plum.test/status", "plum.test/header", "regex.test/"} {
			host, path, _ := strings.Cut(url, "/")
			if _, err := rig.Call(gateway+"/"+path, host); err == nil || !strings.Contains(err.Error(), "500") {
				t.Errorf("%s: got %v, want 500", url, err)
			}
		}
		if echo, err := rig.Call(gateway+"/host", "plum.test"); err != nil || echo.Host != "other.test" {
			t.Errorf("a sound rule beside the faulty ones: %+v, %v", echo, err)
		}
		hits := backend.Hits()
		if _, err := rig.CallTCP("127.0.0.1:18081"); err == nil || backend.Hits() != hits {
			t.Error("a TCP rule without a destination reached a backend")
		}
		s.RequireNoNACK(t)
	}
	check("/first")
	envoy.Close()
	site.Envoy(t, nil, bootstrap)
	check("/second")

	routes := s.Cluster.Dynamic.Resource(schema.GroupVersionResource{Group: "networking.istio.io", Version: "v1", Resource: "virtualservices"})
	rig.Eventually(t, func() error {
		stored, err := routes.Namespace("plum").Get(t.Context(), "faulty", meta.GetOptions{})
		if err != nil {
			return err
		}
		events, err := s.Cluster.Client.CoreV1().Events("plum").List(t.Context(), meta.ListOptions{FieldSelector: "involvedObject.name=faulty"})
		if err != nil {
			return err
		}
		if written := fmt.Sprint(stored.Object["status"]); !strings.Contains(written, status.ConditionType) ||
			!strings.Contains(written, "spec.http[0]") || len(events.Items) == 0 {
			return fmt.Errorf("status %s, and %d Events", written, len(events.Items))
		}
		return nil
	})
	sound, err := routes.Namespace("fig").Get(t.Context(), "sound", meta.GetOptions{})
	rig.Check(t, err)
	if written, has := sound.Object["status"]; has {
		t.Errorf("a sound object was given the status %v", written)
	}
}
