package envoy

import (
	"cmp"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	filelogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	commonstatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/set_filter_state/v3"
	corsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/cors/v3"
	faultv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/fault/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	statev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/set_filter_state/v3"
	tcpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"fairlead/pkg/model"
)

// filterChain builds a chain. One with no filters closes its connections.
func (d Dialect) filterChain(l *model.Listener, c model.Chain) *listenerv3.FilterChain {
	chain := &listenerv3.FilterChain{FilterChainMatch: chainMatch(c.Match), TransportSocket: d.serverSocket(c.TLS, c.HTTP.Set)}
	switch {
	case c.HTTP.Set:
		chain.Filters = append(chain.Filters, httpConnectionFilter(d.connectionManager(l, c)))
	case !c.Backends.Empty():
		chain.Filters = connectionGuards(l)
		if c.OpaqueToMesh {
			chain.Filters = append(chain.Filters, announceOpaque())
		}
		chain.Filters = append(chain.Filters, networkFilter("tcp_proxy", tcpProxy(l, c)))
	}
	return chain
}

func networkFilter(name string, config proto.Message) *listenerv3.Filter {
	return &listenerv3.Filter{Name: "envoy.filters.network." + name, ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: pack(config)}}
}

func httpConnectionFilter(manager *hcmv3.HttpConnectionManager) *listenerv3.Filter {
	return networkFilter("http_connection_manager", manager)
}

func httpFilter(name string, config proto.Message) *hcmv3.HttpFilter {
	return &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: pack(config)}}
}

func routerFilter() *hcmv3.HttpFilter {
	return httpFilter("envoy.filters.http.router", &routerv3.Router{})
}

func routesFromADS(table string) *hcmv3.HttpConnectionManager_Rds {
	return &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{RouteConfigName: table, ConfigSource: fromADS()}}
}

func (d Dialect) connectionManager(l *model.Listener, c model.Chain) *hcmv3.HttpConnectionManager {
	paths := l.Options.Paths
	manager := &hcmv3.HttpConnectionManager{
		StatPrefix:                   d.statName("outbound_" + l.Name),
		AccessLog:                    accessLogs(l.Options.AccessLog),
		HttpFilters:                  d.requestGuards(l),
		StreamIdleTimeout:            durationpb.New(0),
		UpgradeConfigs:               []*hcmv3.HttpConnectionManager_UpgradeConfig{{UpgradeType: "websocket"}},
		UseRemoteAddress:             wrapperspb.Bool(l.Direction == model.Edge),
		XffNumTrustedHops:            l.Options.TrustedHops,
		NormalizePath:                wrapperspb.Bool(paths >= model.ResolveDots),
		MergeSlashes:                 paths >= model.MergeSlashes,
		PathWithEscapedSlashesAction: hcmv3.HttpConnectionManager_KEEP_UNCHANGED,
	}
	if paths >= model.DecodeSlashes {
		manager.PathWithEscapedSlashesAction = hcmv3.HttpConnectionManager_UNESCAPE_AND_FORWARD
	}
	caller := &hcmv3.HttpConnectionManager_SetCurrentClientCertDetails{Subject: wrapperspb.Bool(true), Uri: true, Dns: true}
	switch l.Direction {
	case model.Inbound:
		manager.StatPrefix = d.statName(c.Name)
		manager.ForwardClientCertDetails, manager.SetCurrentClientCertDetails = hcmv3.HttpConnectionManager_APPEND_FORWARD, caller
	case model.Edge:
		manager.ForwardClientCertDetails, manager.SetCurrentClientCertDetails = hcmv3.HttpConnectionManager_SANITIZE_SET, caller
	case model.Outbound:
	}

	if handler := c.HTTP.Value; handler.Table != "" {
		manager.RouteSpecifier = routesFromADS(handler.Table)
		manager.HttpFilters = append(manager.HttpFilters, httpFilter(faultFilter, &faultv3.HTTPFault{}), httpFilter(corsFilter, &corsv3.Cors{}))
		if l.Direction == model.Edge {
			manager.HttpFilters = append(manager.HttpFilters, edgeFilters()...)
		}
	} else {
		table := d.TableHosts(model.ListOf(handler.Inline))
		// Envoy would otherwise refuse the whole listener while a cluster of an inline table is still warming.
		table.Name, table.ValidateClusters = handler.Inline.Table, wrapperspb.Bool(false)
		manager.RouteSpecifier = &hcmv3.HttpConnectionManager_RouteConfig{RouteConfig: table}
	}
	manager.HttpFilters = append(manager.HttpFilters, routerFilter())
	return manager
}

func tcpProxy(l *model.Listener, c model.Chain) *tcpv3.TcpProxy {
	backends := c.Backends.Items()
	proxy := &tcpv3.TcpProxy{
		StatPrefix:       cmp.Or(c.Name, backends[0].Cluster),
		ClusterSpecifier: &tcpv3.TcpProxy_Cluster{Cluster: backends[0].Cluster},
		IdleTimeout:      optionalDuration(c.IdleTimeout),
		AccessLog:        accessLogs(l.Options.AccessLog),

		MaxDownstreamConnectionDuration: durationIfSet(c.MaxAge),
	}
	if len(backends) > 1 {
		proxy.ClusterSpecifier = &tcpv3.TcpProxy_WeightedClusters{WeightedClusters: &tcpv3.TcpProxy_WeightedCluster{
			Clusters: convertAll(c.Backends, func(b model.Backend) *tcpv3.TcpProxy_WeightedCluster_ClusterWeight {
				return &tcpv3.TcpProxy_WeightedCluster_ClusterWeight{Name: b.Cluster, Weight: b.Weight}
			}),
		}}
	}
	if c.SourceAffinity {
		proxy.HashPolicy = []*typev3.HashPolicy{{PolicySpecifier: &typev3.HashPolicy_SourceIp_{SourceIp: &typev3.HashPolicy_SourceIp{}}}}
	}
	return proxy
}

// announceOpaque overrides the application protocol of a sniffed port's cluster, which announces HTTP.
func announceOpaque() *listenerv3.Filter {
	return networkFilter("set_filter_state", &statev3.Config{OnNewConnection: []*commonstatev3.FilterStateValue{{
		Key:   &commonstatev3.FilterStateValue_ObjectKey{ObjectKey: "envoy.network.application_protocols"},
		Value: &commonstatev3.FilterStateValue_FormatString{FormatString: textFormat(alpnMesh)},
	}}})
}

func textFormat(format string) *corev3.SubstitutionFormatString {
	return &corev3.SubstitutionFormatString{Format: &corev3.SubstitutionFormatString_TextFormatSource{
		TextFormatSource: &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: format}},
	}}
}

func accessLogs(path string) []*accesslogv3.AccessLog {
	if path == "" {
		return nil
	}
	return []*accesslogv3.AccessLog{{
		Name: "envoy.access_loggers.file", ConfigType: &accesslogv3.AccessLog_TypedConfig{TypedConfig: pack(&filelogv3.FileAccessLog{Path: path})},
	}}
}
