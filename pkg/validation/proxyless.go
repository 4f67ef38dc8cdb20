package validation

import (
	"google.golang.org/protobuf/proto"

	"fairlead/pkg/model"
)

// grpcLimits lists what gRPC's own xDS client does with the fields that it cannot honour. Paths are as in unsupported.
var grpcLimits = []struct {
	kind        model.Kind
	consequence string
	parent      string
	fields      []string
}{
	{"VirtualService", "fail the calls that this rule takes", "http", []string{"redirect", "directResponse"}},
	{"VirtualService", "never match this", "http.match", []string{"queryParams", "method", "authority", "scheme"}},
	{"VirtualService", "ignore this field", "http", []string{
		"rewrite", "mirror", "mirrors", "corsPolicy", "headers", "route.headers",
		"retries.perTryTimeout", "retries.retryRemoteLocalities", "retries.retryIgnorePreviousHosts",
	}},
	{"DestinationRule", "ignore this field", "subsets?.trafficPolicy.portLevelSettings?.connectionPool", []string{
		"tcp", "http.http1MaxPendingRequests", "http.maxRequestsPerConnection", "http.maxRetries", "http.idleTimeout", "http.maxConcurrentStreams",
	}},
	{"DestinationRule", "ignore this field", "subsets?.trafficPolicy.portLevelSettings?.loadBalancer", []string{
		"warmup", "warmupDurationSecs", "consistentHash.httpCookie", "consistentHash.useSourceIp", "consistentHash.httpQueryParameterName",
	}},
	{"DestinationRule", "use a ring hash instead", "subsets?.trafficPolicy.portLevelSettings?.loadBalancer", []string{"consistentHash.maglev"}},
	{"DestinationRule", "ignore this field", "subsets?.trafficPolicy.portLevelSettings?.outlierDetection", []string{
		"splitExternalLocalOriginErrors", "consecutiveLocalOriginFailures", "minHealthPercent",
	}},
}

// BeyondGRPC returns a warning for each field of an object's spec that a proxyless gRPC client cannot honour.
func BeyondGRPC(object model.Ref, spec proto.Message) []model.Problem {
	root := &field{report: &report{object: object}}
	for _, limit := range grpcLimits {
		if limit.kind != object.Kind {
			continue
		}
		for _, name := range limit.fields {
			warnIfSet(root.child("spec"), spec.ProtoReflect(), limit.parent+"."+name, "proxyless gRPC clients "+limit.consequence)
		}
	}
	return root.report.problems
}
