package validation

import (
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"fairlead/pkg/model"
)

// unsupported lists, by kind, the fields under spec that are valid but that Fairlead does not act on.
// A path passes through lists, and a step that ends in "?" may be taken or left out.
var unsupported = map[model.Kind][]string{
	"VirtualService": {
		"http.delegate",
		"http.match.statPrefix",
		"tcp.match.sourceSubnet",
	},
	"DestinationRule": {
		"subsets?.trafficPolicy.portLevelSettings?.tls.credentialName",
		"subsets?.trafficPolicy.portLevelSettings?.tls.caCertCredentialName",
		"subsets?.trafficPolicy.tunnel",
		"subsets?.trafficPolicy.proxyProtocol",
		"subsets?.trafficPolicy.retryBudget",
		"subsets?.trafficPolicy.portLevelSettings?.loadBalancer.localityLbSetting",
		"subsets?.trafficPolicy.portLevelSettings?.loadBalancer.zoneAwareLbSetting",
		"subsets?.trafficPolicy.portLevelSettings?.loadBalancer.backendUtilization",
		"subsets?.trafficPolicy.portLevelSettings?.connectionPool.http.http2KeepAlive",
		"subsets?.trafficPolicy.portLevelSettings?.outlierDetection.failurePercentageThreshold",
		"subsets?.trafficPolicy.portLevelSettings?.outlierDetection.outlierDetectionHttpErrorCodes",
	},
	"Gateway": {
		"servers.tls.alpnProtocols",
		"servers.tls.caCertCredentialName",
		"servers.tls.credentialNames",
		"servers.tls.ecdhCurves",
		"servers.tls.insecureSkipVerify",
		"servers.tls.tlsCertificates",
	},
	"Sidecar": {
		"inboundConnectionPool",
		"ingress.connectionPool",
		"ingress.tls",
		"outboundTrafficPolicy.egressProxy",
	},
}

func warnUnsupported(f *field, spec proto.Message) {
	for _, path := range unsupported[f.report.object.Kind] {
		warnIfSet(f, spec.ProtoReflect(), path, "has no effect: Fairlead does not act on this field")
	}
}

func warnIfSet(f *field, message protoreflect.Message, path, warning string) {
	step, rest, _ := strings.Cut(path, ".")
	name, optional := strings.CutSuffix(step, "?")
	if optional {
		warnIfSet(f, message, rest, warning)
	}
	descriptor := message.Descriptor().Fields().ByJSONName(name)
	switch {
	case !message.Has(descriptor):
	case rest == "":
		f.child(name).warnf("%s", warning)
	case descriptor.IsList():
		list := message.Get(descriptor).List()
		for i := range list.Len() {
			warnIfSet(f.child(name).item(i), list.Get(i).Message(), rest, warning)
		}
	default:
		warnIfSet(f.child(name), message.Get(descriptor).Message(), rest, warning)
	}
}
