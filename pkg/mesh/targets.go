package mesh

import (
	"cmp"
	"hash/maphash"
	"slices"

	"google.golang.org/protobuf/proto"
	types "istio.io/api/type/v1beta1"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/store"
)

// The labels with which the Gateway API marks the workloads of a Gateway.
const (
	gatewayNameLabel  = "gateway.networking.k8s.io/gateway-name"
	gatewayClassLabel = "gateway.networking.k8s.io/gateway-class-name"
)

// The kinds of the Gateway API, as a policy's targetRefs name them.
const (
	gatewayTarget model.Kind = "Gateway"
	classTarget   model.Kind = "GatewayClass"
)

// auditShards is the number of parts in which policies are audited, so that one edit does not revisit them all.
const auditShards = 256

// targetedSpec is a policy that names its workloads by selector or by reference.
type targetedSpec interface {
	proto.Message
	GetSelector() *types.WorkloadSelector
	GetTargetRef() *types.PolicyTargetReference
	GetTargetRefs() []*types.PolicyTargetReference
}

// subject is a workload, as policies can name it.
type subject struct {
	workloadLabels
	services model.List[model.Ref]
}

// policyIndex finds the policies of one kind that apply to a workload, without looking at others.
type policyIndex[Spec targetedSpec] struct {
	bySelector *store.SelectorIndex[store.Config[Spec]]
	byTarget   *incremental.Index[model.Ref, store.Config[Spec]]
	byShard    *incremental.Index[uint64, store.Config[Spec]]
}

func newPolicyIndex[Spec targetedSpec](table *incremental.Table[model.Ref, store.Config[Spec]]) policyIndex[Spec] {
	seed := maphash.MakeSeed()
	return policyIndex[Spec]{
		bySelector: store.NewSelectorIndex(table, store.ByAge, func(p *store.Config[Spec]) (string, model.Labels) {
			switch {
			case aimless(p):
				return p.Namespace, model.Labels{}
			case len(targetsOf(p)) > 0 && p.Spec.GetSelector() == nil:
				return "", model.Labels{} // No workload is there.
			}
			return p.Namespace, model.LabelsOf(p.Spec.GetSelector().GetMatchLabels())
		}),
		byTarget: incremental.NewIndex(table, store.ByAge, targetsOf),
		byShard: incremental.NewIndex(table, store.ByAge, func(p *store.Config[Spec]) []uint64 {
			return []uint64{maphash.Comparable(seed, p.Ref) % auditShards}
		}),
	}
}

// aimless reports whether a fault hides which workloads a policy was meant for. It is then taken to be for all it could be.
func aimless[Spec targetedSpec](p *store.Config[Spec]) bool {
	return p.Faulty("spec.selector") || p.Faulty("spec.targetRef") || p.Faulty("spec.targetRefs")
}

func targetsOf[Spec targetedSpec](p *store.Config[Spec]) (targets []model.Ref) {
	for _, ref := range append([]*types.PolicyTargetReference{p.Spec.GetTargetRef()}, p.Spec.GetTargetRefs()...) {
		if ref != nil {
			targets = append(targets, model.Ref{Kind: model.Kind(ref.GetKind()), Namespace: p.Namespace, Name: ref.GetName()})
		}
	}
	return targets
}

// attached is a policy that applies to a workload.
type attached[Spec targetedSpec] struct {
	*store.Config[Spec]
	// forWaypoint says that the policy was written for a proxy in front of the workload's service, which does not exist.
	// It may close the workload, but not open it.
	forWaypoint bool
}

// applying returns a workload's policies, oldest first.
func (x policyIndex[Spec]) applying(r incremental.Reader, rootNamespace string, s subject) []attached[Spec] {
	var found []attached[Spec]
	add := func(policies []*store.Config[Spec], forWaypoint bool) {
		for _, policy := range policies {
			found = append(found, attached[Spec]{policy, forWaypoint})
		}
	}
	for _, namespace := range slices.Compact([]string{rootNamespace, cmp.Or(s.namespace, rootNamespace)}) {
		add(x.bySelector.WithoutSelector(r, namespace), false)
		add(x.bySelector.Selecting(r, namespace, s.labels), false)
	}
	if name := s.labels.Get(gatewayNameLabel); name != "" {
		add(x.byTarget.Get(r, model.Ref{Kind: gatewayTarget, Namespace: s.namespace, Name: name}), false)
		add(x.byTarget.Get(r, model.Ref{Kind: classTarget, Namespace: rootNamespace, Name: s.labels.Get(gatewayClassLabel)}), true)
	}
	for _, service := range s.services.Items() {
		add(x.byTarget.Get(r, service), true)
	}
	slices.SortStableFunc(found, func(a, b attached[Spec]) int { return store.ByAge(a.Config, b.Config) })
	return slices.CompactFunc(found, func(a, b attached[Spec]) bool { return a.Config == b.Config })
}

// warnOfTargets reports the ways in which a policy does not apply where its author meant it to.
func warnOfTargets[Spec targetedSpec](m *Mesh, r incremental.Reader, p *store.Config[Spec]) {
	if aimless(p) {
		m.warn(r, p.Ref, "spec", "which workloads are meant is not clear, so the policy applies as if it named none")
		return
	}
	for _, target := range targetsOf(p) {
		if target.Kind != gatewayTarget {
			m.warn(r, p.Ref, "spec.targetRefs",
				"there are no waypoints, so the policy restricts the workloads of %s %s, and grants nothing: use a selector",
				target.Kind, target.Name)
		}
	}
}
