package mesh

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	meshconfig "istio.io/api/mesh/v1alpha1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/validation"
)

// DefaultTrustDomain is the trust domain of a mesh whose settings name none.
const DefaultTrustDomain = "cluster.local"

// settings are the MeshConfig, with Istio's defaults filled in.
type settings struct {
	rootNamespace string
	// trustDomains has the mesh's own first, then its aliases.
	trustDomains              model.List[string]
	autoMTLS, registryOnly    bool
	outboundPort, inboundPort uint32
	dnsRefresh                time.Duration
	pool                      model.Pool
	retry                     model.Retry
	meshTLS                   model.TLSParameters
	listeners                 model.ListenerOptions
	providers                 model.List[provider]

	serviceExports, routeExports, ruleExports model.List[string]
}

// honouredSettings are the fields of MeshConfig that have an effect. The agent reads defaultConfig by itself.
var honouredSettings = []string{
	"rootNamespace", "trustDomain", "trustDomainAliases", "enableAutoMtls", "meshMTLS", "outboundTrafficPolicy",
	"proxyListenPort", "proxyInboundListenPort", "dnsRefreshRate", "connectTimeout", "tcpKeepalive", "h2UpgradePolicy",
	"defaultHttpRetryPolicy", "protocolDetectionTimeout", "pathNormalization", "discoverySelectors", "defaultConfig",
	"ingressControllerMode", "ingressClass", "ingressService", "ingressSelector",
	"accessLogFile", "extensionProviders",
	"defaultServiceExportTo", "defaultVirtualServiceExportTo", "defaultDestinationRuleExportTo",
}

var pathNormalizations = map[meshconfig.MeshConfig_ProxyPathNormalization_NormalizationType]model.PathNormalization{
	meshconfig.MeshConfig_ProxyPathNormalization_DEFAULT:                  model.ResolveDots,
	meshconfig.MeshConfig_ProxyPathNormalization_NONE:                     model.RawPaths,
	meshconfig.MeshConfig_ProxyPathNormalization_BASE:                     model.ResolveDots,
	meshconfig.MeshConfig_ProxyPathNormalization_MERGE_SLASHES:            model.MergeSlashes,
	meshconfig.MeshConfig_ProxyPathNormalization_DECODE_AND_MERGE_SLASHES: model.DecodeSlashes,
}

func (m *Mesh) meshSettings(r incremental.Reader) settings { return m.settings.Get(r, struct{}{}) }

// TrustDomains returns the mesh's trust domain, and then its aliases.
func (m *Mesh) TrustDomains(r incremental.Reader) model.List[string] {
	return m.meshSettings(r).trustDomains
}

func (m *Mesh) readSettings(r incremental.Reader, _ struct{}) settings {
	var config *meshconfig.MeshConfig
	var providers model.List[provider]
	if stored := m.store.MeshConfig(r); stored != nil {
		config, providers = stored.Spec, m.readProviders(r, stored)
		config.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
			if !slices.Contains(honouredSettings, field.JSONName()) {
				m.warn(r, stored.Ref, "data.mesh."+field.JSONName(), "this setting has no effect")
			}
			return true
		})
	}
	policy := config.GetOutboundTrafficPolicy()
	s := settings{
		rootNamespace:  cmp.Or(config.GetRootNamespace(), m.options.Namespace),
		trustDomains:   model.ListOf(append([]string{cmp.Or(config.GetTrustDomain(), DefaultTrustDomain)}, config.GetTrustDomainAliases()...)...),
		autoMTLS:       config.GetEnableAutoMtls() == nil || config.GetEnableAutoMtls().GetValue(),
		registryOnly:   policy != nil && policy.GetMode() == meshconfig.MeshConfig_OutboundTrafficPolicy_REGISTRY_ONLY,
		outboundPort:   uint32(cmp.Or(config.GetProxyListenPort(), 15001)),
		inboundPort:    uint32(cmp.Or(config.GetProxyInboundListenPort(), 15006)),
		dnsRefresh:     cmp.Or(config.GetDnsRefreshRate().AsDuration(), time.Minute),
		retry:          retryOf(config.GetDefaultHttpRetryPolicy(), defaultRetry()),
		providers:      providers,
		serviceExports: model.ListOf(config.GetDefaultServiceExportTo()...),
		routeExports:   model.ListOf(config.GetDefaultVirtualServiceExportTo()...),
		ruleExports:    model.ListOf(config.GetDefaultDestinationRuleExportTo()...),
		pool: model.Pool{
			ConnectTimeout: cmp.Or(config.GetConnectTimeout().AsDuration(), 10*time.Second),
			Keepalive:      keepaliveOf(config.GetTcpKeepalive()),
			UpgradeToHTTP2: config.GetH2UpgradePolicy() == meshconfig.MeshConfig_UPGRADE,
		},
		meshTLS: model.TLSParameters{
			MinVersion: 12, MaxVersion: 13, CipherSuites: model.ListOf(validation.UsableCipherSuites(config.GetMeshMTLS().GetCipherSuites())...),
		},
		listeners: model.ListenerOptions{
			SniffTimeout: config.GetProtocolDetectionTimeout().AsDuration(),
			Paths:        pathNormalizations[config.GetPathNormalization().GetNormalization()],
			AccessLog:    config.GetAccessLogFile(),
		},
	}
	if config.GetMeshMTLS().GetMinProtocolVersion() == meshconfig.MeshConfig_TLSConfig_TLSV1_3 {
		s.meshTLS.MinVersion = 13
	}
	return s
}

// isDiscovered reports whether the mesh's discovery selectors take in a namespace.
func (m *Mesh) isDiscovered(r incremental.Reader, namespace string) bool {
	stored := m.store.MeshConfig(r)
	if stored == nil || len(stored.Spec.GetDiscoverySelectors()) == 0 {
		return true
	}
	own := labels.Set{"kubernetes.io/metadata.name": namespace}
	if known := m.store.NamespaceLabels.Get(r, namespace); known != nil {
		for _, label := range known.Items() {
			own[label.Key] = label.Value
		}
	}
	return slices.ContainsFunc(stored.Spec.GetDiscoverySelectors(), func(s *meshconfig.LabelSelector) bool {
		selector, err := meta.LabelSelectorAsSelector(&meta.LabelSelector{
			MatchLabels: s.GetMatchLabels(),
			MatchExpressions: convertAll(s.GetMatchExpressions(), func(e *meshconfig.LabelSelectorRequirement) meta.LabelSelectorRequirement {
				return meta.LabelSelectorRequirement{Key: e.GetKey(), Operator: meta.LabelSelectorOperator(e.GetOperator()), Values: e.GetValues()}
			}),
		})
		if err != nil {
			m.warn(r, stored.Ref, "data.mesh.discoverySelectors", "a selector selects nothing: %v", err)
		}
		return err == nil && selector.Matches(own)
	})
}

func optionalDuration(d *durationpb.Duration) model.Optional[time.Duration] {
	return model.Optional[time.Duration]{Value: d.AsDuration(), Set: d != nil}
}

// optional converts one of protobuf's wrapper types.
func optional[T comparable, W interface {
	comparable
	GetValue() T
}](wrapper W) model.Optional[T] {
	var absent W
	return model.Optional[T]{Value: wrapper.GetValue(), Set: wrapper != absent}
}
