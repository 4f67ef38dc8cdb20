package mesh

import (
	"cmp"
	"fmt"
	"slices"

	networking "istio.io/api/networking/v1alpha3"

	"fairlead/pkg/model"
)

// clientTLS decides how a cluster's connections are protected. It reports false if the proxy cannot do
// what the DestinationRule asks.
func (m *Mesh) clientTLS(
	v *Viewer, service *model.Service, cluster *model.Cluster, query model.EndpointQuery, subset string, p policy,
) (model.ClientTLS, bool) {
	credentials := v.scope.Traits.Credentials
	meshTLS := func(mode model.TLSMode) model.ClientTLS {
		return model.ClientTLS{
			Mode: mode, Parameters: m.meshSettings(v.Reader).meshTLS,
			ServerName: cmp.Or(p.tls.GetSni(), fmt.Sprintf("outbound_.%d_.%s_.%s", query.Port, subset, query.Host)),
			Peers:      cmp.Or(model.ListOf(p.tls.GetSubjectAltNames()...), m.identitiesOf(v, service, query)),
		}
	}
	refuse := func(reason string) (model.ClientTLS, bool) {
		m.warn(v.Reader, p.tlsFrom, "spec.trafficPolicy.tls", "%s, so they get no endpoints for %s", reason, service.Host)
		return model.ClientTLS{}, false
	}

	switch mode := p.tls.GetMode(); {
	case p.tlsFaulty:
		return model.ClientTLS{}, false
	case p.tls == nil:
		if !m.meshSettings(v.Reader).autoMTLS || service.External || credentials == model.NoCredentials || v.scope.Role == model.GRPC {
			return model.ClientTLS{}, true
		}
		if cluster.Resolution != model.OriginalDestination {
			return meshTLS(model.AutoTLS), true
		}
		// Such a cluster has no endpoints to tell apart, so all of them must agree.
		endpoints := m.Endpoints(v.Reader, query).Items()
		if len(endpoints) > 0 && !slices.ContainsFunc(endpoints, func(e model.Endpoint) bool { return !e.MutualTLS }) {
			return meshTLS(model.MeshTLS), true
		}
		return model.ClientTLS{}, true
	case mode == networking.ClientTLSSettings_DISABLE:
		return model.ClientTLS{}, true
	case mode == networking.ClientTLSSettings_ISTIO_MUTUAL && credentials == model.NoCredentials:
		return refuse("some proxies have no certificate for ISTIO_MUTUAL")
	case mode == networking.ClientTLSSettings_ISTIO_MUTUAL:
		return meshTLS(model.MeshTLS), true
	case v.scope.Role == model.GRPC:
		return refuse("proxyless gRPC clients can use only ISTIO_MUTUAL")
	case p.tls.GetCredentialName() != "" || p.tls.GetCaCertCredentialName() != "":
		return refuse("proxies are not given Secrets for the TLS that they start")
	}

	own := model.ClientTLS{
		Mode:       model.OwnTLS,
		ServerName: p.tls.GetSni(),
		Peers:      cmp.Or(model.ListOf(p.tls.GetSubjectAltNames()...), service.SubjectAltNames),
		SkipVerify: p.tls.GetInsecureSkipVerify().GetValue(),
		Material:   model.Material{RootsFile: p.tls.GetCaCertificates(), RevocationsFile: p.tls.GetCaCrl()},
		Parameters: model.TLSParameters{MinVersion: 12, MaxVersion: 13},
	}
	if own.ServerName == "" && !service.Host.IsWildcard() {
		own.ServerName = string(service.Host)
	}
	if p.tls.GetMode() == networking.ClientTLSSettings_MUTUAL {
		own.Material.CertificateFile, own.Material.KeyFile = p.tls.GetClientCertificate(), p.tls.GetPrivateKey()
	}
	if file := v.scope.Traits.MissingFile(own.Material); file != "" {
		return refuse("some proxies were not started with --tls-file " + file)
	}
	return own, true
}

// identitiesOf returns the SPIFFE IDs that a service's workloads may present. While it has none, any identity
// of its namespace will do, so that its first workload can be reached before the cluster has caught up.
func (m *Mesh) identitiesOf(v *Viewer, service *model.Service, query model.EndpointQuery) model.List[string] {
	accounts := m.registry.ServiceAccounts(v.Reader, servicePortOf(query))
	if len(accounts) == 0 && service.SubjectAltNames.Empty() {
		accounts = []string{"*"}
	}
	identities := slices.Clone(service.SubjectAltNames.Items())
	for _, domain := range m.TrustDomains(v.Reader).Items() {
		for _, account := range accounts {
			identities = append(identities, model.Identity{TrustDomain: domain, Namespace: query.Namespace, ServiceAccount: account}.String())
		}
	}
	return model.ListOf(identities...)
}
