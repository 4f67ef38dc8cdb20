// Package object knows the kinds that Fairlead reads, and turns their text into typed objects.
package object

import (
	networking "istio.io/client-go/pkg/apis/networking/v1"
	security "istio.io/client-go/pkg/apis/security/v1"
	admission "k8s.io/api/admissionregistration/v1"
	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	kubenetworking "k8s.io/api/networking/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"fairlead/pkg/model"
)

// Object is a typed Kubernetes object. Once handed to another package it is never modified.
type Object interface {
	meta.Object
	runtime.Object
}

// Kind describes one kind of input. All its versions share one schema, and so one Go type.
type Kind struct {
	Name     model.Kind
	Group    string
	Resource string
	// Versions lists the API versions, the preferred one first.
	Versions      []string
	ClusterScoped bool
	// Custom kinds exist on an API server only once their CRD is installed.
	Custom bool
	New    func() Object
}

// Ref names an object of this kind.
func (k *Kind) Ref(namespace, name string) model.Ref {
	return model.Ref{Kind: k.Name, Namespace: namespace, Name: name}
}

// APIVersion gives the apiVersion field for one of the kind's versions.
func (k *Kind) APIVersion(version string) string {
	return schema.GroupVersion{Group: k.Group, Version: version}.String()
}

// GroupResource names the kind in the errors of the Kubernetes API.
func (k *Kind) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: k.Group, Resource: k.Resource}
}

// The kinds that Fairlead reads or writes.
var (
	Service       = builtIn[core.Service]("", "Service", "services")
	Pod           = builtIn[core.Pod]("", "Pod", "pods")
	ConfigMap     = builtIn[core.ConfigMap]("", "ConfigMap", "configmaps")
	Secret        = builtIn[core.Secret]("", "Secret", "secrets")
	EndpointSlice = builtIn[discovery.EndpointSlice](discovery.GroupName, "EndpointSlice", "endpointslices")
	Namespace     = clusterScoped(builtIn[core.Namespace]("", "Namespace", "namespaces"))
	Node          = clusterScoped(builtIn[core.Node]("", "Node", "nodes"))

	Ingress      = builtIn[kubenetworking.Ingress](kubenetworking.GroupName, "Ingress", "ingresses")
	IngressClass = clusterScoped(builtIn[kubenetworking.IngressClass](kubenetworking.GroupName, "IngressClass", "ingressclasses"))

	ValidatingWebhookConfiguration = clusterScoped(builtIn[admission.ValidatingWebhookConfiguration](
		admission.GroupName, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"))

	VirtualService  = istioNetworking[networking.VirtualService]("VirtualService", "virtualservices")
	DestinationRule = istioNetworking[networking.DestinationRule]("DestinationRule", "destinationrules")
	Gateway         = istioNetworking[networking.Gateway]("Gateway", "gateways")
	Sidecar         = istioNetworking[networking.Sidecar]("Sidecar", "sidecars")
	ServiceEntry    = istioNetworking[networking.ServiceEntry]("ServiceEntry", "serviceentries")
	WorkloadEntry   = istioNetworking[networking.WorkloadEntry]("WorkloadEntry", "workloadentries")
	WorkloadGroup   = istioNetworking[networking.WorkloadGroup]("WorkloadGroup", "workloadgroups")

	PeerAuthentication    = istioSecurity[security.PeerAuthentication]("PeerAuthentication", "peerauthentications")
	RequestAuthentication = istioSecurity[security.RequestAuthentication]("RequestAuthentication", "requestauthentications")
	AuthorizationPolicy   = istioSecurity[security.AuthorizationPolicy]("AuthorizationPolicy", "authorizationpolicies")
)

// Kinds lists every kind above.
var Kinds = []*Kind{
	Service, Pod, ConfigMap, Secret, EndpointSlice, Namespace, Node, Ingress, IngressClass, ValidatingWebhookConfiguration,
	VirtualService, DestinationRule, Gateway, Sidecar, ServiceEntry, WorkloadEntry, WorkloadGroup,
	PeerAuthentication, RequestAuthentication, AuthorizationPolicy,
}

type pointerTo[T any] interface {
	*T
	Object
}

func builtIn[T any, P pointerTo[T]](group string, name model.Kind, resource string) *Kind {
	return &Kind{
		Name: name, Group: group, Resource: resource, Versions: []string{"v1"},
		New: func() Object { return P(new(T)) },
	}
}

func clusterScoped(kind *Kind) *Kind {
	kind.ClusterScoped = true
	return kind
}

func istioNetworking[T any, P pointerTo[T]](name model.Kind, resource string) *Kind {
	kind := builtIn[T, P](networking.GroupName, name, resource)
	kind.Custom, kind.Versions = true, []string{"v1", "v1beta1", "v1alpha3"}
	return kind
}

func istioSecurity[T any, P pointerTo[T]](name model.Kind, resource string) *Kind {
	kind := builtIn[T, P](security.GroupName, name, resource)
	kind.Custom, kind.Versions = true, []string{"v1", "v1beta1"}
	return kind
}
