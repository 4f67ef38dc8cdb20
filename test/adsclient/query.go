package adsclient

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"
)

// Synced returns nil if the server has answered all that the client has asked for and no cluster is warming.
func (c *Client) Synced() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for t := range typeCount {
		table := &c.state.tables[t]
		if !table.complete() && (table.active || !table.wildcard) {
			return awaitedError{t, table.awaited}
		}
	}
	return nil
}

type awaitedError struct {
	typ   Type
	names int
}

func (e awaitedError) Error() string {
	if e.names == 0 {
		return fmt.Sprintf("no %s response yet", e.typ)
	}
	return fmt.Sprintf("%d %s resources are awaited", e.names, e.typ)
}

// Err returns why a stream last ended, or nil if none has. A response that breaks the protocol ends its stream.
func (c *Client) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Streams returns how many streams the client has opened.
func (c *Client) Streams() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.streams
}

// TakeLog returns the responses that have come since it was last called.
func (c *Client) TakeLog() []Response {
	c.mu.Lock()
	defer c.mu.Unlock()
	log := c.log
	c.log = nil
	return log
}

// Held returns the resources of a type by name. Route tables are as [Client.RouteTable] gives them.
func (c *Client) Held(t Type) map[string]proto.Message {
	c.mu.Lock()
	defer c.mu.Unlock()
	held := map[string]proto.Message{}
	for r := range c.state.tables[t].all() {
		held[r.name.text] = c.state.whole(r)
	}
	return held
}

// Names returns the sorted names of the resources of a type.
func (c *Client) Names(t Type) []string {
	return slices.Sorted(maps.Keys(c.Held(t)))
}

// Cluster returns nil if the client does not hold it.
func (c *Client) Cluster(name string) *clusterv3.Cluster {
	return get[*clusterv3.Cluster](c, CDS, name)
}

// Endpoints returns nil if the client does not hold them.
func (c *Client) Endpoints(name string) *endpointv3.ClusterLoadAssignment {
	return get[*endpointv3.ClusterLoadAssignment](c, EDS, name)
}

// Listener returns nil if the client does not hold it.
func (c *Client) Listener(name string) *listenerv3.Listener {
	return get[*listenerv3.Listener](c, LDS, name)
}

// RouteTable returns a table with its inline and VHDS hosts, sorted by name, or nil if the client does not hold it.
func (c *Client) RouteTable(name string) *routev3.RouteConfiguration {
	return get[*routev3.RouteConfiguration](c, RDS, name)
}

func get[M proto.Message](c *Client, t Type, name string) (message M) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.state.tables[t].get(c.state.cache.lookup(t, name)); r != nil {
		message = c.state.whole(r).(M)
	}
	return message
}

// VirtualHost returns the host of a route table that lists exactly this domain, or nil. A gRPC client also takes
// the host "*", because each of its tables serves one target. The cost does not depend on the size of the table.
func (c *Client) VirtualHost(routeTable, domain string) *routev3.VirtualHost {
	c.mu.Lock()
	defer c.mu.Unlock()
	host := c.state.virtualHost(routeTable, domain)
	if host == nil && c.options.Protocol == GRPC {
		return c.state.virtualHost(routeTable, "*")
	}
	return host
}

func (s *state) virtualHost(routeTable, domain string) *routev3.VirtualHost {
	table := s.tables[RDS].get(s.cache.lookup(RDS, routeTable))
	if table == nil {
		return nil
	}
	for _, n := range s.cache.hostsWithDomain(domain) {
		r := s.tables[VHDS].get(n)
		if r == nil || r.table != table.name {
			r = table.hostByName[n]
		}
		if r == nil {
			continue
		}
		if host := r.message.(*routev3.VirtualHost); slices.Contains(host.GetDomains(), domain) {
			return host
		}
	}
	return nil
}

// whole returns a resource's message, with its hosts put back if it is a route table.
func (s *state) whole(r *resource) proto.Message {
	table, ok := r.message.(*routev3.RouteConfiguration)
	if !ok {
		return r.message
	}
	hosts := slices.Clone(r.hosts)
	for host := range s.tables[VHDS].all() {
		if host.table == r.name {
			hosts = append(hosts, host)
		}
	}
	slices.SortStableFunc(hosts, func(a, b *resource) int { return strings.Compare(a.name.text, b.name.text) })
	table = proto.CloneOf(table)
	for _, host := range hosts {
		table.VirtualHosts = append(table.VirtualHosts, host.message.(*routev3.VirtualHost))
	}
	return table
}

// AddressesOf returns the sorted "ip:port" of each endpoint, healthy or not.
func AddressesOf(endpoints *endpointv3.ClusterLoadAssignment) []string {
	var addresses []string
	for _, locality := range endpoints.GetEndpoints() {
		for _, endpoint := range locality.GetLbEndpoints() {
			socket := endpoint.GetEndpoint().GetAddress().GetSocketAddress()
			addresses = append(addresses, net.JoinHostPort(socket.GetAddress(), strconv.Itoa(int(socket.GetPortValue()))))
		}
	}
	slices.Sort(addresses)
	return addresses
}
