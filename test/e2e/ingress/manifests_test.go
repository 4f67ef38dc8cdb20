package ingress_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"strings"
)

const nginx = "nginx.ingress.kubernetes.io/"

// ingress describes one. Its name is "namespace/name", or a name in "plum".
type ingress struct {
	name string
	// class is "plain" if empty, and none if "-".
	class string
	// rules are "host[path] [pathType] backend", with a path of / and a type of Prefix by default.
	rules []string
	// fallback and the rules' backends are "service[:port]".
	fallback string
	// tls items are "secret host...".
	tls []string
	// with has annotations. Keys without a slash are nginx's.
	with texts
}

type (
	texts  = map[string]string
	fields = map[string]any
)

func split(name string) (namespace, _ string) {
	if namespace, name, found := strings.Cut(name, "/"); found {
		return namespace, name
	}
	return "plum", name
}

func backend(text string) fields {
	name, port, _ := strings.Cut(text, ":")
	if port == "resource" {
		return fields{"resource": fields{"apiGroup": "example.test", "kind": "Bucket", "name": name}}
	}
	if port = cmp.Or(port, "80"); port[0] > '9' {
		return fields{"service": fields{"name": name, "port": fields{"name": port}}}
	}
	return fields{"service": fields{"name": name, "port": fields{"number": json.Number(port)}}}
}

func (i ingress) String() string {
	spec, annotations := fields{}, texts{}
	if i.class != "-" {
		spec["ingressClassName"] = cmp.Or(i.class, "plain")
	}
	if i.fallback != "" {
		spec["defaultBackend"] = backend(i.fallback)
	}
	var rules, tls []fields
	for _, rule := range i.rules {
		words := strings.Fields(rule)
		host, path, _ := strings.Cut(words[0], "/")
		pathType := "Prefix"
		if len(words) == 3 {
			pathType = words[1]
		}
		rules = append(rules, fields{"host": host, "http": fields{"paths": []fields{
			{"path": "/" + path, "pathType": pathType, "backend": backend(words[len(words)-1])},
		}}})
	}
	for _, item := range i.tls {
		words := strings.Fields(item)
		tls = append(tls, fields{"secretName": strings.TrimPrefix(words[0], "-"), "hosts": words[1:]})
	}
	spec["rules"], spec["tls"] = rules, tls
	for key, value := range i.with {
		if !strings.Contains(key, "/") {
			key = nginx + key
		}
		annotations[key] = value
	}
	return object("networking.k8s.io/v1", "Ingress", i.name, fields{"annotations": annotations}, fields{"spec": spec})
}

func object(apiVersion, kind, name string, metadata, rest fields) string {
	metadata["namespace"], metadata["name"] = split(name)
	rest["apiVersion"], rest["kind"], rest["metadata"] = apiVersion, kind, metadata
	text, err := json.Marshal(rest)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// objects lists ingresses and manifests. Where age matters, their names are in the same order.
func objects(items ...any) (manifests []string) {
	for _, item := range items {
		manifests = append(manifests, fmt.Sprint(item))
	}
	return manifests
}

// annotated is an Ingress for all of <name>.test.
func annotated(name, backend string, with texts) ingress {
	return ingress{name: name, rules: []string{name + ".test " + backend}, with: with}
}

func class(name, annotations string) string {
	return fmt.Sprintf("{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: %s, annotations: {%s}}, "+
		"spec: {controller: istio.io/ingress-controller}}", name, annotations)
}

// service is a Service with one port, and its EndpointSlice. The addresses have one port too.
func service(name, portName string, port int, addresses ...string) string {
	var endpoints []fields
	var target string
	for _, address := range addresses {
		var ip string
		ip, target, _ = net.SplitHostPort(address)
		endpoints = append(endpoints, fields{"addresses": []string{ip}})
	}
	_, short := split(name)
	return object("v1", "Service", name, fields{}, fields{"spec": fields{"ports": []fields{{"name": portName, "port": port}}}}) + "\n---\n" +
		object("discovery.k8s.io/v1", "EndpointSlice", name, fields{"labels": texts{"kubernetes.io/service-name": short}},
			fields{"addressType": "IPv4", "ports": []fields{{"name": portName, "port": json.Number(target)}}, "endpoints": endpoints})
}

func externalName(name, target string) string {
	return object("v1", "Service", name, fields{}, fields{"spec": fields{"type": "ExternalName", "externalName": target}})
}

func secret(name string, data texts) string {
	encoded := map[string][]byte{}
	for key, text := range data {
		encoded[key] = []byte(text)
	}
	return object("v1", "Secret", name, fields{}, fields{"data": encoded})
}

func istio(kind, name, spec string) string {
	namespace, name := split(name)
	group := "networking"
	if kind == "AuthorizationPolicy" {
		group = "security"
	}
	return fmt.Sprintf("{apiVersion: %s.istio.io/v1, kind: %s, metadata: {name: %s, namespace: %s}, spec: %s}", group, kind, name, namespace, spec)
}
