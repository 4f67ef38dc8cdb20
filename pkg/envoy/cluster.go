package envoy

import (
	"cmp"
	"math"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"fairlead/pkg/model"
)

// SeparatesEndpoints reports whether a cluster's endpoints are sent as a resource of their own.
// gRPC has no static clusters, so there even a cluster without endpoints has that resource.
func (d Dialect) SeparatesEndpoints(c model.Cluster) bool {
	return c.Discovers() || d.GRPC && c.Endpoints.Empty()
}

// Cluster builds a cluster.
func (d Dialect) Cluster(c model.Cluster) *clusterv3.Cluster {
	cluster := &clusterv3.Cluster{Name: c.Name, CircuitBreakers: circuitBreakers(c.Pool)}
	d.setDiscovery(cluster, c)
	if d.GRPC {
		completeGRPCCluster(cluster, c)
		return cluster
	}
	if name := d.statName(c.Name); name != c.Name {
		cluster.AltStatName = name
	}
	cluster.ConnectTimeout = durationIfSet(c.Pool.ConnectTimeout)
	cluster.TypedExtensionProtocolOptions = protocolOptions(c)
	cluster.OutlierDetection = outlierDetection(c.Outliers)
	if c.Resolution != model.OriginalDestination {
		setBalancer(cluster, c.Balancer)
		// In panic, Envoy uses unhealthy endpoints too. We send those that are not ready, so by default it never panics.
		cluster.CommonLbConfig = &clusterv3.Cluster_CommonLbConfig{
			HealthyPanicThreshold: &typev3.Percent{Value: float64(c.Outliers.Value.MinHealthPercent)},
		}
	}
	if c.Source.IsValid() {
		cluster.UpstreamBindConfig = &corev3.BindConfig{SourceAddress: addressOf(c.Source.String(), 0).GetSocketAddress()}
	}
	if keepalive := c.Pool.Keepalive; keepalive.Set {
		seconds := func(d time.Duration) *wrapperspb.UInt32Value { return uint32IfSet(uint32(math.Ceil(d.Seconds()))) }
		cluster.UpstreamConnectionOptions = &clusterv3.UpstreamConnectionOptions{TcpKeepalive: &corev3.TcpKeepalive{
			KeepaliveProbes: uint32IfSet(keepalive.Value.Probes),
			KeepaliveTime:   seconds(keepalive.Value.Time), KeepaliveInterval: seconds(keepalive.Value.Interval),
		}}
	}
	d.setClientTLS(cluster, c)
	return cluster
}

//nolint:staticcheck // The DNS fields that replace these need a newer Envoy than some users have.
func (d Dialect) setDiscovery(cluster *clusterv3.Cluster, c model.Cluster) {
	kind := clusterv3.Cluster_STATIC
	switch endpoints := c.Endpoints.Items(); {
	case d.SeparatesEndpoints(c):
		kind = clusterv3.Cluster_EDS
		cluster.EdsClusterConfig = &clusterv3.Cluster_EdsClusterConfig{EdsConfig: fromADS()}
	case c.Resolution == model.OriginalDestination:
		kind, cluster.LbPolicy = clusterv3.Cluster_ORIGINAL_DST, clusterv3.Cluster_CLUSTER_PROVIDED
		if c.Port != 0 {
			cluster.LbConfig = &clusterv3.Cluster_OriginalDstLbConfig_{
				OriginalDstLbConfig: &clusterv3.Cluster_OriginalDstLbConfig{UpstreamPortOverride: wrapperspb.UInt32(c.Port)},
			}
		}
	case len(endpoints) == 0:
	case c.Resolution == model.Discovered:
		cluster.LoadAssignment = LoadAssignment(c.Name, endpoints)
	default:
		if kind = clusterv3.Cluster_STRICT_DNS; c.Resolution == model.LogicalDNS || d.GRPC {
			kind, endpoints = clusterv3.Cluster_LOGICAL_DNS, endpoints[:1]
		}
		cluster.LoadAssignment = LoadAssignment(c.Name, endpoints)
		cluster.DnsLookupFamily = clusterv3.Cluster_V4_PREFERRED
		cluster.DnsRefreshRate, cluster.RespectDnsTtl = durationIfSet(c.DNSRefresh), true
	}
	cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: kind}
}

func setBalancer(cluster *clusterv3.Cluster, b model.Balancer) {
	slowStart := slowStartOf(b.Warmup)
	switch b.Algorithm {
	case model.DefaultAlgorithm, model.LeastRequest:
		if cluster.LbPolicy = clusterv3.Cluster_LEAST_REQUEST; slowStart != nil {
			cluster.LbConfig = &clusterv3.Cluster_LeastRequestLbConfig_{
				LeastRequestLbConfig: &clusterv3.Cluster_LeastRequestLbConfig{SlowStartConfig: slowStart},
			}
		}
	case model.RoundRobin:
		if cluster.LbPolicy = clusterv3.Cluster_ROUND_ROBIN; slowStart != nil {
			cluster.LbConfig = &clusterv3.Cluster_RoundRobinLbConfig_{
				RoundRobinLbConfig: &clusterv3.Cluster_RoundRobinLbConfig{SlowStartConfig: slowStart},
			}
		}
	case model.Random:
		cluster.LbPolicy = clusterv3.Cluster_RANDOM
	case model.RingHash:
		cluster.LbPolicy = clusterv3.Cluster_RING_HASH
		cluster.LbConfig = &clusterv3.Cluster_RingHashLbConfig_{
			RingHashLbConfig: &clusterv3.Cluster_RingHashLbConfig{MinimumRingSize: wrapperspb.UInt64(cmp.Or(b.HashSize, 1024))},
		}
	case model.Maglev:
		cluster.LbPolicy = clusterv3.Cluster_MAGLEV
		cluster.LbConfig = &clusterv3.Cluster_MaglevLbConfig_{
			MaglevLbConfig: &clusterv3.Cluster_MaglevLbConfig{TableSize: wrapperspb.UInt64(cmp.Or(b.HashSize, 65537))},
		}
	}
}

func slowStartOf(warmup model.Warmup) *clusterv3.Cluster_SlowStartConfig {
	if warmup.Window == 0 {
		return nil
	}
	return &clusterv3.Cluster_SlowStartConfig{
		SlowStartWindow:  durationpb.New(warmup.Window),
		Aggression:       &corev3.RuntimeDouble{DefaultValue: warmup.Aggression.Or(1), RuntimeKey: "fairlead.warmup_aggression"},
		MinWeightPercent: &typev3.Percent{Value: warmup.MinimumPercent.Or(10)},
	}
}

// circuitBreakers lifts the client's own limits, which are low enough to surprise.
func circuitBreakers(pool model.Pool) *clusterv3.CircuitBreakers {
	limit := func(n uint32) *wrapperspb.UInt32Value { return wrapperspb.UInt32(cmp.Or(n, math.MaxUint32)) }
	return &clusterv3.CircuitBreakers{Thresholds: []*clusterv3.CircuitBreakers_Thresholds{{
		MaxConnections: limit(pool.MaxConnections), MaxPendingRequests: limit(pool.MaxPendingRequests),
		MaxRequests: limit(pool.MaxRequests), MaxRetries: limit(pool.MaxRetries),
	}}}
}

func speaksHTTP2(c model.Cluster) bool {
	return c.Protocol == model.HTTP2 || c.Protocol == model.HTTP && c.Pool.UpgradeToHTTP2
}

func followsClient(c model.Cluster) bool {
	return c.Protocol == model.Sniffed || c.Pool.UseClientProtocol
}

func protocolOptions(c model.Cluster) map[string]*anypb.Any {
	options := &httpv3.HttpProtocolOptions{}
	if pool := c.Pool; pool.HTTPIdleTimeout.Set || pool.MaxConnectionAge != 0 || pool.MaxRequestsPerConnection != 0 {
		options.CommonHttpProtocolOptions = &corev3.HttpProtocolOptions{
			IdleTimeout:              optionalDuration(pool.HTTPIdleTimeout),
			MaxConnectionDuration:    durationIfSet(pool.MaxConnectionAge),
			MaxRequestsPerConnection: uint32IfSet(pool.MaxRequestsPerConnection),
		}
	}
	if t := c.TLS; t.Mode == model.OwnTLS && t.ServerName == "" {
		// Only the request knows which of a wildcard's hosts is meant.
		options.UpstreamHttpProtocolOptions = &corev3.UpstreamHttpProtocolOptions{AutoSni: true, AutoSanValidation: !t.SkipVerify && t.Peers.Empty()}
	}
	http1, http2 := &corev3.Http1ProtocolOptions{}, &corev3.Http2ProtocolOptions{MaxConcurrentStreams: uint32IfSet(c.Pool.MaxConcurrentStreams)}
	explicit := &httpv3.HttpProtocolOptions_ExplicitHttpConfig{}
	options.UpstreamProtocolOptions = &httpv3.HttpProtocolOptions_ExplicitHttpConfig_{ExplicitHttpConfig: explicit}
	switch {
	case followsClient(c):
		options.UpstreamProtocolOptions = &httpv3.HttpProtocolOptions_UseDownstreamProtocolConfig{
			UseDownstreamProtocolConfig: &httpv3.HttpProtocolOptions_UseDownstreamHttpConfig{HttpProtocolOptions: http1, Http2ProtocolOptions: http2},
		}
	case speaksHTTP2(c):
		explicit.ProtocolConfig = &httpv3.HttpProtocolOptions_ExplicitHttpConfig_Http2ProtocolOptions{Http2ProtocolOptions: http2}
	case options.CommonHttpProtocolOptions != nil || options.UpstreamHttpProtocolOptions != nil:
		explicit.ProtocolConfig = &httpv3.HttpProtocolOptions_ExplicitHttpConfig_HttpProtocolOptions{HttpProtocolOptions: http1}
	default:
		return nil
	}
	return httpOptions(options)
}

func httpOptions(options *httpv3.HttpProtocolOptions) map[string]*anypb.Any {
	return map[string]*anypb.Any{"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": pack(options)}
}

func outlierDetection(outliers model.Optional[model.Outliers]) *clusterv3.OutlierDetection {
	if !outliers.Set {
		return nil
	}
	o := outliers.Value
	// A threshold of zero turns its check off.
	threshold := func(count uint32) (_, enforcing *wrapperspb.UInt32Value) {
		return wrapperspb.UInt32(count), wrapperspb.UInt32(100 * min(count, 1))
	}
	detection := &clusterv3.OutlierDetection{
		Interval:         durationpb.New(o.Interval),
		BaseEjectionTime: durationpb.New(o.BaseEjectionTime),
		// Envoy refuses a base time above the maximum, whose default is this.
		MaxEjectionTime:                 durationpb.New(max(o.BaseEjectionTime, 300*time.Second)),
		MaxEjectionPercent:              uint32IfSet(o.MaxEjectionPercent),
		SplitExternalLocalOriginErrors:  o.SplitLocalErrors,
		EnforcingSuccessRate:            wrapperspb.UInt32(0),
		EnforcingLocalOriginSuccessRate: wrapperspb.UInt32(0),
	}
	detection.Consecutive_5Xx, detection.EnforcingConsecutive_5Xx = threshold(o.Consecutive5xx.Or(5))
	detection.ConsecutiveGatewayFailure, detection.EnforcingConsecutiveGatewayFailure = threshold(o.ConsecutiveGatewayErrors.Value)
	detection.ConsecutiveLocalOriginFailure, detection.EnforcingConsecutiveLocalOriginFailure = threshold(o.ConsecutiveLocalFailures.Or(5))
	return detection
}
