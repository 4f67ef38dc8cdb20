package envoy

import (
	"cmp"
	"fmt"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"fairlead/pkg/model"
)

// The filter notes a verified token's claims under its own name and this key.
const (
	jwtFilter  = "envoy.filters.http.jwt_authn"
	jwtPayload = "payload"
)

const keySetLifetime = 5 * time.Minute

// tokenFilter refuses requests with a bad token, or without a required one. With reroute, routes can match claims.
func tokenFilter(rules model.List[model.TokenRule], reroute bool) *hcmv3.HttpFilter {
	providers := map[string]*jwtv3.JwtProvider{}
	var all, required []*jwtv3.JwtRequirement
	for i, rule := range rules.Items() {
		name := fmt.Sprintf("origins-%d", i)
		providers[name] = tokenProvider(rule, reroute)
		verified := &jwtv3.JwtRequirement{RequiresType: &jwtv3.JwtRequirement_ProviderName{ProviderName: name}}
		if all = append(all, verified); rule.Required {
			required = append(required, verified)
		}
	}
	if len(required) < len(all) {
		// The required ones are among the choices, or their tokens would count as those of an unknown issuer.
		all = append(all, &jwtv3.JwtRequirement{RequiresType: &jwtv3.JwtRequirement_AllowMissing{AllowMissing: &emptypb.Empty{}}})
		required = append(required, &jwtv3.JwtRequirement{
			RequiresType: &jwtv3.JwtRequirement_RequiresAny{RequiresAny: &jwtv3.JwtRequirementOrList{Requirements: all}},
		})
	}
	requirement := required[0]
	if len(required) > 1 {
		requirement = &jwtv3.JwtRequirement{
			RequiresType: &jwtv3.JwtRequirement_RequiresAll{RequiresAll: &jwtv3.JwtRequirementAndList{Requirements: required}},
		}
	}
	return httpFilter(jwtFilter, &jwtv3.JwtAuthentication{
		Providers: providers,
		Rules: []*jwtv3.RequirementRule{{
			Match:           &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{}},
			RequirementType: &jwtv3.RequirementRule_Requires{Requires: requirement},
		}},
		BypassCorsPreflight: true, // Browsers send no credentials with one.
	})
}

func tokenProvider(rule model.TokenRule, reroute bool) *jwtv3.JwtProvider {
	provider := &jwtv3.JwtProvider{
		Issuer: rule.Issuer, Audiences: rule.Audiences.Items(),
		FromParams: rule.Parameters.Items(), FromCookies: rule.Cookies.Items(),
		FromHeaders: convertAll(rule.Headers, func(h model.Pair) *jwtv3.JwtHeader { return &jwtv3.JwtHeader{Name: h.Key, ValuePrefix: h.Value} }),
		Forward:     rule.Forward, ForwardPayloadHeader: rule.PayloadHeader,
		ClaimToHeaders: convertAll(rule.ClaimHeaders, func(h model.Pair) *jwtv3.JwtClaimToHeader {
			return &jwtv3.JwtClaimToHeader{HeaderName: h.Key, ClaimName: h.Value}
		}),
		PayloadInMetadata:          jwtPayload,
		NormalizePayloadInMetadata: &jwtv3.JwtProvider_NormalizePayload{SpaceDelimitedClaims: rule.ListClaims.Items()},
		ClearRouteCache:            reroute,
	}
	if rule.Keys.Inline != "" {
		provider.JwksSourceSpecifier = &jwtv3.JwtProvider_LocalJwks{
			LocalJwks: &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: rule.Keys.Inline}},
		}
		return provider
	}
	// Keys are fetched for the first token that needs them, so no listener waits, and idle proxies leave the issuer alone.
	// Envoy refuses an empty key set, so that is written as one that it fails to fetch.
	keys := cmp.Or(rule.Keys, model.KeySet{URL: "http://keys.invalid/", Cluster: model.BlackHoleCluster, Timeout: time.Second})
	provider.JwksSourceSpecifier = &jwtv3.JwtProvider_RemoteJwks{RemoteJwks: &jwtv3.RemoteJwks{
		HttpUri: httpURI(keys.URL, keys.Cluster, keys.Timeout), CacheDuration: durationpb.New(keySetLifetime),
	}}
	return provider
}

func httpURI(url, cluster string, timeout time.Duration) *corev3.HttpUri {
	return &corev3.HttpUri{Uri: url, HttpUpstreamType: &corev3.HttpUri_Cluster{Cluster: cluster}, Timeout: durationpb.New(timeout)}
}

func claimMatcher(path []string, pattern model.Pattern) *matcherv3.MetadataMatcher {
	return metadataMatcher(jwtFilter, append([]string{jwtPayload}, path...), pattern)
}

// headersAndClaims builds a route's header matches, some of which may stand for claims.
func headersAndClaims(fields model.List[model.FieldMatch]) (headers []*routev3.HeaderMatcher, claims []*matcherv3.MetadataMatcher) {
	for _, field := range fields.Items() {
		if path, isClaim := model.RoutedClaim(field.Name); isClaim {
			matcher := claimMatcher(path, model.Pattern{TextMatch: field.TextMatch})
			matcher.Invert = field.Invert
			claims = append(claims, matcher)
		} else {
			headers = append(headers, headerMatcher(field))
		}
	}
	return headers, claims
}
