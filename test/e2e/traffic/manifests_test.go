package traffic

import (
	"fmt"
	"strings"
	"sync/atomic"
)

// front takes HTTP for every host on port 80 of the gateway.
var front = istio("Gateway", "shop/front", `
  selector: {istio: ingressgateway}
  servers: [{port: {name: http, number: 80, protocol: HTTP}, hosts: ["*"]}]`)

// manifest writes one YAML document. Its ref is "namespace/name", and metadata has further fields.
func manifest(apiVersion, kind, ref, metadata, body string) string {
	namespace, name, _ := strings.Cut(ref, "/")
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: %s, namespace: %s, %s}\n%s\n", apiVersion, kind, name, namespace, metadata, body)
}

func istio(kind, ref, spec string, args ...any) string {
	return manifest("networking.istio.io/v1", kind, ref, "", "spec: "+fmt.Sprintf(spec, args...))
}

var lastVIP atomic.Int32

func freshVIP() string {
	n := lastVIP.Add(1)
	return fmt.Sprintf("10.96.%d.%d", 1+n/200, 1+n%200)
}

// service writes a Service with a port for each protocol, and its EndpointSlice. The VIP may be "None".
func service(ref, vip string, workloads ...*workload) string {
	return manifest("v1", "Service", ref, "", fmt.Sprintf(`spec:
  clusterIP: %s
  ports:
  - {name: http, port: 80, targetPort: 8080}
  - {name: grpc, port: 7070}
  - {name: tcp, port: 9000}`, vip)) + slice(ref, "[{name: http, port: 8080}, {name: grpc, port: 7070}, {name: tcp, port: 9000}]", workloads...)
}

func slice(ref, ports string, workloads ...*workload) string {
	_, name, _ := strings.Cut(ref, "/")
	var endpoints []string
	for _, w := range workloads {
		endpoints = append(endpoints, fmt.Sprintf("{addresses: [%s], conditions: {ready: %t}, targetRef: {kind: Pod, namespace: shop, name: %s}}", w.ip, !w.unready, w.name))
	}
	return manifest("discovery.k8s.io/v1", "EndpointSlice", ref, "labels: {kubernetes.io/service-name: "+name+"}",
		fmt.Sprintf("addressType: IPv4\nports: %s\nendpoints: [%s]", ports, strings.Join(endpoints, ", ")))
}

// pod writes a ready Pod of the namespace shop.
func pod(name, ip, labels string) string {
	return manifest("v1", "Pod", "shop/"+name, "labels: {"+labels+"}", fmt.Sprintf(`spec: {nodeName: node-%s, containers: [{name: app, image: app}]}
status: {phase: Running, podIP: %s, podIPs: [{ip: %[2]s}], conditions: [{type: Ready, status: "True"}]}`, name, ip))
}

// versions writes the DestinationRule that gives a Service of the namespace shop the subsets v1 and v2.
func versions(name string) string {
	return istio("DestinationRule", "shop/"+name, `
  host: %s
  subsets: [{name: v1, labels: {version: v1}}, {name: v2, labels: {version: v2}}]`, name)
}

// routes writes a VirtualService for a Service of the namespace shop, on sidecars and on the gateway.
func routes(name, rules string, args ...any) string {
	return istio("VirtualService", "shop/"+name, "\n  hosts: [%s]\n  gateways: [mesh, front]\n  http: %s", name, fmt.Sprintf(rules, args...))
}

// to writes the route of a rule that sends everything to port 80 of a host.
func to(host, subset string) string {
	if subset != "" {
		subset = ", subset: " + subset
	}
	return fmt.Sprintf("route: [{destination: {host: %s, port: {number: 80}%s}}]", host, subset)
}

// entry writes a ServiceEntry whose HTTP port 80 is served by one workload.
func entry(ref, host string, w *workload) string {
	return istio("ServiceEntry", ref, `
  hosts: [%s]
  resolution: STATIC
  ports: [{name: http, number: 80, targetPort: 8080, protocol: HTTP}]
  endpoints: [{address: %s}]`, host, w.ip)
}

func fqdn(name string) string { return name + ".shop.svc.cluster.local" }
