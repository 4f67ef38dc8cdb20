package model

import (
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Access says who may use a listener. The zero Access lets everyone in.
type Access struct {
	Tokens List[TokenRule]
	// Requests are checked on HTTP chains, and Connections on the others. Each check must pass, in order.
	Requests, Connections List[Check]
}

// Tests reports whether any rule has a test.
func (a Access) Tests(test Test) bool {
	return slices.ContainsFunc(slices.Concat(a.Requests.Items(), a.Connections.Items()), func(check Check) bool {
		return slices.ContainsFunc(check.Rules.Items(), func(rule Rule) bool { return rule.From.tests(test) || rule.To.tests(test) })
	})
}

// Action is what a check does with the calls that match its rules.
type Action uint8

// Actions, in the order in which they are taken.
const (
	// Consult leaves the calls to an authorizer. It comes before tokens are verified.
	Consult Action = iota
	// Audit marks the calls for access logs.
	Audit
	Deny
	// Allow denies all other calls.
	Allow
)

// Check is one step of authorization.
type Check struct {
	Action Action
	// DryRun counts what the check would do, and lets everything pass.
	DryRun     bool
	Rules      List[Rule]
	Authorizer Authorizer
}

// Rule matches the calls for which both of its conditions hold.
type Rule struct {
	Name string
	// From tests the caller and its request, and To what was called.
	From, To Condition
}

// Test is what a condition looks at.
type Test uint8

// Tests. The first three combine other conditions.
const (
	AllOf Test = iota
	AnyOf
	NoneOf

	// These are for either side of a rule.

	Header

	// These are for the From side.

	PeerIdentity
	PeerAddress
	// ClientAddress is where a request began, as far as trusted proxies tell.
	ClientAddress
	// Claim matches a claim of the verified token, or any item of one that is a list.
	Claim

	// These are for the To side.

	Path
	LocalAddress
	LocalPort
	ServerName
	// Metadata matches what a filter of the proxy has noted, as Claim does.
	Metadata
)

// Condition is a test and its operands. The zero Condition always holds.
type Condition struct {
	Test Test
	Of   List[Condition]
	// Name is a header's name, the path to a claim, or a filter's name and a key.
	Name    List[string]
	Pattern Pattern
	Range   netip.Prefix
	Port    uint32
}

func (c Condition) tests(test Test) bool {
	return c.Test == test || slices.ContainsFunc(c.Of.Items(), func(part Condition) bool { return part.tests(test) })
}

// Pattern is a text match that can also look at the end of a value, or overlook its case.
type Pattern struct {
	TextMatch
	// AtEnd turns a Prefix into a suffix.
	AtEnd, IgnoreCase bool
}

// Authorizer is a service that decides on calls, by Envoy's ext_authz protocols.
type Authorizer struct {
	Name, Cluster string
	Host          Host
	GRPC          bool
	Timeout       time.Duration
	// FailOpen lets calls pass when the service fails. Otherwise they get ErrorStatus.
	FailOpen    bool
	ErrorStatus uint32
	// Reroute chooses the route again after the service has changed headers.
	Reroute bool
	Body    BodyLimit

	// The rest is for HTTP services.

	PathPrefix   string
	AddedHeaders List[Pair]
	// These choose the headers that go to the service, and those of its answer that go on.
	ToService, ToBackend, ToAllowedClient, ToDeniedClient List[Pattern]
}

// BodyLimit says how much of a request's body an authorizer gets.
type BodyLimit struct {
	Bytes uint32
	// Truncate sends the start of a longer body, rather than refuse the request.
	Truncate, Raw bool
}

// TokenRule accepts the JSON Web Tokens of one issuer.
type TokenRule struct {
	Issuer    string
	Audiences List[string]
	Keys      KeySet
	// Required refuses requests that have no such token.
	Required bool

	// Headers are names, and the prefixes of their values. With no place given, a token is a bearer token.
	Headers             List[Pair]
	Parameters, Cookies List[string]

	// Forward leaves the token in the request.
	Forward       bool
	PayloadHeader string
	// ClaimHeaders are header names, and the claims that are copied to them.
	ClaimHeaders List[Pair]
	// ListClaims are strings that stand for the list of their words.
	ListClaims List[string]
}

// KeySet is a JSON Web Key Set, or where a proxy fetches one. The zero KeySet verifies nothing.
type KeySet struct {
	Inline       string `json:"-"`
	URL, Cluster string
	Timeout      time.Duration
}

// RoutedClaim reads the name by which a route matches a claim as if it were a header:
// "@request.auth.claims.a.b" or "@request.auth.claims[a][b]".
func RoutedClaim(header string) (path []string, ok bool) {
	const prefix = "@request.auth.claims"
	if len(header) < len(prefix) || !strings.EqualFold(header[:len(prefix)], prefix) {
		return nil, false
	}
	if dotted, found := strings.CutPrefix(header[len(prefix):], "."); found {
		return strings.Split(dotted, "."), true
	}
	return BracketedNames(header[len(prefix):]), true
}

// BracketedNames reads "[a][b]".
func BracketedNames(text string) []string {
	return strings.Split(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"), "][")
}
