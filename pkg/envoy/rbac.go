package envoy

import (
	"fmt"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	networkrbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"fairlead/pkg/model"
)

const (
	httpRBACFilter    = "envoy.filters.http.rbac"
	networkRBACFilter = "envoy.filters.network.rbac"
)

// requestGuards returns the filters that come first on an HTTP chain.
func (d Dialect) requestGuards(l *model.Listener) []*hcmv3.HttpFilter {
	var early, late []*hcmv3.HttpFilter
	for i, check := range l.Access.Requests.Items() {
		name := httpRBACFilter
		if d.GRPC { // It refuses two filters of one name.
			name = fmt.Sprintf("%s.%d", name, i)
		}
		enforced, shadow, prefix := ruleSets(check)
		filter := httpFilter(name, &httprbacv3.RBAC{Rules: enforced, ShadowRules: shadow, ShadowRulesStatPrefix: prefix})
		if check.Action == model.Consult {
			early = append(early, filter, requestAuthorizer(check.Authorizer, shadowMatched(httpRBACFilter, prefix)))
		} else {
			late = append(late, filter)
		}
	}
	if !l.Access.Tokens.Empty() {
		early = append(early, tokenFilter(l.Access.Tokens, l.Direction == model.Edge))
	}
	return append(early, late...)
}

// connectionGuards returns the filters that come first on a TCP chain.
func connectionGuards(l *model.Listener) (filters []*listenerv3.Filter) {
	for _, check := range l.Access.Connections.Items() {
		enforced, shadow, prefix := ruleSets(check)
		filters = append(filters, networkFilter("rbac", &networkrbacv3.RBAC{
			StatPrefix: "tcp.", Rules: enforced, ShadowRules: shadow, ShadowRulesStatPrefix: prefix,
		}))
		if check.Action == model.Consult {
			filters = append(filters, connectionAuthorizer(check.Authorizer, shadowMatched(networkRBACFilter, prefix)))
		}
	}
	return filters
}

// ruleSets builds a check's rules. Envoy only counts and notes the outcome of shadow rules, under a prefix,
// which serves both for a dry run and for choosing the calls that go to an authorizer.
func ruleSets(check model.Check) (enforced, shadow *rbacv3.RBAC, shadowPrefix string) {
	rules := &rbacv3.RBAC{Action: rbacv3.RBAC_DENY, Policies: map[string]*rbacv3.Policy{}}
	for _, rule := range check.Rules.Items() {
		rules.Policies[rule.Name] = &rbacv3.Policy{
			Principals: []*rbacv3.Principal{principal(rule.From)}, Permissions: []*rbacv3.Permission{permission(rule.To)},
		}
	}
	switch check.Action {
	case model.Consult:
		return nil, rules, "istio_ext_authz_" + check.Authorizer.Name + "_"
	case model.Audit:
		rules.Action, shadowPrefix = rbacv3.RBAC_LOG, "istio_dry_run_audit_"
	case model.Deny:
		shadowPrefix = "istio_dry_run_deny_"
	case model.Allow:
		rules.Action, shadowPrefix = rbacv3.RBAC_ALLOW, "istio_dry_run_allow_"
	}
	if check.DryRun {
		return nil, rules, shadowPrefix
	}
	return rules, nil, ""
}

// shadowMatched holds for the calls that a filter's shadow rules would have denied.
func shadowMatched(filter, prefix string) *matcherv3.MetadataMatcher {
	return metadataMatcher(filter, []string{prefix + "shadow_engine_result"}, model.Pattern{
		TextMatch: model.TextMatch{By: model.Exact, Text: "denied"},
	})
}

func principal(c model.Condition) *rbacv3.Principal {
	p := &rbacv3.Principal{}
	switch set := (&rbacv3.Principal_Set{Ids: convertAll(c.Of, principal)}); c.Test {
	case model.AllOf:
		if p.Identifier = (&rbacv3.Principal_AndIds{AndIds: set}); c.Of.Empty() {
			p.Identifier = &rbacv3.Principal_Any{Any: true}
		}
	case model.AnyOf:
		p.Identifier = &rbacv3.Principal_OrIds{OrIds: set}
	case model.NoneOf:
		p.Identifier = &rbacv3.Principal_NotId{NotId: &rbacv3.Principal{Identifier: &rbacv3.Principal_OrIds{OrIds: set}}}
	case model.Header:
		p.Identifier = &rbacv3.Principal_Header{Header: headerPattern(c)}
	case model.PeerIdentity:
		p.Identifier = &rbacv3.Principal_Authenticated_{Authenticated: &rbacv3.Principal_Authenticated{PrincipalName: patternMatcher(c.Pattern)}}
	case model.PeerAddress:
		p.Identifier = &rbacv3.Principal_DirectRemoteIp{DirectRemoteIp: rangeOf(c.Range)}
	case model.ClientAddress:
		p.Identifier = &rbacv3.Principal_RemoteIp{RemoteIp: rangeOf(c.Range)}
	case model.Claim:
		// The successor of this field needs a newer Envoy than some users have.
		p.Identifier = &rbacv3.Principal_Metadata{Metadata: claimMatcher(c.Name.Items(), c.Pattern)}
	case model.Path, model.LocalAddress, model.LocalPort, model.ServerName, model.Metadata:
		panic(fmt.Errorf("test %d is not about a caller", c.Test))
	}
	return p
}

func permission(c model.Condition) *rbacv3.Permission {
	p := &rbacv3.Permission{}
	switch set := (&rbacv3.Permission_Set{Rules: convertAll(c.Of, permission)}); c.Test {
	case model.AllOf:
		if p.Rule = (&rbacv3.Permission_AndRules{AndRules: set}); c.Of.Empty() {
			p.Rule = &rbacv3.Permission_Any{Any: true}
		}
	case model.AnyOf:
		p.Rule = &rbacv3.Permission_OrRules{OrRules: set}
	case model.NoneOf:
		p.Rule = &rbacv3.Permission_NotRule{NotRule: &rbacv3.Permission{Rule: &rbacv3.Permission_OrRules{OrRules: set}}}
	case model.Header:
		p.Rule = &rbacv3.Permission_Header{Header: headerPattern(c)}
	case model.Path:
		p.Rule = &rbacv3.Permission_UrlPath{UrlPath: &matcherv3.PathMatcher{Rule: &matcherv3.PathMatcher_Path{Path: patternMatcher(c.Pattern)}}}
	case model.LocalAddress:
		p.Rule = &rbacv3.Permission_DestinationIp{DestinationIp: rangeOf(c.Range)}
	case model.LocalPort:
		p.Rule = &rbacv3.Permission_DestinationPort{DestinationPort: c.Port}
	case model.ServerName:
		p.Rule = &rbacv3.Permission_RequestedServerName{RequestedServerName: patternMatcher(c.Pattern)}
	case model.Metadata:
		name := c.Name.Items()
		p.Rule = &rbacv3.Permission_Metadata{Metadata: metadataMatcher(name[0], name[1:], c.Pattern)}
	case model.PeerIdentity, model.PeerAddress, model.ClientAddress, model.Claim:
		panic(fmt.Errorf("test %d is not about what was called", c.Test))
	}
	return p
}

func headerPattern(c model.Condition) *routev3.HeaderMatcher {
	matcher := headerMatcher(model.FieldMatch{Name: c.Name.Items()[0]})
	if c.Pattern.By != model.Any {
		matcher.HeaderMatchSpecifier = &routev3.HeaderMatcher_StringMatch{StringMatch: patternMatcher(c.Pattern)}
	}
	return matcher
}

// patternMatcher takes Any to mean any value but the empty one, which is the identity of a client without a certificate.
func patternMatcher(p model.Pattern) *matcherv3.StringMatcher {
	if p.By == model.Any {
		return stringMatcher(model.TextMatch{By: model.Regex, Text: "(?s).+"})
	}
	matcher := stringMatcher(p.TextMatch)
	if matcher.IgnoreCase = p.IgnoreCase; p.AtEnd {
		matcher.MatchPattern = &matcherv3.StringMatcher_Suffix{Suffix: p.Text}
	}
	return matcher
}

// metadataMatcher matches a string that a filter has noted, or any string of a list.
func metadataMatcher(filter string, path []string, pattern model.Pattern) *matcherv3.MetadataMatcher {
	text := &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_StringMatch{StringMatch: patternMatcher(pattern)}}
	list := &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_ListMatch{
		ListMatch: &matcherv3.ListMatcher{MatchPattern: &matcherv3.ListMatcher_OneOf{OneOf: text}},
	}}
	matcher := &matcherv3.MetadataMatcher{Filter: filter, Value: &matcherv3.ValueMatcher{
		MatchPattern: &matcherv3.ValueMatcher_OrMatch{OrMatch: &matcherv3.OrMatcher{ValueMatchers: []*matcherv3.ValueMatcher{text, list}}},
	}}
	for _, key := range path {
		matcher.Path = append(matcher.Path, &matcherv3.MetadataMatcher_PathSegment{Segment: &matcherv3.MetadataMatcher_PathSegment_Key{Key: key}})
	}
	return matcher
}
