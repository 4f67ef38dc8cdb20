package validation

import (
	"fmt"
	"slices"
	"strings"

	api "istio.io/api/networking/v1alpha3"
	networking "istio.io/client-go/pkg/apis/networking/v1"
	core "k8s.io/api/core/v1"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// fact is something about an object by which the index can find it. Each verb uses only some of the fields.
type fact struct {
	verb      verb
	host      model.Host
	namespace string
	name      string
}

type verb uint8

const (
	hasKind        verb = iota // name is the kind
	definesHost                // host, filed both with the object's namespace and without
	hasRuleFor                 // host
	definesSubset              // host, name
	usesSubset                 // host, name; also filed under the wildcards that cover the host
	definesGateway             // namespace, name
	usesGateway                // namespace, name
	claimsRoutes               // host, and a namespace to which it is exported
	claimsEntry                // host, and a namespace to which it is exported
	claimsPolicy               // host, namespace
	claimsPort                 // host; name tells the gateway and the port
)

func populates(kind *object.Kind, namespace string) fact {
	return fact{verb: hasKind, namespace: namespace, name: string(kind.Name)}
}

func (x *Index) factsOf(o object.Object) []fact {
	if o == nil {
		return nil
	}
	var facts []fact
	namespace, expand := o.GetNamespace(), x.options.Domain.Expand
	define := func(host model.Host) {
		facts = append(facts, fact{verb: definesHost, host: host}, fact{verb: definesHost, host: host, namespace: namespace})
	}
	root := rootField(o)
	switch o := o.(type) {
	case *core.Service:
		facts = append(facts, populates(object.Service, namespace))
		define(x.options.Domain.ServiceHost(namespace, o.Name))
	case *networking.ServiceEntry:
		for _, host := range o.Spec.Hosts {
			define(model.HostOf(host))
		}
	case *networking.Gateway:
		facts = append(facts, populates(object.Gateway, namespace), fact{verb: definesGateway, namespace: namespace, name: o.Name})
	case *networking.DestinationRule:
		host := expand(namespace, o.Spec.Host)
		facts = append(facts, fact{verb: hasRuleFor, host: host})
		for _, subset := range o.Spec.Subsets {
			facts = append(facts, fact{verb: definesSubset, host: host, name: subset.GetName()})
		}
	case *networking.VirtualService:
		for _, found := range destinationsOf(root, &o.Spec) {
			if destination := found.value; destination.Subset != "" {
				for _, host := range expand(namespace, destination.Host).Wildcards() {
					facts = append(facts, fact{verb: usesSubset, host: host, name: destination.Subset})
				}
			}
		}
		for _, gateway := range gatewaysOf(root, &o.Spec) {
			facts = append(facts, fact{verb: usesGateway, namespace: gateway.value.Namespace, name: gateway.value.Name})
		}
	}
	for _, c := range x.claimsOf(root, o) {
		facts = append(facts, c.value)
	}
	return facts
}

// placed is a value and the field that it came from.
type placed[T any] struct {
	at    *field
	value T
}

// claim is a fact that should hold of only one object.
type claim = placed[fact]

func (x *Index) claimsOf(root *field, o object.Object) []claim {
	var claims []claim
	spec, namespace := root.child("spec"), o.GetNamespace()
	claimHosts := func(v verb, hosts, exportTo []string, resolve func(string) model.Host) {
		for f, host := range items(spec.child("hosts"), hosts) {
			// An object with a narrower audience overrides another on purpose, so only equal ones conflict.
			for _, audience := range audiences(exportTo, namespace) {
				claims = append(claims, claim{f, fact{verb: v, host: resolve(host), namespace: audience}})
			}
		}
	}
	switch o := o.(type) {
	case *networking.VirtualService:
		if appliesToMesh(&o.Spec) {
			claimHosts(claimsRoutes, o.Spec.Hosts, o.Spec.ExportTo, func(host string) model.Host {
				return x.options.Domain.Expand(namespace, host)
			})
		}
	case *networking.ServiceEntry:
		claimHosts(claimsEntry, o.Spec.Hosts, o.Spec.ExportTo, model.HostOf)
	case *networking.DestinationRule:
		if o.Spec.TrafficPolicy != nil && o.Spec.WorkloadSelector == nil {
			host := x.options.Domain.Expand(namespace, o.Spec.Host)
			claims = append(claims, claim{spec.child("host"), fact{verb: claimsPolicy, host: host, namespace: namespace}})
		}
	case *networking.Gateway:
		selector := fmt.Sprint(o.Spec.Selector)
		for f, server := range items(spec.child("servers"), o.Spec.Servers) {
			if !isTLS(server.GetPort().GetProtocol()) {
				continue // Plain servers on one port merge.
			}
			port := fmt.Sprint(selector, server.Bind, server.Port.Number)
			for f, entry := range items(f.child("hosts"), server.Hosts) {
				host := model.HostOf(entry[strings.IndexByte(entry, '/')+1:])
				claims = append(claims, claim{f, fact{verb: claimsPort, host: host, name: port}})
			}
		}
	}
	return claims
}

// maxAudiences keeps the claims of an object in proportion to its size.
const maxAudiences = 16

// audiences gives the namespaces to which an object is exported, or "*".
func audiences(exportTo []string, own string) []string {
	if len(exportTo) == 0 {
		return []string{"*"}
	}
	namespaces := slices.Clone(exportTo[:min(len(exportTo), maxAudiences)])
	if i := slices.Index(namespaces, "."); i >= 0 {
		namespaces[i] = own
	}
	return slices.DeleteFunc(namespaces, func(namespace string) bool { return namespace == "~" })
}

// destinationsOf lists every place to which a VirtualService sends traffic.
func destinationsOf(root *field, service *api.VirtualService) []placed[*api.Destination] {
	var found []placed[*api.Destination]
	add := func(f *field, destination *api.Destination) {
		if destination != nil {
			found = append(found, placed[*api.Destination]{f, destination})
		}
	}
	for f, rule := range items(root.child("spec.http"), service.Http) {
		add(f.child("mirror"), rule.GetMirror())
		addDestinations(f.child("route"), rule.GetRoute(), add)
		addDestinations(f.child("mirrors"), rule.GetMirrors(), add)
	}
	for f, rule := range items(root.child("spec.tls"), service.Tls) {
		addDestinations(f.child("route"), rule.GetRoute(), add)
	}
	for f, rule := range items(root.child("spec.tcp"), service.Tcp) {
		addDestinations(f.child("route"), rule.GetRoute(), add)
	}
	return found
}

func addDestinations[D interface{ GetDestination() *api.Destination }](f *field, list []D, add func(*field, *api.Destination)) {
	for f, item := range items(f, list) {
		add(f.child("destination"), item.GetDestination())
	}
}

// gatewaysOf lists every Gateway that a VirtualService names.
func gatewaysOf(root *field, service *api.VirtualService) []placed[model.Ref] {
	var found []placed[model.Ref]
	addGateways(root.child("spec"), service, &found)
	addMatchedGateways(root.child("spec.http"), service.Http, &found)
	addMatchedGateways(root.child("spec.tls"), service.Tls, &found)
	addMatchedGateways(root.child("spec.tcp"), service.Tcp, &found)
	return found
}

func addMatchedGateways[M sourceMatch, R interface{ GetMatch() []M }](f *field, rules []R, found *[]placed[model.Ref]) {
	for f, rule := range items(f, rules) {
		for f, match := range items(f.child("match"), rule.GetMatch()) {
			addGateways(f, match, found)
		}
	}
}

func addGateways(f *field, parent interface{ GetGateways() []string }, found *[]placed[model.Ref]) {
	for f, name := range items(f.child("gateways"), parent.GetGateways()) {
		if name != meshGateway {
			*found = append(*found, placed[model.Ref]{f, gatewayRef(name, f.namespace())})
		}
	}
}
