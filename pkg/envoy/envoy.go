// Package envoy turns the model into xDS messages. Every builder is a pure function of its arguments.
package envoy

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"fairlead/pkg/model"
)

// Dialect is what messages depend on of the client that reads them.
type Dialect struct {
	// GRPC refuses much that Envoy accepts.
	GRPC        bool
	Credentials model.Credentials
}

// DialectOf returns the dialect of a proxy.
func DialectOf(role model.Role, traits model.Traits) Dialect {
	return Dialect{GRPC: role == model.GRPC, Credentials: traits.Credentials}
}

// statName ends a name for the tag rules in the bootstrap of Istio's agent, which cut at a semicolon.
func (d Dialect) statName(name string) string {
	if d.Credentials == model.AgentCredentials && !d.GRPC {
		return name + ";"
	}
	return name
}

// pack marshals deterministically, which anypb.New does not. Versions are hashes of the bytes.
func pack(message proto.Message) *anypb.Any {
	packed := &anypb.Any{}
	if err := anypb.MarshalFrom(packed, message, proto.MarshalOptions{Deterministic: true}); err != nil {
		panic(fmt.Errorf("packing %T: %w", message, err))
	}
	return packed
}

// fromADS has no timeout: we answer every name, and a client that gave up would serve an empty resource.
func fromADS() *corev3.ConfigSource {
	return &corev3.ConfigSource{
		ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}},
		ResourceApiVersion:    corev3.ApiVersion_V3,
		InitialFetchTimeout:   durationpb.New(0),
	}
}

func addressOf(host string, port uint32) *corev3.Address {
	if path, isSocket := strings.CutPrefix(host, model.UnixPrefix); isSocket {
		return &corev3.Address{Address: &corev3.Address_Pipe{Pipe: &corev3.Pipe{Path: path}}}
	}
	return &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address: host, PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: port},
	}}}
}

func rangeOf(prefix netip.Prefix) *corev3.CidrRange {
	return &corev3.CidrRange{AddressPrefix: prefix.Addr().String(), PrefixLen: wrapperspb.UInt32(uint32(prefix.Bits()))}
}

func stringMatcher(match model.TextMatch) *matcherv3.StringMatcher {
	switch match.By {
	case model.Exact:
		return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Exact{Exact: match.Text}}
	case model.Prefix:
		return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Prefix{Prefix: match.Text}}
	case model.Any:
		match.Text = ".*"
	case model.Regex:
	}
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_SafeRegex{SafeRegex: &matcherv3.RegexMatcher{Regex: match.Text}}}
}

func fraction(percent float64) *typev3.FractionalPercent {
	return &typev3.FractionalPercent{Numerator: uint32(percent*10_000 + 0.5), Denominator: typev3.FractionalPercent_MILLION}
}

// These leave a field unset for the zero value, or for an absent one, so that the client's default applies.

func durationIfSet(d time.Duration) *durationpb.Duration {
	return optionalDuration(model.Optional[time.Duration]{Value: d, Set: d != 0})
}

func optionalDuration(d model.Optional[time.Duration]) *durationpb.Duration {
	if !d.Set {
		return nil
	}
	return durationpb.New(d.Value)
}

func uint32IfSet(n uint32) *wrapperspb.UInt32Value {
	if n == 0 {
		return nil
	}
	return wrapperspb.UInt32(n)
}

func convertAll[From comparable, To any](list model.List[From], convert func(From) To) []To {
	var converted []To
	for _, item := range list.Items() {
		converted = append(converted, convert(item))
	}
	return converted
}
