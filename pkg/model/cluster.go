package model

import (
	"net/netip"
	"strconv"
	"time"
)

// The clusters that every sidecar has.
const (
	BlackHoleCluster          = "BlackHoleCluster"
	PassthroughCluster        = "PassthroughCluster"
	InboundPassthroughCluster = "InboundPassthroughCluster"
)

// OutboundClusterName returns the name of the cluster for a port and subset of a host.
func OutboundClusterName(host Host, port uint32, subset string) string {
	return "outbound|" + strconv.FormatUint(uint64(port), 10) + "|" + subset + "|" + string(host)
}

// Cluster is a group of endpoints, and the way to talk to them.
type Cluster struct {
	Name       string
	Protocol   Protocol
	Resolution Resolution
	// Query finds the endpoints of a Discovered cluster. Without one, Endpoints are all there are.
	Query     EndpointQuery
	Endpoints List[Endpoint]
	// Source is the local address of connections, if it matters.
	Source netip.Addr
	// Port replaces the port that the client dialled, for an OriginalDestination cluster.
	Port       uint32
	DNSRefresh time.Duration
	Balancer   Balancer
	Pool       Pool
	Outliers   Optional[Outliers]
	TLS        ClientTLS
}

// Discovers reports whether the cluster's endpoints are a resource of their own.
func (c *Cluster) Discovers() bool { return c.Query != EndpointQuery{} }

// AnnouncesHTTP reports whether the cluster's TLS tells the mesh's proxies to expect HTTP, unless a chain says otherwise.
func (c *Cluster) AnnouncesHTTP() bool {
	return (c.TLS.Mode == MeshTLS || c.TLS.Mode == AutoTLS) && (c.Protocol == Sniffed || c.Protocol == HTTP)
}

// Algorithm is a way to balance load.
type Algorithm uint8

// Algorithms. The default is least request for Envoy and round robin for gRPC.
const (
	DefaultAlgorithm Algorithm = iota
	LeastRequest
	RoundRobin
	Random
	RingHash
	Maglev
)

// Balancer says how an endpoint is chosen.
type Balancer struct {
	Algorithm Algorithm
	// HashSize is the least size of a ring, or the size of a Maglev table.
	HashSize uint64
	// Hash goes into the routes to the cluster.
	Hash   HashKey
	Warmup Warmup
}

// HashKey is the part of a request that consistent hashing looks at. At most one source is set.
type HashKey struct {
	Header, QueryParameter string
	SourceIP               bool
	Cookie                 Cookie
}

// Cookie is a cookie to hash. If it has a TTL, the proxy sets it when it is missing.
type Cookie struct {
	Name, Path string
	TTL        Optional[time.Duration]
	Attributes List[Pair]
}

// Warmup ramps up the traffic to a new endpoint.
type Warmup struct {
	Window                     time.Duration
	MinimumPercent, Aggression Optional[float64]
}

// Pool holds the limits and timeouts of connections to a cluster. Zero means unlimited, or the default.
type Pool struct {
	ConnectTimeout, MaxConnectionAge time.Duration
	HTTPIdleTimeout, TCPIdleTimeout  Optional[time.Duration]
	Keepalive                        Optional[Keepalive]

	MaxConnections, MaxPendingRequests, MaxRequests, MaxRetries uint32
	MaxRequestsPerConnection, MaxConcurrentStreams              uint32

	UpgradeToHTTP2, UseClientProtocol bool
}

// Keepalive holds TCP keepalive settings. Zero leaves the system's.
type Keepalive struct {
	Probes         uint32
	Time, Interval time.Duration
}

// Outliers says when a failing endpoint is ejected.
type Outliers struct {
	Consecutive5xx, ConsecutiveGatewayErrors, ConsecutiveLocalFailures Optional[uint32]
	SplitLocalErrors                                                   bool
	Interval, BaseEjectionTime                                         time.Duration
	MaxEjectionPercent, MinHealthPercent                               uint32
}
