package snapshot_test

import (
	"fmt"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"

	"fairlead/pkg/model"
	"fairlead/pkg/xds"
	"fairlead/test/adsclient"
)

// requireWellFormed checks a snapshot for what would make a client refuse it, or wait for ever.
func requireWellFormed(t failer, s *subscriber) {
	t.Helper()
	all, seen := s.resources(), map[string]bool{}
	once := func(format string, args ...any) {
		what := fmt.Sprintf(format, args...)
		if seen[what] {
			t.Fatalf("%+v has %s twice", s.client, what)
		}
		seen[what] = true
	}
	needs := func(key string) {
		if all[key] == nil {
			t.Fatalf("%+v lacks %s", s.client, key)
		}
	}
	addHost := func(table string, host *routev3.VirtualHost) {
		once("the host %s of table %s", host.GetName(), table)
		for _, domain := range host.GetDomains() {
			once("the domain %s of table %s", strings.ToLower(domain), table)
		}
	}

	for i, set := range s.snapshot {
		typ := xds.Type(i)
		for r := range set.All() {
			once("%s %s", typ, r.Name())
			message := decode(t, typ, r)
			// Validation stops at each Any, and this walk does not.
			err := protorange.Range(message.ProtoReflect(), func(path protopath.Values) error {
				step := path.Index(-1)
				if kind := step.Step.Kind(); kind != protopath.RootStep && kind != protopath.AnyExpandStep {
					return nil
				}
				inner := step.Value.Message().Interface()
				if manager, ok := inner.(*hcmv3.HttpConnectionManager); ok && manager.GetRds() != nil {
					needs("rds " + manager.GetRds().GetRouteConfigName())
				}
				if tls, ok := inner.(interface {
					GetCommonTlsContext() *tlsv3.CommonTlsContext
				}); ok && s.Role == model.GRPC {
					// Older gRPC reads its roots from a combined context, but has no use for the SDS that Envoy requires there.
					if combined := tls.GetCommonTlsContext().GetCombinedValidationContext(); combined != nil {
						combined.ValidationContextSdsSecretConfig = &tlsv3.SdsSecretConfig{Name: "unused"}
					}
				}
				if validated, ok := inner.(interface{ ValidateAll() error }); ok {
					return validated.ValidateAll()
				}
				return nil
			})
			if err != nil {
				t.Fatalf("%s %s: %v", typ, r.Name(), err)
			}

			switch m := message.(type) {
			case *clusterv3.Cluster:
				if m.GetType() == clusterv3.Cluster_EDS {
					needs("eds " + m.GetName())
				}
			case *endpointv3.ClusterLoadAssignment:
				for _, address := range adsclient.AddressesOf(m) {
					once("the endpoint %s of %s", address, r.Name())
				}
			case *routev3.RouteConfiguration:
				for _, host := range m.GetVirtualHosts() {
					addHost(m.GetName(), host)
				}
			case *routev3.VirtualHost:
				addHost(r.Name()[:strings.LastIndexByte(r.Name(), '/')], m)
			case *listenerv3.Listener:
				if socket := m.GetAddress().GetSocketAddress(); socket != nil {
					once("a listener on %s:%d", socket.GetAddress(), socket.GetPortValue())
				}
				for _, chain := range m.GetFilterChains() {
					for _, match := range splitMatch(chain.GetFilterChainMatch()) {
						once("the match {%v} of listener %s", match, m.GetName())
					}
				}
			}
		}
	}
}

// splitMatch returns a match for each server name, since Envoy also refuses chains that merely overlap.
func splitMatch(match *listenerv3.FilterChainMatch) (parts []string) {
	rest := &listenerv3.FilterChainMatch{}
	proto.Merge(rest, match)
	rest.ServerNames = nil
	for _, name := range match.GetServerNames() {
		parts = append(parts, name+" "+rest.String())
	}
	if parts == nil {
		return []string{rest.String()}
	}
	return parts
}
