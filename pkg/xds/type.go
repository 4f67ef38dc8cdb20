package xds

import (
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"
)

// Type is a kind of resource.
type Type uint8

// The types that are served.
const (
	Cluster Type = iota
	Endpoint
	Listener
	Route
	VirtualHost
	Secret
	NameTable
	typeCount
)

// typeRules are the ways in which the protocol treats one type.
type typeRules struct {
	label, url string
	// wildcard types can be subscribed to as a whole.
	wildcard bool
	// fullState types list everything in each state-of-the-world response, so omission deletes.
	fullState bool
	// empty makes the answer for an unknown name, for which a client would otherwise wait.
	empty func(name string) proto.Message
}

const urlPrefix = "type.googleapis.com/"

var rules = [typeCount]typeRules{
	Cluster:  {label: "cds", url: urlPrefix + "envoy.config.cluster.v3.Cluster", wildcard: true, fullState: true},
	Listener: {label: "lds", url: urlPrefix + "envoy.config.listener.v3.Listener", wildcard: true, fullState: true},
	Endpoint: {
		label: "eds", url: urlPrefix + "envoy.config.endpoint.v3.ClusterLoadAssignment",
		empty: func(name string) proto.Message { return &endpointv3.ClusterLoadAssignment{ClusterName: name} },
	},
	Route: {
		label: "rds", url: urlPrefix + "envoy.config.route.v3.RouteConfiguration",
		empty: func(name string) proto.Message { return &routev3.RouteConfiguration{Name: name} },
	},
	VirtualHost: {label: "vhds", url: urlPrefix + "envoy.config.route.v3.VirtualHost", wildcard: true},
	Secret:      {label: "sds", url: urlPrefix + "envoy.extensions.transport_sockets.tls.v3.Secret"},
	NameTable:   {label: "nds", url: urlPrefix + "istio.networking.nds.v1.NameTable", wildcard: true, fullState: true},
}

// String returns the short name of the type's discovery service, such as "cds".
func (t Type) String() string { return rules[t].label }

// URL returns the type URL.
func (t Type) URL() string { return rules[t].url }

func typeOf(url string) (Type, bool) {
	for t := range typeCount {
		if rules[t].url == url {
			return t, true
		}
	}
	return 0, false
}
