package envoy

import (
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"fairlead/pkg/model"
)

// maxResponseBody is the largest body that a route may answer with.
const maxResponseBody = 1 << 20

// RouteTable builds a route table without its virtual hosts. [Dialect.TableHosts] may be appended to its bytes.
func RouteTable(name string) *routev3.RouteConfiguration {
	return &routev3.RouteConfiguration{
		Name:                           name,
		IgnorePortInHostMatching:       true,
		MaxDirectResponseBodySizeBytes: wrapperspb.UInt32(maxResponseBody),
	}
}

// TableHosts builds a route table that has nothing but virtual hosts.
func (d Dialect) TableHosts(hosts model.List[model.VirtualHost]) *routev3.RouteConfiguration {
	return &routev3.RouteConfiguration{VirtualHosts: convertAll(hosts, d.virtualHost)}
}

// HostlessRouteTable builds a route table whose virtual hosts are sent one by one.
func HostlessRouteTable(name string) *routev3.RouteConfiguration {
	table := RouteTable(name)
	table.Vhds = &routev3.Vhds{ConfigSource: fromADS()}
	return table
}

// SeparateHost builds a virtual host for a [HostlessRouteTable]. Envoy finds its table by the start of its
// name, and removes it by that name too.
func (d Dialect) SeparateHost(h model.VirtualHost) *routev3.VirtualHost {
	h.Name = h.Table + "/" + h.Name
	return d.virtualHost(h)
}

func (d Dialect) virtualHost(h model.VirtualHost) *routev3.VirtualHost {
	host := &routev3.VirtualHost{Name: h.Name, Domains: h.Domains.Items()}
	for _, r := range h.Routes.Items() {
		if r.Guard.MaxBodyBytes > 0 && r.Forward.Set {
			host.Routes = append(host.Routes, d.webSocketRoute(r))
		}
		host.Routes = append(host.Routes, d.route(r))
	}
	if h.RequireTLS {
		host.RequireTls = routev3.VirtualHost_ALL
	}
	return host
}
