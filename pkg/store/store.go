// Package store holds configuration objects in tables that record their readers.
//
// It keeps only what translation looks at, so a change to anything else, such as an annotation or a status,
// wakes no reader.
package store

import (
	meshconfig "istio.io/api/mesh/v1alpha1"
	networking "istio.io/api/networking/v1alpha3"
	security "istio.io/api/security/v1beta1"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	core "k8s.io/api/core/v1"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

// The stored form of each kind.
//
//nolint:revive // A comment on each would only repeat its name.
type (
	VirtualService        = Config[*networking.VirtualService]
	DestinationRule       = Config[*networking.DestinationRule]
	Gateway               = Config[*networking.Gateway]
	Sidecar               = Config[*networking.Sidecar]
	PeerAuthentication    = Config[*security.PeerAuthentication]
	RequestAuthentication = Config[*security.RequestAuthentication]
	AuthorizationPolicy   = Config[*security.AuthorizationPolicy]
	MeshConfig            = Config[*meshconfig.MeshConfig]
)

// Store holds every input but services and workloads, which the registry has.
type Store struct {
	VirtualServices        *incremental.Table[model.Ref, VirtualService]
	DestinationRules       *incremental.Table[model.Ref, DestinationRule]
	Gateways               *incremental.Table[model.Ref, Gateway]
	Sidecars               *incremental.Table[model.Ref, Sidecar]
	PeerAuthentications    *incremental.Table[model.Ref, PeerAuthentication]
	RequestAuthentications *incremental.Table[model.Ref, RequestAuthentication]
	AuthorizationPolicies  *incremental.Table[model.Ref, AuthorizationPolicy]
	// NamespaceLabels is keyed by name.
	NamespaceLabels *incremental.Table[string, model.Labels]
	Secrets         *Secrets

	meshRef       model.Ref
	hasMeshConfig bool
	meshConfigs   *incremental.Table[model.Ref, MeshConfig]
}

// New makes an empty store. MeshRef names the ConfigMap that holds the mesh's settings.
func New(graph *incremental.Graph, meshRef model.Ref) *Store {
	return &Store{
		VirtualServices:        newTable[*networking.VirtualService](graph),
		DestinationRules:       newTable[*networking.DestinationRule](graph),
		Gateways:               newTable[*networking.Gateway](graph),
		Sidecars:               newTable[*networking.Sidecar](graph),
		PeerAuthentications:    newTable[*security.PeerAuthentication](graph),
		RequestAuthentications: newTable[*security.RequestAuthentication](graph),
		AuthorizationPolicies:  newTable[*security.AuthorizationPolicy](graph),
		NamespaceLabels:        incremental.NewTable[string](graph, incremental.Equal[model.Labels]),
		Secrets:                newSecrets(graph),
		meshRef:                meshRef,
		meshConfigs:            newTable[*meshconfig.MeshConfig](graph),
	}
}

// MeshConfig returns the mesh's settings, or nil if there are none.
func (s *Store) MeshConfig(r incremental.Reader) *MeshConfig { return s.meshConfigs.Get(r, s.meshRef) }

// Apply stores a change, and passes over kinds that are not kept here.
func (s *Store) Apply(c source.Change) {
	switch c.Ref.Kind {
	case object.VirtualService.Name:
		put(s.VirtualServices, c, func(o *networkingv1.VirtualService) *networking.VirtualService { return &o.Spec })
	case object.DestinationRule.Name:
		put(s.DestinationRules, c, func(o *networkingv1.DestinationRule) *networking.DestinationRule { return &o.Spec })
	case object.Gateway.Name:
		put(s.Gateways, c, func(o *networkingv1.Gateway) *networking.Gateway { return &o.Spec })
	case object.Sidecar.Name:
		put(s.Sidecars, c, func(o *networkingv1.Sidecar) *networking.Sidecar { return &o.Spec })
	case object.PeerAuthentication.Name:
		put(s.PeerAuthentications, c, func(o *securityv1.PeerAuthentication) *security.PeerAuthentication { return &o.Spec })
	case object.RequestAuthentication.Name:
		put(s.RequestAuthentications, c, func(o *securityv1.RequestAuthentication) *security.RequestAuthentication { return &o.Spec })
	case object.AuthorizationPolicy.Name:
		put(s.AuthorizationPolicies, c, func(o *securityv1.AuthorizationPolicy) *security.AuthorizationPolicy { return &o.Spec })
	case object.Namespace.Name:
		var labels *model.Labels
		if c.Object != nil {
			labels = new(model.LabelsOf(c.Object.GetLabels()))
		}
		s.NamespaceLabels.Set(c.Ref.Name, labels)
	case object.ConfigMap.Name:
		// Half of a broken edit could change the trust domain or open the mesh, so the last good settings stay.
		if c.Ref == s.meshRef && (!s.hasMeshConfig || !model.HasError(c.Problems)) {
			s.hasMeshConfig = c.Object != nil
			put(s.meshConfigs, c, func(o *core.ConfigMap) *meshconfig.MeshConfig {
				settings, _ := object.MeshConfig(o.Data["mesh"])
				return settings
			})
		}
	}
}
