package envoy

import (
	_ "embed" // For the script.
	"fmt"
	"math"
	"net/netip"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	basicauthv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/basic_auth/v3"
	bodysizev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/body_size_limit/v3"
	filterchainv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/filter_chain/v3"
	locallimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/local_ratelimit/v3"
	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	sessionv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/stateful_session/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	sessioncookiev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/stateful_session/cookie/v3"
	httptypev3 "github.com/envoyproxy/go-control-plane/envoy/type/http/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"fairlead/pkg/model"
)

// These filters are on every HTTP chain of a gateway, turned off. A route turns one on by having a configuration
// for it, so no listener drains. Their names are our own, so that a route cannot override a policy's filter.
const (
	sourcesFilter   = "fairlead.sources"
	rateLimitFilter = "fairlead.rate_limit"
	basicAuthFilter = "fairlead.basic_auth"
	checkFilter     = "fairlead.external_auth"
	bodyFilter      = "fairlead.body_size"
	sessionFilter   = "fairlead.session"
)

// limitedClients is how many clients a rate limit remembers.
const limitedClients = 10_000

//go:embed externalauth.lua
var externalAuthScript string

func edgeFilters() []*hcmv3.HttpFilter {
	filters := []*hcmv3.HttpFilter{
		httpFilter(sourcesFilter, &httprbacv3.RBAC{}),
		httpFilter(rateLimitFilter, &locallimitv3.LocalRateLimit{StatPrefix: rateLimitFilter}),
		httpFilter(basicAuthFilter, &basicauthv3.BasicAuth{Users: inlineText("# Each route has its own.")}),
		httpFilter(checkFilter, &luav3.Lua{ClearRouteCache: wrapperspb.Bool(false)}),
		httpFilter(bodyFilter, &filterchainv3.FilterChainConfig{}),
		httpFilter(sessionFilter, &sessionv3.StatefulSession{}),
	}
	for _, filter := range filters {
		// Only a recent Envoy can limit a body without holding it in memory. An older one must still take the listener.
		filter.Disabled, filter.IsOptional = true, filter.GetName() == bodyFilter
	}
	return filters
}

func inlineText(text string) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_InlineBytes{InlineBytes: []byte(text)}}
}

func addGuard(filters map[string]*anypb.Any, g model.Guard) {
	if g.Sources != (model.Sources{}) {
		filters[sourcesFilter] = pack(sourceRules(g.Sources))
	}
	if !g.Limits.Empty() {
		filters[rateLimitFilter] = pack(rateLimits(g.Limits))
	}
	if g.Basic.Users != "" {
		filters[basicAuthFilter] = pack(&basicauthv3.BasicAuthPerRoute{Users: inlineText(g.Basic.Users), Realm: g.Basic.Realm})
	}
	if g.Check.Cluster != "" {
		filters[checkFilter] = pack(externalAuth(g.Check))
	}
	if g.MaxBodyBytes > 0 {
		filters[bodyFilter] = pack(&routev3.FilterConfig{IsOptional: true, Config: pack(bodyLimit(g.MaxBodyBytes))})
	}
}

func sourceRules(s model.Sources) *httprbacv3.RBACPerRoute {
	among := func(test model.Test, ranges model.List[netip.Prefix]) model.Condition {
		return model.Condition{Test: test, Of: model.MapList(ranges.Items(), func(r netip.Prefix) model.Condition {
			return model.Condition{Test: model.ClientAddress, Range: r}
		})}
	}
	var conditions []model.Condition
	if !s.Allow.Empty() {
		conditions = append(conditions, among(model.AnyOf, s.Allow))
	}
	if !s.Deny.Empty() {
		conditions = append(conditions, among(model.NoneOf, s.Deny))
	}
	return &httprbacv3.RBACPerRoute{Rbac: &httprbacv3.RBAC{Rules: &rbacv3.RBAC{Policies: map[string]*rbacv3.Policy{"sources": {
		Principals:  []*rbacv3.Principal{principal(model.Condition{Of: model.ListOf(conditions...)})},
		Permissions: []*rbacv3.Permission{permission(model.Condition{})},
	}}}}}
}

func rateLimits(limits model.List[model.RateLimit]) *locallimitv3.LocalRateLimit {
	always := &corev3.RuntimeFractionalPercent{DefaultValue: fraction(100)}
	config := &locallimitv3.LocalRateLimit{
		StatPrefix: rateLimitFilter, Status: &typev3.HttpStatus{Code: typev3.StatusCode_ServiceUnavailable},
		FilterEnabled: always, FilterEnforced: always, MaxDynamicDescriptors: wrapperspb.UInt32(limitedClients),
		// Envoy insists on a bucket for all clients together.
		TokenBucket:                     &typev3.TokenBucket{MaxTokens: math.MaxUint32, FillInterval: durationpb.New(time.Second)},
		AlwaysConsumeDefaultTokenBucket: wrapperspb.Bool(false),
	}
	for i, limit := range limits.Items() {
		name := fmt.Sprint(i)
		config.RateLimits = append(config.RateLimits, &routev3.RateLimit{Actions: []*routev3.RateLimit_Action{
			{ActionSpecifier: &routev3.RateLimit_Action_GenericKey_{GenericKey: &routev3.RateLimit_Action_GenericKey{DescriptorValue: name}}},
			{ActionSpecifier: &routev3.RateLimit_Action_RemoteAddress_{RemoteAddress: &routev3.RateLimit_Action_RemoteAddress{}}},
		}})
		config.Descriptors = append(config.Descriptors, &ratelimitv3.LocalRateLimitDescriptor{
			// An entry without a value gives each value a bucket.
			Entries: []*ratelimitv3.RateLimitDescriptor_Entry{{Key: "generic_key", Value: name}, {Key: "remote_address"}},
			TokenBucket: &typev3.TokenBucket{
				MaxTokens: limit.Burst, TokensPerFill: wrapperspb.UInt32(limit.Requests), FillInterval: durationpb.New(limit.Period),
			},
		})
	}
	return config
}

// externalAuth runs one fixed script, to which the settings are data. Envoy's own ext_authz would append
// the request's path to the URL, pass only on 200, and have no way to redirect.
func externalAuth(a model.ExternalAuth) *luav3.LuaPerRoute {
	text := structpb.NewStringValue
	return &luav3.LuaPerRoute{
		Override:   &luav3.LuaPerRoute_SourceCode{SourceCode: inlineText(externalAuthScript)},
		SharedVmId: checkFilter,
		FilterContext: &structpb.Struct{Fields: map[string]*structpb.Value{
			"cluster": text(a.Cluster), "method": text(a.Method), "host": text(a.Host), "path": text(a.Path), "sign_in": text(a.SignIn),
			"headers": structpb.NewListValue(&structpb.ListValue{Values: convertAll(a.Headers, text)}),
		}},
	}
}

// bodyLimit wraps its filter in a chain, as that filter has no configuration by route.
func bodyLimit(bytes uint64) *filterchainv3.FilterChainConfigPerRoute {
	return &filterchainv3.FilterChainConfigPerRoute{FilterChain: &filterchainv3.FilterChain{Filters: []*corev3.TypedExtensionConfig{{
		Name: "envoy.filters.http.body_size_limit", TypedConfig: pack(&bodysizev3.BodySizeLimit{MaxRequestBytes: wrapperspb.UInt64(bytes)}),
	}}}}
}

// webSocketRoute is a route's twin without its limit on bodies, which would count a WebSocket's frames.
func (d Dialect) webSocketRoute(r model.Route) *routev3.Route {
	has := func(header, word string) *routev3.HeaderMatcher {
		return &routev3.HeaderMatcher{Name: header, HeaderMatchSpecifier: &routev3.HeaderMatcher_StringMatch{
			StringMatch: &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Contains{Contains: word}, IgnoreCase: true},
		}}
	}
	r.Guard.MaxBodyBytes = 0
	route := d.route(r)
	route.Match.Headers = append(route.Match.Headers, has("upgrade", "websocket"), has("connection", "upgrade"))
	return route
}

func session(cookie model.Cookie) *sessionv3.StatefulSessionPerRoute {
	state := &sessioncookiev3.CookieBasedSessionState{Cookie: &httptypev3.Cookie{
		Name: cookie.Name, Path: cookie.Path, Ttl: optionalDuration(cookie.TTL),
		Attributes: convertAll(cookie.Attributes, func(a model.Pair) *httptypev3.CookieAttribute {
			return &httptypev3.CookieAttribute{Name: a.Key, Value: a.Value}
		}),
	}}
	config := &sessionv3.StatefulSession{
		SessionState: &corev3.TypedExtensionConfig{Name: "envoy.http.stateful_session.cookie", TypedConfig: pack(state)},
	}
	return &sessionv3.StatefulSessionPerRoute{Override: &sessionv3.StatefulSessionPerRoute_StatefulSession{StatefulSession: config}}
}
