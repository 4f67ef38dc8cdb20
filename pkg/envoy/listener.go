package envoy

import (
	"maps"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	httpinspectorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/http_inspector/v3"
	originaldstv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/original_dst/v3"
	tlsinspectorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/tls_inspector/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"fairlead/pkg/model"
)

// Listener builds a listener.
func (d Dialect) Listener(l model.Listener) *listenerv3.Listener {
	addresses := l.Addresses.Items()
	listener := &listenerv3.Listener{Name: l.Name, Address: addressOf(addresses[0].String(), l.Port)}
	if d.GRPC {
		listener.FilterChains = convertAll(l.Chains, func(c model.Chain) *listenerv3.FilterChain { return d.grpcServerChain(&l, c) })
		return listener
	}
	for _, address := range addresses[1:] {
		additional := &listenerv3.AdditionalAddress{Address: addressOf(address.String(), l.Port)}
		listener.AdditionalAddresses = append(listener.AdditionalAddresses, additional)
	}
	listener.FilterChains = convertAll(l.Chains, func(c model.Chain) *listenerv3.FilterChain { return d.filterChain(&l, c) })
	if l.Fallback.Set {
		listener.DefaultFilterChain = d.filterChain(&l, l.Fallback.Value)
	}
	if listener.TrafficDirection = corev3.TrafficDirection_OUTBOUND; l.Direction == model.Inbound {
		listener.TrafficDirection = corev3.TrafficDirection_INBOUND
	}

	switch l.Binding {
	case model.Bound:
	case model.Virtual:
		listener.BindToPort = wrapperspb.Bool(false)
	case model.Dispatching:
		listener.UseOriginalDst = wrapperspb.Bool(true)
	case model.Capturing, model.Transparent:
		listener.ListenerFilters = append(listener.ListenerFilters, listenerFilter("original_dst", &originaldstv3.OriginalDst{}))
		if l.Binding == model.Transparent {
			listener.Transparent = wrapperspb.Bool(true)
		}
	}
	// Without the inspector, rules see no server name, not even on a chain that terminates TLS.
	policedNames := l.Direction == model.Edge && l.Access.Tests(model.ServerName)
	addInspector(listener, &l, listenerFilter("tls_inspector", &tlsinspectorv3.TlsInspector{}), func(c model.Chain) bool {
		// Were it added only with a gateway's first server name, that would drain the whole listener.
		terminatesAtEdge := l.Direction == model.Edge && c.TLS.Mode != model.Plaintext
		return c.Match.ServerName != "" || openings[c.Match.Opening].transport == "tls" || policedNames || terminatesAtEdge
	})
	addInspector(listener, &l, listenerFilter("http_inspector", &httpinspectorv3.HttpInspector{}), func(c model.Chain) bool {
		return c.Match.Opening == model.PlainHTTPOpening
	})
	if l.Direction != model.Edge {
		// A workload may open a connection long before it writes. At the edge, Envoy's timeout guards against strangers.
		listener.ListenerFiltersTimeout, listener.ContinueOnListenerFiltersTimeout = durationpb.New(l.Options.SniffTimeout), true
	}
	return listener
}

// openings says how Envoy's inspectors report each kind of connection.
var openings = map[model.Opening]struct {
	transport string
	protocols []string
}{
	model.PlainOpening:     {"raw_buffer", nil},
	model.PlainHTTPOpening: {"raw_buffer", []string{"http/1.1", "h2c"}},
	model.TLSOpening:       {"tls", nil},
	model.MeshOpening:      {"tls", []string{alpnMesh, "istio-peer-exchange", "istio-http/1.0", alpnMeshHTTP1, alpnMeshHTTP2}},
	model.MeshHTTPOpening:  {"tls", []string{"istio-http/1.0", alpnMeshHTTP1, alpnMeshHTTP2}},
	model.MeshTCPOpening:   {"tls", []string{"istio-peer-exchange", alpnMesh}},
}

func chainMatch(m model.ChainMatch) *listenerv3.FilterChainMatch {
	if m == (model.ChainMatch{}) {
		return nil
	}
	match := &listenerv3.FilterChainMatch{
		DestinationPort:   uint32IfSet(m.Port),
		TransportProtocol: openings[m.Opening].transport, ApplicationProtocols: openings[m.Opening].protocols,
	}
	if m.Destination.IsValid() {
		match.PrefixRanges = []*corev3.CidrRange{rangeOf(m.Destination)}
	}
	if m.ServerName != "" {
		match.ServerNames = []string{string(m.ServerName)}
	}
	return match
}

func listenerFilter(name string, config proto.Message) *listenerv3.ListenerFilter {
	return &listenerv3.ListenerFilter{
		Name: "envoy.filters.listener." + name, ConfigType: &listenerv3.ListenerFilter_TypedConfig{TypedConfig: pack(config)},
	}
}

// addInspector turns an inspector on for just the ports whose chains need it. It waits for the client's
// first bytes, which would hang a protocol in which the server speaks first.
func addInspector(listener *listenerv3.Listener, l *model.Listener, inspector *listenerv3.ListenerFilter, needs func(model.Chain) bool) {
	needed := map[uint32]bool{}
	for _, chain := range l.Chains.Items() {
		needed[chain.Match.Port] = needed[chain.Match.Port] || needs(chain)
	}
	var exceptions []*listenerv3.ListenerFilterChainMatchPredicate
	for _, port := range slices.Sorted(maps.Keys(needed)) {
		if needed[port] != needed[0] {
			exceptions = append(exceptions, &listenerv3.ListenerFilterChainMatchPredicate{
				Rule: &listenerv3.ListenerFilterChainMatchPredicate_DestinationPortRange{
					DestinationPortRange: &typev3.Int32Range{Start: int32(port), End: int32(port) + 1},
				},
			})
		}
	}
	switch len(exceptions) {
	case 0:
		if !needed[0] {
			return
		}
	case 1:
		inspector.FilterDisabled = exceptions[0]
	default:
		inspector.FilterDisabled = &listenerv3.ListenerFilterChainMatchPredicate{Rule: &listenerv3.ListenerFilterChainMatchPredicate_OrMatch{
			OrMatch: &listenerv3.ListenerFilterChainMatchPredicate_MatchSet{Rules: exceptions},
		}}
	}
	if !needed[0] {
		inspector.FilterDisabled = &listenerv3.ListenerFilterChainMatchPredicate{
			Rule: &listenerv3.ListenerFilterChainMatchPredicate_NotMatch{NotMatch: inspector.GetFilterDisabled()},
		}
	}
	listener.ListenerFilters = append(listener.ListenerFilters, inspector)
}
