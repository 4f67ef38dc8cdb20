package validation

import (
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	core "k8s.io/api/core/v1"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// DefaultMeshConfigName names the ConfigMap with the settings of the default revision.
const DefaultMeshConfigName = "istio"

// checkMeshConfig checks the settings that reach proxies. One bad value would reach them all.
func checkMeshConfig(configMap *core.ConfigMap) []model.Problem {
	root := rootField(configMap)
	config, undecoded := object.MeshConfig(configMap.Data["mesh"])
	for _, problem := range undecoded {
		root.child(problem.Field).add(problem.Severity, problem.Message)
	}
	f := root.child("data.mesh")
	checkOptionalPort(f.child("proxyListenPort"), config.GetProxyListenPort())
	checkOptionalPort(f.child("proxyInboundListenPort"), config.GetProxyInboundListenPort())
	checkDuration(f.child("connectTimeout"), config.GetConnectTimeout())
	checkDurationOrZero(f.child("protocolDetectionTimeout"), config.GetProtocolDetectionTimeout())
	if rate := config.GetDnsRefreshRate(); rate != nil && rate.AsDuration() <= time.Millisecond {
		f.child("dnsRefreshRate").errorf("must be above 1ms")
	}
	checkKeepalive(f.child("tcpKeepalive"), config.GetTcpKeepalive())
	if retries := config.GetDefaultHttpRetryPolicy(); retries != nil {
		checkRetries(f.child("defaultHttpRetryPolicy"), retries)
	}
	checkSingleLine(f.child("accessLogFile"), config.GetAccessLogFile())
	checkCipherSuites(f.child("meshMTLS.cipherSuites"), config.GetMeshMTLS().GetCipherSuites())
	checkExportTo(f.child("defaultServiceExportTo"), config.GetDefaultServiceExportTo(), true)
	checkExportTo(f.child("defaultVirtualServiceExportTo"), config.GetDefaultVirtualServiceExportTo(), true)
	checkExportTo(f.child("defaultDestinationRuleExportTo"), config.GetDefaultDestinationRuleExportTo(), true)
	if config.GetRootNamespace() != "" {
		checkDNSLabel(f.child("rootNamespace"), config.GetRootNamespace())
	}
	if config.GetTrustDomain() != "" {
		checkOwnTrustDomain(f.child("trustDomain"), config.GetTrustDomain())
	}
	for i, alias := range config.GetTrustDomainAliases() {
		checkOwnTrustDomain(f.child("trustDomainAliases").item(i), alias)
	}
	return root.report.problems
}

func checkOwnTrustDomain(f *field, name string) {
	if domain, err := spiffeid.TrustDomainFromString(name); err != nil || domain.Name() != name {
		f.errorf("%q is not a trust domain: use lower-case letters, digits, dots, dashes and underscores", name)
	}
}
