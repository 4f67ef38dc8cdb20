// Package validation decides which objects may be served. One set of checks serves the admission webhook,
// "controlplane validate" and every object that the server loads.
//
// [Check] judges one object alone. It refuses what Istio's webhook and CRD schemas refuse, and what
// a proxy would refuse. [Index] compares an object with the others, and only ever warns, since objects
// may be applied in any order.
package validation

import (
	"cmp"
	"reflect"
	"slices"

	"google.golang.org/protobuf/proto"
	networking "istio.io/client-go/pkg/apis/networking/v1"
	security "istio.io/client-go/pkg/apis/security/v1"
	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// Check returns all that is wrong with one object, errors first. Each problem has the narrowest field path
// that explains it, so that the server can drop the smallest part of an invalid object.
func Check(o object.Object) []model.Problem {
	root := rootField(o)
	spec := root.child("spec")
	switch o := o.(type) {
	case *networking.VirtualService:
		checkVirtualService(spec, &o.Spec)
	case *networking.DestinationRule:
		checkDestinationRule(spec, &o.Spec)
	case *networking.Gateway:
		checkDNSLabel(root.child("metadata.name"), o.Name)
		checkGateway(spec, &o.Spec)
	case *networking.Sidecar:
		checkSidecar(spec, &o.Spec)
	case *networking.ServiceEntry:
		checkServiceEntry(spec, &o.Spec, o.Labels)
	case *networking.WorkloadEntry:
		checkSelectableEntry(spec, &o.Spec, o.Annotations)
	case *networking.WorkloadGroup:
		checkWorkloadGroup(spec, &o.Spec)
	case *security.PeerAuthentication:
		checkPeerAuthentication(spec, &o.Spec)
	case *security.RequestAuthentication:
		checkRequestAuthentication(spec, &o.Spec)
	case *security.AuthorizationPolicy:
		checkAuthorizationPolicy(spec, &o.Spec)
	case *core.Service:
		checkDNSLabel(root.child("metadata.name"), o.Name)
		checkService(spec, &o.Spec)
	case *core.Pod:
		checkPod(root, o)
	case *discovery.EndpointSlice:
		checkEndpointSlice(root, o)
	}
	checkMetadata(root.child("metadata"), o)
	if istioSpec := istioSpecOf(o); istioSpec != nil {
		checkIstioAnnotations(root.child("metadata.annotations"), o)
		warnUnsupported(spec, istioSpec)
	}
	slices.SortStableFunc(root.report.problems, func(a, b model.Problem) int { return cmp.Compare(a.Severity, b.Severity) })
	return root.report.problems
}

// istioSpecOf returns nil for Kubernetes' own kinds, whose specs are not messages.
func istioSpecOf(o object.Object) proto.Message {
	field := reflect.ValueOf(o).Elem().FieldByName("Spec")
	if !field.IsValid() {
		return nil
	}
	spec, _ := field.Addr().Interface().(proto.Message)
	return spec
}
