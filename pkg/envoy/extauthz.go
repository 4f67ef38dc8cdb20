package envoy

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	httpauthzv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_authz/v3"
	networkauthzv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/ext_authz/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"fairlead/pkg/model"
)

// requestAuthorizer consults an authorizer on the requests whose metadata matches.
func requestAuthorizer(a model.Authorizer, when *matcherv3.MetadataMatcher) *hcmv3.HttpFilter {
	config := &httpauthzv3.ExtAuthz{
		TransportApiVersion: corev3.ApiVersion_V3, FilterEnabledMetadata: when,
		FailureModeAllow: a.FailOpen, StatusOnError: &typev3.HttpStatus{Code: errorStatus(a.ErrorStatus)},
		ClearRouteCache: a.Reroute, AllowedHeaders: patternList(a.ToService),
	}
	if a.Body.Bytes > 0 {
		config.WithRequestBody = &httpauthzv3.BufferSettings{
			MaxRequestBytes: a.Body.Bytes, AllowPartialMessage: a.Body.Truncate, PackAsBytes: a.Body.Raw,
		}
	}
	if a.GRPC {
		config.Services = &httpauthzv3.ExtAuthz_GrpcService{GrpcService: authorizerService(a)}
	} else {
		config.Services = &httpauthzv3.ExtAuthz_HttpService{HttpService: &httpauthzv3.HttpService{
			ServerUri: httpURI("http://"+string(a.Host), a.Cluster, a.Timeout), PathPrefix: a.PathPrefix,
			AuthorizationRequest: &httpauthzv3.AuthorizationRequest{
				HeadersToAdd: convertAll(a.AddedHeaders,
					func(h model.Pair) *corev3.HeaderValue { return &corev3.HeaderValue{Key: h.Key, Value: h.Value} }),
			},
			AuthorizationResponse: &httpauthzv3.AuthorizationResponse{
				AllowedUpstreamHeaders:        patternList(a.ToBackend),
				AllowedClientHeadersOnSuccess: patternList(a.ToAllowedClient),
				AllowedClientHeaders:          patternList(a.ToDeniedClient),
			},
		}}
	}
	return httpFilter("envoy.filters.http.ext_authz", config)
}

// connectionAuthorizer consults a gRPC authorizer on the connections whose metadata matches.
func connectionAuthorizer(a model.Authorizer, when *matcherv3.MetadataMatcher) *listenerv3.Filter {
	return networkFilter("ext_authz", &networkauthzv3.ExtAuthz{
		StatPrefix: "tcp.", TransportApiVersion: corev3.ApiVersion_V3, FilterEnabledMetadata: when,
		FailureModeAllow: a.FailOpen, GrpcService: authorizerService(a),
	})
}

func authorizerService(a model.Authorizer) *corev3.GrpcService {
	return &corev3.GrpcService{
		TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: a.Cluster, Authority: string(a.Host)}},
		Timeout:         durationpb.New(a.Timeout),
	}
}

// errorStatus falls back on 403 for a status that Envoy has no name for, and would refuse the listener for.
func errorStatus(status uint32) typev3.StatusCode {
	if _, named := typev3.StatusCode_name[int32(status)]; !named || status == 0 {
		return typev3.StatusCode_Forbidden
	}
	return typev3.StatusCode(status)
}

func patternList(patterns model.List[model.Pattern]) *matcherv3.ListStringMatcher {
	if patterns.Empty() {
		return nil
	}
	return &matcherv3.ListStringMatcher{Patterns: convertAll(patterns, patternMatcher)}
}
