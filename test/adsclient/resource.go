package adsclient

import (
	"cmp"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// Type is a kind of xDS resource.
type Type int

// The types, in the order in which Envoy subscribes to them.
const (
	CDS Type = iota
	EDS
	LDS
	RDS
	VHDS
	typeCount
)

var typeURLs = [typeCount]string{
	CDS:  "type.googleapis.com/envoy.config.cluster.v3.Cluster",
	EDS:  "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment",
	LDS:  "type.googleapis.com/envoy.config.listener.v3.Listener",
	RDS:  "type.googleapis.com/envoy.config.route.v3.RouteConfiguration",
	VHDS: "type.googleapis.com/envoy.config.route.v3.VirtualHost",
}

func (t Type) String() string {
	return [...]string{"CDS", "EDS", "LDS", "RDS", "VHDS"}[t]
}

// name is an interned resource name. Its slot is its index in every client's table for the type.
type name struct {
	text string
	slot int
}

// resource is one version of a resource. Clients share it, so it never changes.
type resource struct {
	name    *name
	version string        // delta only
	message proto.Message // a route table's virtual hosts are kept apart, so that tables share them

	// digest tells whether a cluster has changed. Its bytes do not: a server may write maps in any order.
	digest uint64

	// needs names a cluster's endpoints, a listener's route tables or a virtual host's clusters.
	needs []*name

	hosts      []*resource // a route table's inline virtual hosts
	hostByName map[*name]*resource
	usesVHDS   bool  // of a route table
	table      *name // the route table that a VHDS host's name points to
}

// decodeMessage returns a resource's message and name, and the names of what it needs.
func decodeMessage(t Type, data []byte) (message proto.Message, name string, needs []string, err error) {
	switch t {
	case CDS:
		cluster := new(clusterv3.Cluster)
		err = proto.Unmarshal(data, cluster)
		if cluster.GetType() == clusterv3.Cluster_EDS {
			needs = []string{cmp.Or(cluster.GetEdsClusterConfig().GetServiceName(), cluster.GetName())}
		}
		return cluster, cluster.GetName(), needs, err
	case EDS:
		endpoints := new(endpointv3.ClusterLoadAssignment)
		err = proto.Unmarshal(data, endpoints)
		return endpoints, endpoints.GetClusterName(), nil, err
	case LDS:
		listener := new(listenerv3.Listener)
		if err = proto.Unmarshal(data, listener); err == nil {
			needs, err = routeTablesOf(listener)
		}
		return listener, listener.GetName(), needs, err
	case RDS:
		table := new(routev3.RouteConfiguration)
		err = proto.Unmarshal(data, table)
		return table, table.GetName(), nil, err
	default:
		host := new(routev3.VirtualHost)
		err = proto.Unmarshal(data, host)
		return host, host.GetName(), ClustersOf(host), err
	}
}

// needed returns the type that resources of type t refer to.
func (t Type) needed() Type {
	switch t {
	case CDS:
		return EDS
	case LDS:
		return RDS
	default:
		return CDS
	}
}

func routeTablesOf(listener *listenerv3.Listener) ([]string, error) {
	configs := []*anypb.Any{listener.GetApiListener().GetApiListener()}
	for _, chain := range append([]*listenerv3.FilterChain{listener.GetDefaultFilterChain()}, listener.GetFilterChains()...) {
		for _, filter := range chain.GetFilters() {
			configs = append(configs, filter.GetTypedConfig())
		}
	}
	var tables []string
	for _, config := range configs {
		manager := new(hcmv3.HttpConnectionManager)
		if !config.MessageIs(manager) {
			continue
		}
		if err := config.UnmarshalTo(manager); err != nil {
			return nil, err
		}
		if rds := manager.GetRds(); rds != nil {
			tables = append(tables, rds.GetRouteConfigName())
		}
	}
	return tables, nil
}

// ClustersOf returns the clusters that a virtual host's routes lead to, in order.
func ClustersOf(host *routev3.VirtualHost) []string {
	var clusters []string
	for _, route := range host.GetRoutes() {
		if cluster := route.GetRoute().GetCluster(); cluster != "" {
			clusters = append(clusters, cluster)
		}
		for _, weighted := range route.GetRoute().GetWeightedClusters().GetClusters() {
			clusters = append(clusters, weighted.GetName())
		}
	}
	return clusters
}

// tableOf cuts a VHDS name at its last slash, as Envoy does.
func tableOf(hostName string) string {
	return hostName[:max(0, strings.LastIndexByte(hostName, '/'))]
}
