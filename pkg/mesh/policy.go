package mesh

import (
	"cmp"
	"fmt"
	"time"

	networking "istio.io/api/networking/v1alpha3"

	"fairlead/pkg/model"
	"fairlead/pkg/store"
)

// policyLayer is a traffic policy, and where it is written.
type policyLayer struct {
	rule   *store.DestinationRule
	path   string
	policy *networking.TrafficPolicy
}

// policy is the traffic policy of one cluster. A block with a fault is left out, except for TLS.
type policy struct {
	balancer *networking.LoadBalancerSettings
	pool     *networking.ConnectionPoolSettings
	outliers *networking.OutlierDetection
	tls      *networking.ClientTLSSettings
	// tlsFrom is the rule that sets tls, or tries to.
	tlsFrom   model.Ref
	tlsFaulty bool
}

type policyBlocks interface {
	GetLoadBalancer() *networking.LoadBalancerSettings
	GetConnectionPool() *networking.ConnectionPoolSettings
	GetOutlierDetection() *networking.OutlierDetection
	GetTls() *networking.ClientTLSSettings
}

// forPort returns the layer's policy for a port. Port-level settings replace the rest, and inherit nothing.
func (l policyLayer) forPort(port uint32) (p policy) {
	if l.policy == nil {
		return p
	}
	var blocks policyBlocks = l.policy
	path := l.path
	for i, settings := range l.policy.GetPortLevelSettings() {
		if settings.GetPort().GetNumber() == port {
			blocks, path = settings, fmt.Sprintf("%s.portLevelSettings[%d]", l.path, i)
			break
		}
	}
	if !l.rule.Faulty(path + ".loadBalancer") {
		p.balancer = blocks.GetLoadBalancer()
	}
	if !l.rule.Faulty(path + ".connectionPool") {
		p.pool = blocks.GetConnectionPool()
	}
	if !l.rule.Faulty(path + ".outlierDetection") {
		p.outliers = blocks.GetOutlierDetection()
	}
	if p.tls, p.tlsFaulty = blocks.GetTls(), l.rule.Faulty(path+".tls"); p.tls != nil || p.tlsFaulty {
		p.tlsFrom = l.rule.Ref
	}
	return p
}

// under returns the policy with a subset's laid over it, block by block.
func (p policy) under(over policy) policy {
	p.balancer, p.pool, p.outliers = cmp.Or(over.balancer, p.balancer), cmp.Or(over.pool, p.pool), cmp.Or(over.outliers, p.outliers)
	if over.tlsFrom != (model.Ref{}) {
		p.tls, p.tlsFrom, p.tlsFaulty = over.tls, over.tlsFrom, over.tlsFaulty
	}
	return p
}

func (p policy) passesThrough() bool {
	return p.balancer.GetSimple() == networking.LoadBalancerSettings_PASSTHROUGH
}

var algorithms = map[string]model.Algorithm{
	"LEAST_CONN": model.LeastRequest, "LEAST_REQUEST": model.LeastRequest, "ROUND_ROBIN": model.RoundRobin, "RANDOM": model.Random,
}

//nolint:staticcheck // Users still write the deprecated fields.
func balancerOf(settings *networking.LoadBalancerSettings) model.Balancer {
	balancer := model.Balancer{
		Algorithm: algorithms[settings.GetSimple().String()],
		Warmup: model.Warmup{
			Window:         cmp.Or(settings.GetWarmup().GetDuration(), settings.GetWarmupDurationSecs()).AsDuration(),
			MinimumPercent: optional(settings.GetWarmup().GetMinimumPercent()),
			Aggression:     optional(settings.GetWarmup().GetAggression()),
		},
	}
	hash := settings.GetConsistentHash()
	if hash == nil {
		return balancer
	}
	balancer.Algorithm, balancer.HashSize = model.RingHash, cmp.Or(hash.GetRingHash().GetMinimumRingSize(), hash.GetMinimumRingSize())
	if hash.GetMaglev() != nil {
		balancer.Algorithm, balancer.HashSize = model.Maglev, hash.GetMaglev().GetTableSize()
	}
	cookie := hash.GetHttpCookie()
	balancer.Hash = model.HashKey{
		Header: hash.GetHttpHeaderName(), QueryParameter: hash.GetHttpQueryParameterName(), SourceIP: hash.GetUseSourceIp(),
		Cookie: model.Cookie{
			Name: cookie.GetName(), Path: cookie.GetPath(), TTL: optionalDuration(cookie.GetTtl()),
			Attributes: model.MapList(cookie.GetAttributes(),
				func(a *networking.LoadBalancerSettings_ConsistentHashLB_HTTPCookie_Attribute) model.Pair {
					return model.Pair{Key: a.GetName(), Value: a.GetValue()}
				}),
		},
	}
	return balancer
}

func poolOf(settings *networking.ConnectionPoolSettings, defaults model.Pool) model.Pool {
	tcp, http := settings.GetTcp(), settings.GetHttp()
	upgrade := http.GetH2UpgradePolicy()
	return model.Pool{
		ConnectTimeout:           cmp.Or(tcp.GetConnectTimeout().AsDuration(), defaults.ConnectTimeout),
		MaxConnectionAge:         tcp.GetMaxConnectionDuration().AsDuration(),
		TCPIdleTimeout:           optionalDuration(tcp.GetIdleTimeout()),
		HTTPIdleTimeout:          optionalDuration(cmp.Or(http.GetIdleTimeout(), tcp.GetIdleTimeout())),
		Keepalive:                cmp.Or(keepaliveOf(tcp.GetTcpKeepalive()), defaults.Keepalive),
		MaxConnections:           uint32(tcp.GetMaxConnections()),
		MaxPendingRequests:       uint32(http.GetHttp1MaxPendingRequests()),
		MaxRequests:              uint32(http.GetHttp2MaxRequests()),
		MaxRetries:               uint32(http.GetMaxRetries()),
		MaxRequestsPerConnection: uint32(http.GetMaxRequestsPerConnection()),
		MaxConcurrentStreams:     uint32(http.GetMaxConcurrentStreams()),
		UseClientProtocol:        http.GetUseClientProtocol(),
		UpgradeToHTTP2: upgrade == networking.ConnectionPoolSettings_HTTPSettings_UPGRADE ||
			upgrade == networking.ConnectionPoolSettings_HTTPSettings_DEFAULT && defaults.UpgradeToHTTP2,
	}
}

func keepaliveOf(k *networking.ConnectionPoolSettings_TCPSettings_TcpKeepalive) model.Optional[model.Keepalive] {
	if k == nil {
		return model.Optional[model.Keepalive]{}
	}
	return model.Some(model.Keepalive{Probes: k.GetProbes(), Time: k.GetTime().AsDuration(), Interval: k.GetInterval().AsDuration()})
}

func outliersOf(o *networking.OutlierDetection) model.Optional[model.Outliers] {
	if o == nil {
		return model.Optional[model.Outliers]{}
	}
	return model.Some(model.Outliers{
		Consecutive5xx:           optional(o.GetConsecutive_5XxErrors()),
		ConsecutiveGatewayErrors: optional(o.GetConsecutiveGatewayErrors()),
		ConsecutiveLocalFailures: optional(o.GetConsecutiveLocalOriginFailures()),
		SplitLocalErrors:         o.GetSplitExternalLocalOriginErrors(),
		Interval:                 cmp.Or(o.GetInterval().AsDuration(), 10*time.Second),
		BaseEjectionTime:         cmp.Or(o.GetBaseEjectionTime().AsDuration(), 30*time.Second),
		MaxEjectionPercent:       uint32(o.GetMaxEjectionPercent()),
		MinHealthPercent:         uint32(o.GetMinHealthPercent()),
	})
}
