package validation

import (
	"math/big"
	"slices"
	"strings"

	api "istio.io/api/networking/v1alpha3"
)

const (
	maxRingSize    = 8 << 20
	maxMaglevTable = 5_000_010
)

var topologyLabels = []string{"topology.kubernetes.io/region", "topology.kubernetes.io/zone", "topology.istio.io/subzone"}

func checkLoadBalancer(f *field, balancer *api.LoadBalancerSettings, detectsOutliers bool) {
	if balancer == nil {
		return
	}
	checkConsistentHash(f.child("consistentHash"), balancer.GetConsistentHash())
	if f, utilization := f.child("backendUtilization"), balancer.GetBackendUtilization(); utilization != nil {
		checkDurationOrZero(f.child("weightStabilizationPeriod"), utilization.WeightStabilizationPeriod)
		checkDurationOrZero(f.child("weightExpirationPeriod"), utilization.WeightExpirationPeriod)
		checkDurationOrZero(f.child("weightUpdatePeriod"), utilization.WeightUpdatePeriod)
	}
	checkDuration(f.child("warmupDurationSecs"), balancer.WarmupDurationSecs) //nolint:staticcheck // Deprecated, but users still write it.
	if f, warmup := f.child("warmup"), balancer.Warmup; warmup != nil {
		f.child("duration").require(warmup.Duration != nil)
		checkDuration(f.child("duration"), warmup.Duration)
		checkRange(f.child("minimumPercent"), warmup.MinimumPercent.GetValue(), 0, 100)
		if positive := warmup.Aggression.GetValue() > 0; warmup.Aggression != nil && !positive {
			f.child("aggression").errorf("must be above 0")
		}
	}
	if f, locality := f.child("localityLbSetting"), balancer.LocalityLbSetting; locality != nil {
		checkDistribution(f.child("distribute"), locality.Distribute)
		checkFailover(f, locality.Failover, locality.FailoverPriority, detectsOutliers)
		if len(locality.Failover) > 0 {
			each(f.child("failoverPriority"), locality.FailoverPriority, checkNotTopologyLabel)
			if len(locality.Distribute) > 0 {
				f.child("failover").errorf("cannot be combined with distribute")
			}
		}
	}
	if f, zones := f.child("zoneAwareLbSetting"), balancer.ZoneAwareLbSetting; zones != nil {
		if balancer.LocalityLbSetting != nil {
			f.errorf("cannot be combined with localityLbSetting")
		}
		checkFailover(f, zones.Failover, zones.FailoverPriority, detectsOutliers)
		each(f.child("failoverPriority"), zones.FailoverPriority, checkNotTopologyLabel)
		if zones.MinClusterSize != nil && zones.MinClusterSize.Value == 0 {
			f.child("minClusterSize").errorf("must be above 0")
		}
	}
}

func checkConsistentHash(f *field, hash *api.LoadBalancerSettings_ConsistentHashLB) {
	if hash == nil {
		return
	}
	switch key := hash.HashKey.(type) {
	case *api.LoadBalancerSettings_ConsistentHashLB_HttpHeaderName:
		checkNotEmpty(f.child("httpHeaderName"), key.HttpHeaderName)
		checkSingleLine(f.child("httpHeaderName"), key.HttpHeaderName)
	case *api.LoadBalancerSettings_ConsistentHashLB_HttpQueryParameterName:
		checkNotEmpty(f.child("httpQueryParameterName"), key.HttpQueryParameterName)
	case *api.LoadBalancerSettings_ConsistentHashLB_HttpCookie:
		checkHashCookie(f.child("httpCookie"), key.HttpCookie)
	}
	checkRange(f.child("ringHash.minimumRingSize"), hash.GetRingHash().GetMinimumRingSize(), 0, maxRingSize)
	if f, size := f.child("minimumRingSize"), hash.MinimumRingSize; size != 0 { //nolint:staticcheck // Deprecated, but users still write it.
		f.warnf("is deprecated: use ringHash.minimumRingSize")
		checkRange(f, size, 0, maxRingSize)
		if hash.HashAlgorithm != nil {
			f.errorf("cannot be combined with ringHash or maglev")
		}
	}
	if maglev := hash.GetMaglev(); maglev != nil {
		// ProbablyPrime is exact for numbers of 64 bits.
		if size := maglev.TableSize; size > maxMaglevTable || !new(big.Int).SetUint64(size).ProbablyPrime(0) {
			f.child("maglev.tableSize").errorf("must be a prime up to %d, such as 65537, not %d", maxMaglevTable, size)
		}
	}
}

func checkHashCookie(f *field, cookie *api.LoadBalancerSettings_ConsistentHashLB_HTTPCookie) {
	checkPart := func(f *field, text string) {
		checkSingleLine(f, text)
		checkSize(f, text, maxHeaderSize)
	}
	f.child("name").require(cookie.GetName() != "")
	checkPart(f.child("name"), cookie.GetName())
	checkPart(f.child("path"), cookie.GetPath())
	checkDurationOrZero(f.child("ttl"), cookie.GetTtl())
	names := distinct[string]{}
	for f, attribute := range items(f.child("attributes"), cookie.GetAttributes()) {
		f.child("name").require(attribute.GetName() != "")
		names.check(f.child("name"), attribute.GetName())
		checkPart(f.child("name"), attribute.GetName())
		checkPart(f.child("value"), attribute.GetValue())
	}
}

type regionFailover interface {
	GetFrom() string
	GetTo() string
}

func checkFailover[F regionFailover](f *field, failovers []F, priorities []string, detectsOutliers bool) {
	if len(failovers)+len(priorities) > 0 && !detectsOutliers {
		f.warnf("failover needs outlierDetection in the same policy")
	}
	for f, failover := range items(f.child("failover"), failovers) {
		if failover.GetFrom() == failover.GetTo() {
			f.errorf("from and to must be different regions")
		}
		if strings.ContainsAny(failover.GetFrom()+failover.GetTo(), "/*") {
			f.errorf("from and to must be regions, without zones or wildcards")
		}
	}
}

func checkNotTopologyLabel(f *field, label string) {
	if slices.Contains(topologyLabels, label) {
		f.errorf("%q cannot be used here, because failover already orders localities", label)
	}
}

func checkDistribution(f *field, distribution []*api.LocalityLoadBalancerSetting_Distribute) {
	sources := localities{}
	for f, entry := range items(f, distribution) {
		sources.check(f.child("from"), entry.GetFrom())
		targets := localities{}
		var total uint64
		for locality, weight := range sorted(entry.GetTo()) {
			targets.check(f.child("to").key(locality), locality)
			checkRange(f.child("to").key(locality), weight, 1, 100)
			total += uint64(weight)
		}
		if total != 100 {
			f.child("to").errorf("the weights must add up to 100, not %d", total)
		}
	}
}

// localities is a tree of regions, zones and subzones, in which "*" stands for all that lies below a node.
type localities map[string]localities

// check adds a locality such as "region/zone/*", which must not overlap an earlier one.
func (l localities) check(f *field, locality string) {
	parts := strings.SplitN(locality, "/", 3)
	if slices.Contains(parts, "") || strings.Contains(strings.TrimSuffix(locality, "*"), "*") {
		f.errorf(`%q must be region, region/zone or region/zone/subzone, with "*" at most at its end`, locality)
		return
	}
	for i, part := range parts {
		if l["*"] != nil || l[part] != nil && i == len(parts)-1 {
			f.errorf("%q overlaps an earlier locality", locality)
			return
		}
		if l[part] == nil {
			l[part] = localities{}
		}
		l = l[part]
	}
	l["*"] = localities{}
}
