package validation

import (
	"cmp"

	types "istio.io/api/type/v1beta1"
)

// targetedPolicy is a policy that names its workloads by selector or by reference.
type targetedPolicy interface {
	GetSelector() *types.WorkloadSelector
	GetTargetRef() *types.PolicyTargetReference
	GetTargetRefs() []*types.PolicyTargetReference
}

var targetGroups = map[string]string{
	"Service":      "core",
	"ServiceEntry": "networking.istio.io",
	"Gateway":      "gateway.networking.k8s.io",
	"GatewayClass": "gateway.networking.k8s.io",
}

func checkPolicyTarget(f *field, policy targetedPolicy) {
	if countTrue(policy.GetSelector() != nil, policy.GetTargetRef() != nil, len(policy.GetTargetRefs()) > 0) > 1 {
		f.errorf("can have only one of selector, targetRef and targetRefs")
	}
	checkSelector(f.child("selector"), policy.GetSelector())
	if policy.GetTargetRef() != nil {
		checkTargetRef(f.child("targetRef"), policy.GetTargetRef())
	}
	checkCount(f.child("targetRefs"), len(policy.GetTargetRefs()), 16)
	each(f.child("targetRefs"), policy.GetTargetRefs(), checkTargetRef)
}

func checkSelector(f *field, selector *types.WorkloadSelector) {
	if selector != nil {
		checkSelectorLabels(f.child("matchLabels"), selector.MatchLabels, 4096)
	}
}

func checkTargetRef(f *field, ref *types.PolicyTargetReference) {
	f.child("name").require(ref.GetName() != "")
	checkLength(f.child("name"), ref.GetName(), 253)
	if ref.GetNamespace() != "" {
		f.child("namespace").errorf("cannot be set: a policy applies only in its own namespace")
	}
	if group, ok := targetGroups[ref.GetKind()]; !ok {
		f.child("kind").errorf("%q is not one of Service, ServiceEntry, Gateway, GatewayClass", ref.GetKind())
	} else if cmp.Or(ref.GetGroup(), "core") != group {
		f.child("group").errorf("must be %q for a %s", group, ref.GetKind())
	} else if ref.GetKind() != "Gateway" {
		f.warnf("needs a waypoint, and Fairlead has none: the policy restricts the target's workloads, and grants nothing")
	}
}
