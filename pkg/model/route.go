package model

import "time"

// VirtualHost holds the routes for some domains of one route table.
type VirtualHost struct {
	Table   string
	Name    string
	Domains List[string]
	Routes  List[Route]
	// RequireTLS redirects plaintext requests to HTTPS.
	RequireTLS bool
}

// Route is one rule for HTTP requests. Exactly one of Forward, Redirect and Respond is set.
type Route struct {
	Name     string
	Match    Match
	Forward  Optional[Forward]
	Redirect Optional[Redirect]
	Respond  Optional[Response]
	Headers  HeaderEdits
	Fault    Fault
	CORS     Optional[CORS]
	Guard    Guard
}

// Comparison is a way to match text.
type Comparison uint8

// Comparisons.
const (
	// Any matches every value that is present.
	Any Comparison = iota
	Exact
	Prefix
	// Regex is an RE2 expression that must match the whole value.
	Regex
	// Segments matches a path and those below it. Its text does not end in a slash.
	Segments
)

// TextMatch matches a string.
type TextMatch struct {
	By   Comparison
	Text string
}

// FieldMatch matches a header or a query parameter.
type FieldMatch struct {
	Name string
	TextMatch
	// Invert matches a field that is absent or has another value.
	Invert bool
}

// Match holds the conditions of a route, all of which must hold. The zero Match takes every request.
type Match struct {
	Path           TextMatch
	IgnorePathCase bool
	Headers, Query List[FieldMatch]
}

// TakesAll reports whether no request gets past the match.
func (m Match) TakesAll() bool {
	allPaths := m.Path == TextMatch{} || m.Path == TextMatch{Prefix, "/"} || m.Path == TextMatch{Regex, ".*"}
	return allPaths && m.Headers.Empty() && m.Query.Empty()
}

// Forward sends a request to a backend.
type Forward struct {
	Backends List[Backend]
	// Timeout bounds the whole exchange, and IdleTimeout a pause in it. Each is zero for none.
	Timeout, IdleTimeout time.Duration
	Retry                Retry
	Rewrite              Rewrite
	Hash                 List[HashKey]
	Mirrors              List[Mirror]
	// Session, if it has a name, is a cookie that keeps a client on its endpoint for as long as that exists.
	Session Cookie
}

// Backend is a cluster and its share of the traffic.
type Backend struct {
	Cluster string
	Weight  uint32
	Headers HeaderEdits
}

// Retry says when a request is tried again. Zero attempts means never.
type Retry struct {
	Attempts uint32
	// On holds Envoy's retry conditions, and StatusCodes the responses that count as failures.
	On                     List[string]
	StatusCodes            List[uint32]
	PerTryTimeout, Backoff time.Duration
	// OtherHosts and OtherLocalities avoid where the earlier attempts went.
	OtherHosts, OtherLocalities bool
	// IdempotentOnly leaves out the methods that may do their work twice.
	IdempotentOnly bool
}

// Rewrite changes a request on its way to the backend.
type Rewrite struct {
	Host string
	// Prefix replaces the part of the path that was matched.
	Prefix string
	// Replacement replaces each match of Pattern in the path.
	Pattern, Replacement string
}

// Mirror sends a copy of some requests to a cluster.
type Mirror struct {
	Cluster string
	Percent float64
}

// Redirect answers with another location. Its empty parts are taken from the request.
type Redirect struct {
	Scheme, Host string
	Port         uint32
	// Path replaces the whole path, and Prefix the part that was matched.
	Path, Prefix string
	Status       uint32
}

// Response is an answer that the proxy gives itself.
type Response struct {
	Status uint32
	Body   string
}

// HeaderEdits change the headers of a request and of its response.
type HeaderEdits struct {
	Request, Response HeaderEdit
}

// HeaderEdit changes one set of headers. Values may hold Envoy's %VARIABLES%, so a plain percent sign is doubled.
type HeaderEdit struct {
	Set, Add List[Pair]
	Remove   List[string]
}

// Fault delays or fails a share of the requests.
type Fault struct {
	Delay                      time.Duration
	DelayPercent, AbortPercent float64
	HTTPStatus                 uint32
	GRPCStatus                 Optional[uint32]
}

// CORS is a policy for cross-origin requests.
type CORS struct {
	Origins                         List[TextMatch]
	Methods, Headers, ExposeHeaders List[string]
	MaxAge                          Optional[time.Duration]
	Credentials                     Optional[bool]
	// AnswerUnmatched keeps preflights of other origins from the backend.
	AnswerUnmatched bool
}
