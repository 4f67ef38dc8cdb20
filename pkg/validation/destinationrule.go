package validation

import (
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	api "istio.io/api/networking/v1alpha3"
)

// Linux refuses larger keepalive settings, and Envoy then fails each connection.
const (
	maxKeepaliveProbes = 127
	maxKeepaliveTime   = 32767 * time.Second
)

func checkDestinationRule(f *field, rule *api.DestinationRule) {
	checkHostPattern(f.child("host"), rule.Host)
	checkTrafficPolicy(f.child("trafficPolicy"), rule.TrafficPolicy)
	names := distinct[string]{}
	for f, subset := range items(f.child("subsets"), rule.Subsets) {
		checkDNSLabel(f.child("name"), subset.GetName())
		names.check(f.child("name"), subset.GetName())
		checkLabels(f.child("labels"), subset.GetLabels())
		checkTrafficPolicy(f.child("trafficPolicy"), subset.GetTrafficPolicy())
	}
	checkExportTo(f.child("exportTo"), rule.ExportTo, false)
	if rule.WorkloadSelector == nil {
		return
	}
	checkSelector(f.child("workloadSelector"), rule.WorkloadSelector)
	for f, namespace := range items(f.child("exportTo"), rule.ExportTo) {
		if namespace != "." && namespace != f.namespace() {
			f.errorf("a rule with a workloadSelector cannot be exported beyond its own namespace")
		}
	}
}

func checkTrafficPolicy(f *field, policy *api.TrafficPolicy) {
	if policy == nil {
		return
	}
	if isEmptyPolicy(policy) && len(policy.PortLevelSettings) == 0 &&
		policy.Tunnel == nil && policy.ProxyProtocol == nil && policy.RetryBudget == nil {
		f.errorf("must set something")
	}
	checkPortPolicy(f, policy)
	checkCount(f.child("portLevelSettings"), len(policy.PortLevelSettings), 4096)
	for f, policy := range items(f.child("portLevelSettings"), policy.PortLevelSettings) {
		f.child("port").require(policy.GetPort() != nil)
		if isEmptyPolicy(policy) {
			f.errorf("must set something beside the port")
		}
		checkPortPolicy(f, policy)
	}
	if f, tunnel := f.child("tunnel"), policy.Tunnel; tunnel != nil {
		if policy.ProxyProtocol != nil {
			f.errorf("cannot be combined with proxyProtocol")
		}
		if tunnel.Protocol != "" {
			checkOneOf(f.child("protocol"), tunnel.Protocol, "CONNECT", "POST")
		}
		if !isIP(tunnel.TargetHost) {
			checkDomain(f.child("targetHost"), tunnel.TargetHost)
		}
		checkPort(f.child("targetPort"), tunnel.TargetPort)
	}
	checkRange(f.child("retryBudget.percent"), policy.RetryBudget.GetPercent().GetValue(), 0, 100)
	checkDurationOrZero(f.child("retryBudget.budgetInterval"), policy.RetryBudget.GetBudgetInterval())
}

// portPolicy is the part of a traffic policy that may also be set for one port.
type portPolicy interface {
	GetLoadBalancer() *api.LoadBalancerSettings
	GetConnectionPool() *api.ConnectionPoolSettings
	GetOutlierDetection() *api.OutlierDetection
	GetTls() *api.ClientTLSSettings
}

func isEmptyPolicy(p portPolicy) bool {
	return p.GetLoadBalancer() == nil && p.GetConnectionPool() == nil && p.GetOutlierDetection() == nil && p.GetTls() == nil
}

func checkPortPolicy(f *field, policy portPolicy) {
	checkLoadBalancer(f.child("loadBalancer"), policy.GetLoadBalancer(), policy.GetOutlierDetection() != nil)
	checkConnectionPool(f.child("connectionPool"), policy.GetConnectionPool())
	checkOutlierDetection(f.child("outlierDetection"), policy.GetOutlierDetection())
	checkClientTLS(f.child("tls"), policy.GetTls())
}

func checkConnectionPool(f *field, pool *api.ConnectionPoolSettings) {
	if pool == nil {
		return
	}
	if pool.Tcp == nil && pool.Http == nil {
		f.errorf("needs tcp or http")
	}
	if f, tcp := f.child("tcp"), pool.Tcp; tcp != nil {
		checkNotNegative(f.child("maxConnections"), tcp.MaxConnections)
		checkDuration(f.child("connectTimeout"), tcp.ConnectTimeout)
		checkDuration(f.child("maxConnectionDuration"), tcp.MaxConnectionDuration)
		if idle := tcp.IdleTimeout.AsDuration(); idle < 0 || idle >= time.Millisecond { // less turns the timeout off
			checkDuration(f.child("idleTimeout"), tcp.IdleTimeout)
		}
		checkKeepalive(f.child("tcpKeepalive"), tcp.TcpKeepalive)
	}
	if f, http := f.child("http"), pool.Http; http != nil {
		checkNotNegative(f.child("http1MaxPendingRequests"), http.Http1MaxPendingRequests)
		checkNotNegative(f.child("http2MaxRequests"), http.Http2MaxRequests)
		checkNotNegative(f.child("maxRequestsPerConnection"), http.MaxRequestsPerConnection)
		checkNotNegative(f.child("maxRetries"), http.MaxRetries)
		checkNotNegative(f.child("maxConcurrentStreams"), http.MaxConcurrentStreams)
		checkDuration(f.child("idleTimeout"), http.IdleTimeout)
		if http.UseClientProtocol && http.H2UpgradePolicy == api.ConnectionPoolSettings_HTTPSettings_UPGRADE {
			f.child("useClientProtocol").errorf("cannot be combined with the h2UpgradePolicy UPGRADE")
		}
		if f, keepalive := f.child("http2KeepAlive"), http.Http2KeepAlive; keepalive != nil {
			f.child("interval").require(keepalive.Interval != nil)
			checkDuration(f.child("interval"), keepalive.Interval)
			f.child("timeout").require(keepalive.Timeout != nil)
			checkDuration(f.child("timeout"), keepalive.Timeout)
		}
	}
}

func checkKeepalive(f *field, keepalive *api.ConnectionPoolSettings_TCPSettings_TcpKeepalive) {
	checkRange(f.child("probes"), keepalive.GetProbes(), 0, maxKeepaliveProbes)
	checkKeepaliveTime(f.child("time"), keepalive.GetTime())
	checkKeepaliveTime(f.child("interval"), keepalive.GetInterval())
}

func checkKeepaliveTime(f *field, d *durationpb.Duration) {
	checkDuration(f, d)
	if d.AsDuration() > maxKeepaliveTime {
		f.errorf("must be at most %v, which is the limit of Linux", maxKeepaliveTime)
	}
}

func checkOutlierDetection(f *field, outlier *api.OutlierDetection) {
	if outlier == nil {
		return
	}
	checkDuration(f.child("interval"), outlier.Interval)
	checkDuration(f.child("baseEjectionTime"), outlier.BaseEjectionTime)
	checkRange(f.child("maxEjectionPercent"), outlier.MaxEjectionPercent, 0, 100)
	checkRange(f.child("minHealthPercent"), outlier.MinHealthPercent, 0, 100)
	checkRange(f.child("failurePercentageThreshold"), outlier.FailurePercentageThreshold.GetValue(), 0, 100)
	for f, status := range items(f.child("outlierDetectionHttpErrorCodes"), outlier.OutlierDetectionHttpErrorCodes) {
		checkRange(f, status, 100, 599)
	}
	if outlier.ConsecutiveLocalOriginFailures.GetValue() > 0 && !outlier.SplitExternalLocalOriginErrors {
		f.child("consecutiveLocalOriginFailures").errorf("requires splitExternalLocalOriginErrors")
	}
	if outlier.ConsecutiveErrors != 0 { //nolint:staticcheck // Deprecated, but users still write it.
		f.child("consecutiveErrors").warnf("is deprecated, and has no effect: use consecutiveGatewayErrors or consecutive5xxErrors")
	}
}

func checkClientTLS(f *field, tls *api.ClientTLSSettings) {
	if tls == nil {
		return
	}
	if path, ok := strings.CutPrefix(tls.CredentialName, "configmap://"); ok {
		if namespace, name, _ := strings.Cut(path, "/"); namespace != f.namespace() || name == "" {
			f.child("credentialName").errorf("must be configmap://%s/NAME, in this object's namespace", f.namespace())
		}
	}
	simple, mutual := tls.Mode == api.ClientTLSSettings_SIMPLE, tls.Mode == api.ClientTLSSettings_MUTUAL
	if tls.Mode != api.ClientTLSSettings_DISABLE {
		checkSize(f.child("sni"), tls.Sni, maxDomainLength)
		checkSingleLine(f.child("sni"), tls.Sni)
	}
	if !simple && !mutual {
		return
	}
	// In MUTUAL mode a credential is needed for the client's own certificate, so it implies no verification.
	verifies := tls.CaCertificates != "" || len(tls.SubjectAltNames) > 0 || simple && tls.CredentialName != ""
	if verifies && tls.InsecureSkipVerify.GetValue() {
		f.child("insecureSkipVerify").errorf("cannot be combined with a CA or subjectAltNames to verify against")
	}
	switch {
	case tls.CredentialName != "":
		if tls.ClientCertificate+tls.PrivateKey+tls.CaCertificates+tls.CaCrl != "" {
			f.child("credentialName").errorf("cannot be combined with clientCertificate, privateKey, caCertificates or caCrl")
		}
	case mutual:
		f.child("clientCertificate").require(tls.ClientCertificate != "")
		f.child("privateKey").require(tls.PrivateKey != "")
	}
}
