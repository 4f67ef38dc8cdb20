// Package validation decides which objects may be served. One set of checks serves the admission webhook,
// "controlplane validate" and every object that the server loads.
//
// [Check] judges one object alone. It refuses what Istio's webhook and CRD schemas refuse, and what
// a proxy would refuse. [Index] compares an object with the others, and only ever warns, since objects
// may be applied in any order.
package validation

import (
	"cmp"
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
	var istioSpec proto.Message
	switch o := o.(type) {
	case *networking.VirtualService:
		istioSpec = &o.Spec
		checkVirtualService(spec, &o.Spec)
	case *networking.DestinationRule:
		istioSpec = &o.Spec
		checkDestinationRule(spec, &o.Spec)
	case *networking.Gateway:
		istioSpec = &o.Spec
		checkDNSLabel(root.child("metadata.name"), o.Name)
		checkGateway(spec, &o.Spec)
	case *networking.Sidecar:
		istioSpec = &o.Spec
		checkSidecar(spec, &o.Spec)
	case *networking.ServiceEntry:
		istioSpec = &o.Spec
		checkServiceEntry(spec, &o.Spec, o.Labels)
	case *networking.WorkloadEntry:
		istioSpec = &o.Spec
		checkWorkloadEntry(spec, &o.Spec)
	case *networking.WorkloadGroup:
		istioSpec = &o.Spec
		checkWorkloadGroup(spec, &o.Spec)
	case *security.PeerAuthentication:
		istioSpec = &o.Spec
		checkPeerAuthentication(spec, &o.Spec)
	case *security.RequestAuthentication:
		istioSpec = &o.Spec
		checkRequestAuthentication(spec, &o.Spec)
	case *security.AuthorizationPolicy:
		istioSpec = &o.Spec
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
	if istioSpec != nil {
		checkIstioAnnotations(root.child("metadata.annotations"), o)
		warnUnsupported(spec, istioSpec)
	}
	slices.SortStableFunc(root.report.problems, func(a, b model.Problem) int { return cmp.Compare(a.Severity, b.Severity) })
	return root.report.problems
}
