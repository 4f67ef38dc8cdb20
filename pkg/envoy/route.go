package envoy

import (
	"net/http"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	previoushostsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/host/previous_hosts/v3"
	prioritiesv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/priority/previous_priorities/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"fairlead/pkg/model"
)

func (d Dialect) route(r model.Route) *routev3.Route {
	request, response := editOf(r.Headers.Request), editOf(r.Headers.Response)
	route := &routev3.Route{
		Name: r.Name, Match: routeMatch(r.Match), TypedPerFilterConfig: d.routeFilters(r),
		RequestHeadersToAdd: request.add, RequestHeadersToRemove: request.remove,
		ResponseHeadersToAdd: response.add, ResponseHeadersToRemove: response.remove,
	}
	switch {
	case !r.Forward.Value.Backends.Empty():
		route.Action = &routev3.Route_Route{Route: d.forward(r.Forward.Value, request.host)}
	case r.Redirect.Set:
		route.Action = &routev3.Route_Redirect{Redirect: redirect(r.Redirect.Value)}
	default:
		answer := r.Respond.Or(model.Response{Status: http.StatusInternalServerError})
		direct := &routev3.DirectResponseAction{Status: answer.Status}
		if answer.Body != "" {
			direct.Body = &corev3.DataSource{Specifier: &corev3.DataSource_InlineBytes{InlineBytes: []byte(answer.Body)}}
		}
		route.Action = &routev3.Route_DirectResponse{DirectResponse: direct}
	}
	return route
}

func routeMatch(m model.Match) *routev3.RouteMatch {
	match := &routev3.RouteMatch{QueryParameters: convertAll(m.Query, queryMatcher)}
	match.Headers, match.DynamicMetadata = headersAndClaims(m.Headers)
	switch m.Path.By {
	case model.Any:
		match.PathSpecifier = &routev3.RouteMatch_Prefix{Prefix: "/"}
	case model.Prefix:
		match.PathSpecifier = &routev3.RouteMatch_Prefix{Prefix: m.Path.Text}
	case model.Exact:
		match.PathSpecifier = &routev3.RouteMatch_Path{Path: m.Path.Text}
	case model.Segments:
		match.PathSpecifier = &routev3.RouteMatch_PathSeparatedPrefix{PathSeparatedPrefix: m.Path.Text}
	case model.Regex:
		match.PathSpecifier = &routev3.RouteMatch_SafeRegex{SafeRegex: &matcherv3.RegexMatcher{Regex: m.Path.Text}}
	}
	if m.IgnorePathCase {
		match.CaseSensitive = wrapperspb.Bool(false)
	}
	return match
}

func headerMatcher(m model.FieldMatch) *routev3.HeaderMatcher {
	if m.By == model.Any {
		return &routev3.HeaderMatcher{Name: m.Name, HeaderMatchSpecifier: &routev3.HeaderMatcher_PresentMatch{PresentMatch: !m.Invert}}
	}
	return &routev3.HeaderMatcher{
		Name: m.Name, HeaderMatchSpecifier: &routev3.HeaderMatcher_StringMatch{StringMatch: stringMatcher(m.TextMatch)},
		// Otherwise a missing header fails the match even when it is inverted.
		InvertMatch: m.Invert, TreatMissingHeaderAsEmpty: m.Invert,
	}
}

func queryMatcher(m model.FieldMatch) *routev3.QueryParameterMatcher {
	matcher := &routev3.QueryParameterMatcher{Name: m.Name}
	if m.By == model.Any {
		matcher.QueryParameterMatchSpecifier = &routev3.QueryParameterMatcher_PresentMatch{PresentMatch: true}
	} else {
		matcher.QueryParameterMatchSpecifier = &routev3.QueryParameterMatcher_StringMatch{StringMatch: stringMatcher(m.TextMatch)}
	}
	return matcher
}

func (d Dialect) forward(f model.Forward, hostHeader string) *routev3.RouteAction {
	action := &routev3.RouteAction{
		Timeout:               durationpb.New(f.Timeout), // Left unset, it would be 15 seconds.
		IdleTimeout:           durationIfSet(f.IdleTimeout),
		RetryPolicy:           retryPolicy(f.Retry),
		HashPolicy:            convertAll(f.Hash, hashPolicy),
		RequestMirrorPolicies: convertAll(f.Mirrors, mirrorPolicy),
		PrefixRewrite:         f.Rewrite.Prefix,
	}
	if d.GRPC { // It ignores the other timeout.
		action.MaxStreamDuration = &routev3.RouteAction_MaxStreamDuration{MaxStreamDuration: action.GetTimeout()}
	}
	if f.Rewrite.Pattern != "" {
		action.RegexRewrite = &matcherv3.RegexMatchAndSubstitute{
			Pattern: &matcherv3.RegexMatcher{Regex: f.Rewrite.Pattern}, Substitution: f.Rewrite.Replacement,
		}
	}
	for _, host := range []string{hostHeader, f.Rewrite.Host} {
		if host != "" {
			action.HostRewriteSpecifier = &routev3.RouteAction_HostRewriteLiteral{HostRewriteLiteral: host}
		}
	}
	if backends := f.Backends.Items(); len(backends) == 1 && backends[0].Headers == (model.HeaderEdits{}) {
		action.ClusterSpecifier = &routev3.RouteAction_Cluster{Cluster: backends[0].Cluster}
	} else {
		action.ClusterSpecifier = &routev3.RouteAction_WeightedClusters{
			WeightedClusters: &routev3.WeightedCluster{Clusters: convertAll(f.Backends, weightedCluster)},
		}
	}
	return action
}

func weightedCluster(b model.Backend) *routev3.WeightedCluster_ClusterWeight {
	request, response := editOf(b.Headers.Request), editOf(b.Headers.Response)
	weighted := &routev3.WeightedCluster_ClusterWeight{
		Name: b.Cluster, Weight: wrapperspb.UInt32(b.Weight),
		RequestHeadersToAdd: request.add, RequestHeadersToRemove: request.remove,
		ResponseHeadersToAdd: response.add, ResponseHeadersToRemove: response.remove,
	}
	if request.host != "" {
		weighted.HostRewriteSpecifier = &routev3.WeightedCluster_ClusterWeight_HostRewriteLiteral{HostRewriteLiteral: request.host}
	}
	return weighted
}

// headerEdit is an edit in Envoy's terms. It refuses to treat the Host header like the others.
type headerEdit struct {
	add    []*corev3.HeaderValueOption
	remove []string
	host   string
}

func editOf(e model.HeaderEdit) headerEdit {
	edit := headerEdit{remove: e.Remove.Items()}
	add := func(headers model.List[model.Pair], action corev3.HeaderValueOption_HeaderAppendAction) {
		for _, header := range headers.Items() {
			if strings.EqualFold(header.Key, "host") || header.Key == ":authority" {
				edit.host = header.Value
			} else {
				edit.add = append(edit.add, &corev3.HeaderValueOption{
					Header: &corev3.HeaderValue{Key: header.Key, Value: header.Value}, AppendAction: action,
				})
			}
		}
	}
	add(e.Set, corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD)
	add(e.Add, corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD)
	return edit
}

func retryPolicy(r model.Retry) *routev3.RetryPolicy {
	if r.Attempts == 0 {
		return nil
	}
	policy := &routev3.RetryPolicy{
		NumRetries: wrapperspb.UInt32(r.Attempts), RetryOn: strings.Join(r.On.Items(), ","),
		RetriableStatusCodes: r.StatusCodes.Items(), PerTryTimeout: durationIfSet(r.PerTryTimeout),
	}
	if r.Backoff > 0 {
		policy.RetryBackOff = &routev3.RetryPolicy_RetryBackOff{BaseInterval: durationpb.New(r.Backoff)}
	}
	if r.IdempotentOnly {
		methods := model.FieldMatch{Name: ":method", TextMatch: model.TextMatch{By: model.Regex, Text: "POST|PATCH|LOCK"}, Invert: true}
		policy.RetriableRequestHeaders = []*routev3.HeaderMatcher{headerMatcher(methods)}
	}
	if r.OtherHosts {
		policy.HostSelectionRetryMaxAttempts = 5
		policy.RetryHostPredicate = []*routev3.RetryPolicy_RetryHostPredicate{{
			Name:       "envoy.retry_host_predicates.previous_hosts",
			ConfigType: &routev3.RetryPolicy_RetryHostPredicate_TypedConfig{TypedConfig: pack(&previoushostsv3.PreviousHostsPredicate{})},
		}}
	}
	if r.OtherLocalities {
		policy.RetryPriority = &routev3.RetryPolicy_RetryPriority{
			Name:       "envoy.retry_priorities.previous_priorities",
			ConfigType: &routev3.RetryPolicy_RetryPriority_TypedConfig{TypedConfig: pack(&prioritiesv3.PreviousPrioritiesConfig{UpdateFrequency: 2})},
		}
	}
	return policy
}

func hashPolicy(key model.HashKey) *routev3.RouteAction_HashPolicy {
	policy := &routev3.RouteAction_HashPolicy{}
	switch {
	case key.Header != "":
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_Header_{Header: &routev3.RouteAction_HashPolicy_Header{HeaderName: key.Header}}
	case key.QueryParameter != "":
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_QueryParameter_{
			QueryParameter: &routev3.RouteAction_HashPolicy_QueryParameter{Name: key.QueryParameter},
		}
	case key.SourceIP:
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_ConnectionProperties_{
			ConnectionProperties: &routev3.RouteAction_HashPolicy_ConnectionProperties{SourceIp: true},
		}
	default:
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_Cookie_{Cookie: &routev3.RouteAction_HashPolicy_Cookie{
			Name: key.Cookie.Name, Path: key.Cookie.Path, Ttl: optionalDuration(key.Cookie.TTL),
			Attributes: convertAll(key.Cookie.Attributes, func(a model.Pair) *routev3.RouteAction_HashPolicy_CookieAttribute {
				return &routev3.RouteAction_HashPolicy_CookieAttribute{Name: a.Key, Value: a.Value}
			}),
		}}
	}
	return policy
}

func mirrorPolicy(m model.Mirror) *routev3.RouteAction_RequestMirrorPolicy {
	return &routev3.RouteAction_RequestMirrorPolicy{
		Cluster: m.Cluster, RuntimeFraction: &corev3.RuntimeFractionalPercent{DefaultValue: fraction(m.Percent)},
		DisableShadowHostSuffixAppend: true,
	}
}

var redirectCodes = map[uint32]routev3.RedirectAction_RedirectResponseCode{
	http.StatusMovedPermanently:  routev3.RedirectAction_MOVED_PERMANENTLY,
	http.StatusFound:             routev3.RedirectAction_FOUND,
	http.StatusSeeOther:          routev3.RedirectAction_SEE_OTHER,
	http.StatusTemporaryRedirect: routev3.RedirectAction_TEMPORARY_REDIRECT,
	http.StatusPermanentRedirect: routev3.RedirectAction_PERMANENT_REDIRECT,
}

func redirect(r model.Redirect) *routev3.RedirectAction {
	action := &routev3.RedirectAction{HostRedirect: r.Host, PortRedirect: r.Port, ResponseCode: redirectCodes[r.Status]}
	if r.Scheme != "" {
		action.SchemeRewriteSpecifier = &routev3.RedirectAction_SchemeRedirect{SchemeRedirect: r.Scheme}
	}
	if r.Path != "" {
		action.PathRewriteSpecifier = &routev3.RedirectAction_PathRedirect{PathRedirect: r.Path}
	} else if r.Prefix != "" {
		action.PathRewriteSpecifier = &routev3.RedirectAction_PrefixRewrite{PrefixRewrite: r.Prefix}
	}
	return action
}
