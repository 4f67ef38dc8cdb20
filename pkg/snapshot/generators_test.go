package snapshot_test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"pgregory.net/rapid"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/xds"
)

// templates is a grammar of objects: each $word stands for one of its choices. To cover a kind, add a line.
// There are few names, so that objects meet and collide. Earlier lines and choices are drawn more often.
var templates = []struct {
	kind     *object.Kind
	id, body string
}{
	{object.Service, "$namespace/$app, annotations: {$exportAnnotation}", "spec: {$serviceType, ports: [$servicePorts]}"},
	{object.Service, "$namespace/$app", "spec: {clusterIP: $vip, selector: {app: $app}, ports: [$servicePorts]}"},
	{object.VirtualService, "$namespace/$name", "spec: {hosts: [$hosts], gateways: [$gateways], $rules, exportTo: [$exportTo]}"},
	{object.ServiceEntry, "$namespace/$name", "spec: {hosts: [$hosts], ports: [$entryPorts], $resolution, exportTo: [$exportTo]}"},
	{object.DestinationRule, "$namespace/$name", "spec: {host: $host, trafficPolicy: {$policy}, subsets: [$subsets], $ruleScope}"},
	{object.Gateway, "$namespace/$name", "spec: {selector: {app: $app}, servers: [$servers]}"},
	{object.VirtualService, "$namespace/edge-$name", "spec: {hosts: [$host], gateways: [plum/one, plum/two, fig/$name], $rules}"},
	{object.Sidecar, "$namespace/$name", "spec: {egress: [$egress], $sidecarOption}"},
	{object.EndpointSlice, "$namespace/$name, labels: {kubernetes.io/service-name: $app, $managedBy}",
		"addressType: IPv4\nports: [{name: $portName, port: $port}]\nendpoints: [$member, $member]"},
	{object.Pod, "$namespace/$app, labels: {$labels}",
		"spec: {nodeName: $name, serviceAccountName: $name, containers: [{name: main, ports: [{name: web, containerPort: $port}]}]}\n" +
			"status: {phase: $phase, podIP: $ip, conditions: [{type: Ready, status: 'True'}]}"},
	{object.Node, "/$name, labels: {topology.kubernetes.io/region: $name, topology.kubernetes.io/zone: $name}", ""},
	{object.Namespace, "/$namespace, labels: {mesh: $name}", ""},
	{object.WorkloadEntry, "$namespace/$name", "spec: {address: $ip, labels: {$labels}, serviceAccount: $name, locality: $name/$name}"},
	{object.WorkloadGroup, "$namespace/$name", "spec: {metadata: {labels: {$labels}}, template: {serviceAccount: $name}}"},
	{object.PeerAuthentication, "$namespace/$name", "spec: {mtls: {mode: $mode}, $peerScope}"},
	{object.AuthorizationPolicy, "$namespace/$name, annotations: {$dryRun}", "spec: {$action, rules: [{$accessRule}, {$accessRule}], $target}"},
	{object.RequestAuthentication, "$namespace/$name", "spec: {jwtRules: [{issuer: $name, $keys}, {issuer: $name, $keys}], $target}"},
	{object.Ingress, "$namespace/$name, annotations: {$nginx}", "spec: {$ingressClass, rules: [$ingressRule, $ingressRule], $ingressOption}"},
	{object.Ingress, "$namespace/$app, annotations: {$nginx}", "spec: {ingressClassName: $name, rules: [$ingressRule], $ingressOption}"},
	{object.IngressClass, "/$name, annotations: {fairlead.io/gateway-selector: app=$app, $classOption}",
		"spec: {controller: istio.io/ingress-controller}"},
	{object.ConfigMap, "istio-system/istio", "data:\n  mesh: |\n    {$setting}"},
}

var words = map[string][]string{
	"namespace": {"plum", "plum", "fig", "istio-system"},
	"name":      {"one", "two"},
	"app":       {"cart", "shop"},
	"ip":        {"10.1.0.1", "10.1.0.2", "10.1.0.3"},
	"vip":       {"10.96.0.1", "10.96.0.2"},
	"port":      {"80", "80", "443", "9000"},
	"portName":  {"web", "other"},
	"protocol":  {"HTTP", "TCP", "TLS", "GRPC", "''"},
	"phase":     {"Running", "Running", "Failed"},
	"labels":    {"app: $app, version: $name", "app: $app, security.istio.io/tlsMode: istio"},
	"exportTo":  {"", "", "'.'", "$namespace", "'*'"},
	"selector":  {"", "selector: {matchLabels: {app: $app}}"},
	"mode":      {"STRICT", "PERMISSIVE", "DISABLE", "UNSET"},
	"hosts":     {"$host", "$host, $host"},
	"host": {
		"cart.plum.svc.cluster.local", "api.example.test", "$app.$namespace.svc.cluster.local", "$app", "$app.$namespace",
		"API.example.test", "'*.example.test'", "'*.$namespace.svc.cluster.local'", "$vip", "'*'",
	},

	"exportAnnotation": {"", "networking.istio.io/exportTo: '.'", "networking.istio.io/exportTo: $namespace"},
	"serviceType": {
		"clusterIP: $vip", "clusterIP: None, selector: {app: $app}", "selector: {app: $app}",
		"type: ExternalName, externalName: $app.$namespace.svc.cluster.local", "type: ExternalName, externalName: api.example.test",
	},
	"servicePorts": {"{name: web, port: $port, appProtocol: $appProtocol}",
		"{name: web, port: 80, targetPort: web}, {name: other, port: 443, appProtocol: $appProtocol}"},
	"appProtocol": {"http", "tcp", "tls", "grpc", "unknown"},
	"managedBy":   {"", "endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io"},
	"member":      {"{addresses: [$ip], targetRef: {kind: Pod, name: $app}}", "{addresses: [$ip], nodeName: $name, conditions: {ready: $bool}}"},
	"bool":        {"true", "false"},

	"entryPorts": {"{name: web, number: $port, protocol: $protocol}",
		"{name: web, number: 80, protocol: $protocol}, {name: other, number: 443, protocol: $protocol}"},
	"resolution": {
		"resolution: NONE", "resolution: DNS", "resolution: DNS_ROUND_ROBIN", "addresses: [10.96.0.0/24]",
		"resolution: STATIC, addresses: [$vip], endpoints: [{address: $ip}, {address: $ip, labels: {$labels}}]",
		"resolution: STATIC, location: MESH_INTERNAL, workloadSelector: {labels: {app: $app}}",
	},

	"gateways": {"", "", "$name", "mesh, $namespace/$name"},
	"destination": {"destination: {host: $app.$namespace.svc.cluster.local, port: {number: $port}}", "destination: {host: $app, subset: $name}",
		"destination: {host: api.example.test}"},
	"match": {"uri: {prefix: /$name}", "port: $port", "sourceLabels: {app: $app}", "sourceNamespace: $namespace", "gateways: [mesh]"},
	"rules": {
		"http: [{route: [{$destination}]}]",
		"http: [{match: [{$match}], route: [{$destination, weight: 1}, {$destination, weight: 2}]}, {directResponse: {status: 200}}]",
		"tcp: [{match: [{port: $port}], route: [{$destination}]}, {match: [{destinationSubnets: [10.96.0.0/24]}], route: [{$destination}]}]",
		"tls: [{match: [{sniHosts: [$host]}], route: [{$destination}]}]",
	},

	"policy": {
		"loadBalancer: {simple: RANDOM}", "tls: {mode: ISTIO_MUTUAL}", "tls: {mode: DISABLE}",
		"loadBalancer: {consistentHash: {httpHeaderName: user}}",
		"outlierDetection: {consecutive5xxErrors: 3}", "portLevelSettings: [{port: {number: $port}, connectionPool: {tcp: {connectTimeout: 3s}}}]",
	},
	"subsets":   {"", "{name: $name, labels: {version: $name}, trafficPolicy: {$policy}}"},
	"ruleScope": {"exportTo: [$exportTo]", "workloadSelector: {matchLabels: {app: $app}}"},

	"servers":    {"{$server, hosts: [$serverHost]}", "{$server, hosts: [$serverHost, $serverHost]}, {$server, hosts: [$serverHost]}"},
	"serverHost": {"'*'", "api.example.test", "'$namespace/*'", "'./*.example.test'", "cart.plum.svc.cluster.local"},
	"server": {
		"port: {name: p$name, number: 80, protocol: HTTP}",
		"port: {name: t$name, number: 443, protocol: HTTPS}, tls: {mode: SIMPLE, credentialName: $name}",
		"port: {name: q$name, number: $port, protocol: TCP}",
		"port: {name: r$name, number: 443, protocol: TLS}, tls: {mode: PASSTHROUGH}",
		"port: {name: s$name, number: 443, protocol: HTTPS}, tls: {mode: ISTIO_MUTUAL}",
	},

	"egress": {"{hosts: [$import]}",
		"{port: {name: web, number: $port, protocol: $listenerProtocol}, hosts: [$import]}, {hosts: [$import, $import]}"},
	"listenerProtocol": {"HTTP", "TCP"},
	"import":           {"'./*'", "'$namespace/*'", "'*/api.example.test'", "'*/*'", "'~/*'"},
	"sidecarOption":    {"", "workloadSelector: {labels: {app: $app}}", "outboundTrafficPolicy: {mode: REGISTRY_ONLY}"},
	"peerScope":        {"$selector", "selector: {matchLabels: {app: $app}}, portLevelMtls: {'$port': {mode: $mode}}"},

	"action": {"action: ALLOW", "action: DENY", "action: AUDIT", "action: CUSTOM, provider: {name: $name}"},
	"dryRun": {"", "", "istio.io/dry-run: 'true'"},
	"target": {"$selector", "$selector", "targetRefs: [{kind: Service, name: $app}]"},
	"accessRule": {
		"", "from: [{source: {principals: [cluster.local/ns/$namespace/sa/$name]}}]", "from: [{source: {notRequestPrincipals: ['$name/*']}}]",
		"to: [{operation: {ports: ['$port']}}, {operation: {notPaths: ['/$name/{*}']}}]", "when: [{key: connection.sni, values: [$name]}]",
		"from: [{source: {ipBlocks: [$ip, $name]}}]",
	},
	"keys": {
		"", "jwks: '{}'", "jwksUri: 'https://api.example.test/keys'",
		"jwksUri: 'http://$app.$namespace.svc.cluster.local:$port/', presence: REQUIRED",
		"jwksUri: 'https://$ip/', outputPayloadToHeader: $name",
	},

	"ingressClass": {"ingressClassName: $name", "ingressClassName: null"},
	"ingressHost":  {"api.example.test", "www.api.example.test", "'*.example.test'", "''"},
	"ingressRule":  {"{host: $ingressHost, http: {paths: [{path: $ingressPath, pathType: $pathType, backend: $backend}]}}"},
	"ingressPath":  {"/", "/$name", "/$name/", "'/(.*)'", "'/(?!'", "'/a?'"},
	"pathType":     {"Prefix", "Prefix", "Exact", "ImplementationSpecific"},
	"backend":      {"{service: {name: $app, port: {number: $port}}}", "{service: {name: $app, port: {name: $portName}}}"},
	"ingressOption": {"", "defaultBackend: $backend", "tls: [{hosts: [$ingressHost], secretName: $name}]",
		"tls: [{secretName: $name}, {hosts: [$ingressHost]}]"},
	"classOption": {"", "fairlead.io/nginx-defaults: 'true'", "ingressclass.kubernetes.io/is-default-class: 'true'"},
	"n":           {"nginx.ingress.kubernetes.io"},
	"nginx": {
		"", "", "$n/rewrite-target: /$name", "$n/canary: 'true', $n/canary-weight: '10', $n/canary-by-cookie: $name", "$n/ssl-passthrough: 'true'",
		"$n/auth-tls-secret: $name", "$n/auth-url: 'https://$app.$namespace.svc:$port/'", "$n/whitelist-source-range: $ip, $n/limit-rps: '1'",
		"$n/enable-cors: 'true', $n/affinity: cookie", "$n/backend-protocol: GRPCS", "$n/from-to-www-redirect: 'true'", "$n/server-snippet: $name",
	},

	"setting": {
		"extensionProviders: [{name: one, envoyExtAuthzGrpc: {service: cart.plum.svc.cluster.local, port: 80}}, " +
			"{name: two, envoyExtAuthzHttp: {service: $namespace/api.example.test, port: $port}}]",
		"rootNamespace: $namespace", "enableAutoMtls: false", "trustDomain: $name", "outboundTrafficPolicy: {mode: REGISTRY_ONLY}",
		"discoverySelectors: [{matchLabels: {mesh: $name}}]", "defaultServiceExportTo: ['.']", "defaultVirtualServiceExportTo: ['.']",
	},
}

var word = regexp.MustCompile(`\$\w+`)

func expand(t *rapid.T, text string) string {
	return word.ReplaceAllStringFunc(text, func(name string) string {
		return expand(t, rapid.SampledFrom(words[name[1:]]).Draw(t, name))
	})
}

var manifests = rapid.Custom(func(t *rapid.T) string {
	template := rapid.SampledFrom(templates).Draw(t, "template")
	id := fmt.Sprintf("%s, creationTimestamp: '202%d-01-01T00:00:00Z'", expand(t, template.id), rapid.IntRange(0, 2).Draw(t, "year"))
	return manifest(template.kind, id, "%s", expand(t, template.body))
})

var clients = rapid.Custom(func(t *rapid.T) client {
	role := rapid.SampledFrom([]model.Role{model.Sidecar, model.Sidecar, model.Gateway, model.GRPC}).Draw(t, "role")
	c := proxy(role, expand(t, "$namespace"), expand(t, "$app"))
	c.Traits.Credentials = rapid.SampledFrom([]model.Credentials{model.AgentCredentials, model.NoCredentials}).Draw(t, "credentials")
	c.ServiceAccount, c.Verified = expand(t, "$name"), !rapid.Bool().Draw(t, "unverified")
	if role == model.GRPC {
		names := func(template string) []string {
			return slices.Sorted(maps.Keys(map[string]bool{expand(t, template): true, expand(t, template): true}))
		}
		c.demand = map[xds.Type][]string{
			xds.Listener: slices.Concat(names("$app:$port"), names("$app.$namespace:80"),
				strings.Fields("api.example.test:80 xds.istio.io/grpc/lds/inbound/0.0.0.0:80")),
			xds.Route:   names("outbound|$port||$app.$namespace.svc.cluster.local"),
			xds.Cluster: names("outbound|$port|$name|$app.$namespace.svc.cluster.local"),
		}
		return c
	}
	c.Traits.VirtualHosts, c.Traits.IPv6 = rapid.Bool().Draw(t, "virtual hosts"), rapid.Bool().Draw(t, "IPv6")
	if role == model.Sidecar {
		c.Traits.NameTable = rapid.Bool().Draw(t, "name table")
		c.Traits.Interception = model.Interception(rapid.IntRange(0, int(model.InterceptNone)).Draw(t, "interception"))
	}
	return c
})
