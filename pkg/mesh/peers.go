package mesh

import (
	"cmp"
	"maps"
	"slices"

	security "istio.io/api/security/v1beta1"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/store"
)

// peerMode says whether a workload takes connections with the mesh's TLS, without, or both.
type peerMode = security.PeerAuthentication_MutualTLS_Mode

const (
	disabled   = security.PeerAuthentication_MutualTLS_DISABLE
	permissive = security.PeerAuthentication_MutualTLS_PERMISSIVE
	strict     = security.PeerAuthentication_MutualTLS_STRICT
)

type workloadLabels struct {
	namespace string
	labels    model.Labels
}

// peerModes is the outcome of the PeerAuthentications that apply to a workload.
type peerModes struct {
	general peerMode
	ports   model.List[portMode]
	// from is the most specific of them, if there is any.
	from model.Ref
}

type portMode struct {
	port uint32
	mode peerMode
}

func (p peerModes) of(port uint32) peerMode {
	for _, own := range p.ports.Items() {
		if own.port == port {
			return own.mode
		}
	}
	return p.general
}

// findPeerModes lays the oldest policy of each level over the last: the mesh's, the namespace's, the workload's.
func (m *Mesh) findPeerModes(r incremental.Reader, w workloadLabels) peerModes {
	index := m.index.peerAuthentications
	modes := peerModes{general: permissive}
	for _, policies := range [][]*store.PeerAuthentication{
		index.WithoutSelector(r, m.meshSettings(r).rootNamespace),
		index.WithoutSelector(r, w.namespace),
		index.Selecting(r, w.namespace, w.labels),
	} {
		if len(policies) == 0 {
			continue
		}
		policy := policies[0]
		for _, ignored := range policies[1:] {
			m.warn(r, ignored.Ref, "spec", "the older %s applies to the same workloads, and is used instead", policy.Ref)
		}
		if policy.FaultyOutside() {
			// What was meant is unknown, so it is taken to be the most restrictive.
			modes = peerModes{general: strict, from: policy.Ref}
			continue
		}
		general := cmp.Or(policy.Spec.GetMtls().GetMode(), modes.general)
		byPort := policy.Spec.GetPortLevelMtls()
		modes = peerModes{general: general, from: policy.Ref, ports: model.MapList(slices.Sorted(maps.Keys(byPort)), func(port uint32) portMode {
			return portMode{port, cmp.Or(byPort[port].GetMode(), general)}
		})}
	}
	return modes
}

// meshServerTLS returns the TLS with which a proxy accepts other workloads of the mesh.
func (m *Mesh) meshServerTLS(r incremental.Reader) model.ServerTLS {
	settings := m.meshSettings(r)
	return model.ServerTLS{
		Mode: model.MeshTLS, ClientCertificate: model.RequiredClientCertificate,
		Parameters: settings.meshTLS,
		Peers:      model.MapList(settings.trustDomains.Items(), func(domain string) string { return "spiffe://" + domain + "/*" }),
	}
}
