package model

import (
	"net/netip"
	"time"
)

// Direction is the way that traffic goes through a listener.
type Direction uint8

// Directions.
const (
	Outbound Direction = iota
	Inbound
	// Edge traffic enters the mesh at a gateway.
	Edge
)

// Binding says how connections reach a listener.
type Binding uint8

// Bindings.
const (
	// Bound listeners have a socket that clients dial.
	Bound Binding = iota
	// Virtual listeners have no socket. A Dispatching listener hands them connections.
	Virtual
	// Dispatching listeners take redirected connections, and hand each to the listener of the address that was dialled.
	Dispatching
	// Capturing listeners take redirected connections, and choose a chain by the address that was dialled.
	Capturing
	// Transparent listeners are Capturing ones behind a TPROXY rule.
	Transparent
)

// Listener accepts connections, and gives each to the chain that matches it best.
type Listener struct {
	Name      string
	Addresses List[netip.Addr]
	Port      uint32
	Direction Direction
	Binding   Binding
	Chains    List[Chain]
	// Fallback takes the connections that no chain matches. Without it they are closed.
	Fallback Optional[Chain]
	Options  ListenerOptions
	Access   Access
}

// ListenerOptions are the mesh-wide settings of listeners.
type ListenerOptions struct {
	// SniffTimeout is zero to wait for the first bytes forever.
	SniffTimeout time.Duration
	Paths        PathNormalization
	// AccessLog is the file to which requests are logged, if any.
	AccessLog string
	// TrustedHops is the number of proxies in front of a gateway whose X-Forwarded-For is believed.
	TrustedHops uint32
}

// PathNormalization is how far a path is normalised before anything matches it. Each includes the one before.
type PathNormalization uint8

// Degrees of normalisation.
const (
	RawPaths PathNormalization = iota
	ResolveDots
	MergeSlashes
	DecodeSlashes
)

// Chain handles the connections that it matches: as HTTP, else as TCP to its backends, else by closing them.
type Chain struct {
	Name     string
	Match    ChainMatch
	TLS      ServerTLS
	HTTP     Optional[HTTPHandler]
	Backends List[Backend]
	// SourceAffinity keeps the TCP connections of one client on one endpoint.
	SourceAffinity bool
	IdleTimeout    Optional[time.Duration]
	// MaxAge is zero for TCP connections that may last for ever.
	MaxAge time.Duration
	// OpaqueToMesh tells a backend's proxy that this is not HTTP, in case it sniffs the port.
	OpaqueToMesh bool
}

// HTTPHandler routes requests by a route table, or by routes of its own.
type HTTPHandler struct {
	Table  string
	Inline VirtualHost
}

// Opening is what a connection's first bytes show.
type Opening uint8

// Openings.
const (
	AnyOpening Opening = iota
	PlainOpening
	PlainHTTPOpening
	TLSOpening
	// MeshOpening is TLS from another proxy of the mesh, which announces what it carries.
	MeshOpening
	MeshHTTPOpening
	MeshTCPOpening
)

// ChainMatch holds the conditions of a chain. Its zero fields match everything.
// Each is a single value, so two matches overlap only if they are equal.
type ChainMatch struct {
	Port        uint32
	Destination netip.Prefix
	ServerName  Host
	Opening     Opening
}
