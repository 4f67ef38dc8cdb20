package envoy

import (
	"cmp"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	faultv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/fault/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"fairlead/pkg/model"
)

// certificateProvider is the instance that a gRPC bootstrap must declare in order to use the mesh's TLS.
const certificateProvider = "default"

// APIListener builds the listener that a gRPC client asks for when it dials a target.
func APIListener(name, table string) *listenerv3.Listener {
	return &listenerv3.Listener{Name: name, ApiListener: &listenerv3.ApiListener{ApiListener: pack(&hcmv3.HttpConnectionManager{
		StatPrefix:     name,
		RouteSpecifier: routesFromADS(table),
		HttpFilters:    []*hcmv3.HttpFilter{httpFilter(faultFilter, &faultv3.HTTPFault{}), routerFilter()},
	})}}
}

func (d Dialect) grpcServerChain(l *model.Listener, c model.Chain) *listenerv3.FilterChain {
	everything := &routev3.VirtualHost{Name: c.Name, Domains: []string{"*"}, Routes: []*routev3.Route{{
		Match: routeMatch(model.Match{}), Action: &routev3.Route_NonForwardingAction{NonForwardingAction: &routev3.NonForwardingAction{}},
	}}}
	chain := &listenerv3.FilterChain{Name: c.Name, Filters: []*listenerv3.Filter{httpConnectionFilter(&hcmv3.HttpConnectionManager{
		StatPrefix: c.Name,
		RouteSpecifier: &hcmv3.HttpConnectionManager_RouteConfig{RouteConfig: &routev3.RouteConfiguration{
			Name: c.Name, VirtualHosts: []*routev3.VirtualHost{everything},
		}},
		HttpFilters: append(d.requestGuards(l), routerFilter()),
	})}}
	if c.TLS.Mode == model.MeshTLS {
		// A gRPC server refuses to match names. The mesh's roots alone decide who its peers are.
		chain.TransportSocket = tlsSocket(&tlsv3.DownstreamTlsContext{
			CommonTlsContext: providedCertificates(model.List[string]{}), RequireClientCertificate: wrapperspb.Bool(true),
		})
	}
	return chain
}

func completeGRPCCluster(cluster *clusterv3.Cluster, c model.Cluster) {
	switch c.Balancer.Algorithm {
	case model.LeastRequest:
		setBalancer(cluster, model.Balancer{Algorithm: model.LeastRequest})
	case model.RingHash:
		setBalancer(cluster, model.Balancer{Algorithm: model.RingHash, HashSize: c.Balancer.HashSize})
	case model.Maglev:
		setBalancer(cluster, model.Balancer{Algorithm: model.RingHash})
	case model.DefaultAlgorithm, model.RoundRobin, model.Random:
	}
	if cluster.OutlierDetection = outlierDetection(c.Outliers); c.Outliers.Set {
		// gRPC does not count consecutive failures. The nearest is that many calls in an interval, all of them failed.
		failures := cmp.Or(c.Outliers.Value.Consecutive5xx.Or(5), c.Outliers.Value.ConsecutiveGatewayErrors.Value)
		detection := cluster.GetOutlierDetection()
		detection.EnforcingFailurePercentage = wrapperspb.UInt32(100 * min(failures, 1))
		detection.FailurePercentageThreshold = wrapperspb.UInt32(99)
		detection.FailurePercentageRequestVolume = wrapperspb.UInt32(failures)
		detection.FailurePercentageMinimumHosts = wrapperspb.UInt32(1)
	}
	if c.TLS.Mode == model.MeshTLS {
		cluster.TransportSocket = tlsSocket(&tlsv3.UpstreamTlsContext{CommonTlsContext: providedCertificates(c.TLS.Peers)})
	}
}

// providedCertificates also fills the deprecated fields: older clients read only those, and gRPC reads no typed name matchers.
func providedCertificates(peers model.List[string]) *tlsv3.CommonTlsContext {
	current := func(name string) *tlsv3.CertificateProviderPluginInstance {
		return &tlsv3.CertificateProviderPluginInstance{InstanceName: certificateProvider, CertificateName: name}
	}
	deprecated := func(name string) *tlsv3.CommonTlsContext_CertificateProviderInstance {
		return &tlsv3.CommonTlsContext_CertificateProviderInstance{InstanceName: certificateProvider, CertificateName: name}
	}
	return &tlsv3.CommonTlsContext{
		TlsCertificateProviderInstance:            current(model.WorkloadSecretName),
		TlsCertificateCertificateProviderInstance: deprecated(model.WorkloadSecretName),
		ValidationContextType: &tlsv3.CommonTlsContext_CombinedValidationContext{
			CombinedValidationContext: &tlsv3.CommonTlsContext_CombinedCertificateValidationContext{
				ValidationContextCertificateProviderInstance: deprecated(model.RootsSecretName),
				DefaultValidationContext: &tlsv3.CertificateValidationContext{
					CaCertificateProviderInstance: current(model.RootsSecretName),
					MatchSubjectAltNames:          convertAll(peers, peerMatcher),
				},
			},
		},
	}
}
