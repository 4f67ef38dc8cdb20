package model

import (
	"net/netip"
	"time"
)

// Guard holds the checks that a request must pass before its route acts, in the order of the fields.
type Guard struct {
	Sources Sources
	Limits  List[RateLimit]
	Basic   BasicAuth
	Check   ExternalAuth
	// MaxBodyBytes is zero for no limit.
	MaxBodyBytes uint64
}

// Sources restricts clients by address. An empty Allow admits all that Deny does not name.
type Sources struct {
	Allow, Deny List[netip.Prefix]
}

// RateLimit lets each client address make Requests in each Period, and save up to Burst of them.
type RateLimit struct {
	Requests, Burst uint32
	Period          time.Duration
}

// BasicAuth asks for a password, if it has users.
type BasicAuth struct {
	Realm string
	// Users has a line "name:{SHA}hash" for each.
	Users string `json:"-"`
}

// ExternalAuth asks a service about each request, if it has a cluster. Any 2xx answer lets the request pass.
//
// Path and SignIn may hold the variables $scheme, $host, $http_host, $request_uri and $escaped_request_uri.
type ExternalAuth struct {
	Cluster, Method, Host, Path string
	// Headers are copied from the answer to the request, in place of any that the client sent.
	Headers List[string]
	// SignIn is where a client is sent after a 401.
	SignIn string
}
