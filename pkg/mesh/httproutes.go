package mesh

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"fairlead/pkg/model"
)

// httpRoutes converts the HTTP rules, up to the first that takes every request.
func (r *router) httpRoutes() (routes []model.Route) {
	for i, rule := range r.vs.Spec.GetHttp() {
		path := fmt.Sprintf("spec.http[%d]", i)
		for j, match := range matchesOf(rule.GetMatch()) {
			if !r.applies(match) {
				continue
			}
			// A broken rule answers for its requests, which must not fall through to a wider rule.
			// If the fault is in the match, nobody knows which they are, so it answers for all.
			route := model.Route{Respond: model.Some(model.Response{Status: http.StatusInternalServerError})}
			if !r.vs.Faulty(path) && rule.GetDelegate() == nil {
				route = r.httpAction(rule)
			}
			if !r.vs.Faulty(fmt.Sprintf("%s.match[%d]", path, j)) {
				route.Match = matchOf(match)
			}
			route.Name = strings.Trim(rule.GetName()+"."+match.GetName(), ".")
			if routes = append(routes, route); route.Match.TakesAll() {
				return routes
			}
		}
	}
	return routes
}

func matchOf(match *networking.HTTPMatchRequest) model.Match {
	headers := slices.Concat(fieldMatches(match.GetHeaders(), false), fieldMatches(match.GetWithoutHeaders(), true))
	for _, pseudo := range []struct {
		name  string
		match *networking.StringMatch
	}{{":method", match.GetMethod()}, {":authority", match.GetAuthority()}, {":scheme", match.GetScheme()}} {
		if pseudo.match != nil {
			headers = append(headers, model.FieldMatch{Name: pseudo.name, TextMatch: textMatchOf(pseudo.match)})
		}
	}
	return model.Match{
		Path:           textMatchOf(match.GetUri()),
		IgnorePathCase: match.GetIgnoreUriCase(),
		Headers:        model.ListOf(headers...),
		Query:          model.ListOf(fieldMatches(match.GetQueryParams(), false)...),
	}
}

func fieldMatches(matches map[string]*networking.StringMatch, invert bool) []model.FieldMatch {
	return convertAll(slices.Sorted(maps.Keys(matches)), func(name string) model.FieldMatch {
		return model.FieldMatch{Name: name, TextMatch: textMatchOf(matches[name]), Invert: invert}
	})
}

func textMatchOf(match *networking.StringMatch) model.TextMatch {
	_, exact := match.GetMatchType().(*networking.StringMatch_Exact)
	switch {
	case exact:
		return model.TextMatch{By: model.Exact, Text: match.GetExact()}
	case match.GetPrefix() != "":
		return model.TextMatch{By: model.Prefix, Text: match.GetPrefix()}
	case match.GetRegex() != "" && match.GetRegex() != "*": // Istio takes this one to mean that the field is present.
		return model.TextMatch{By: model.Regex, Text: match.GetRegex()}
	}
	return model.TextMatch{}
}

func (r *router) httpAction(rule *networking.HTTPRoute) model.Route {
	route := model.Route{Headers: headerEditsOf(rule.GetHeaders()), Fault: faultOf(rule.GetFault()), CORS: corsOf(rule.GetCorsPolicy())}
	switch {
	case rule.GetRedirect() != nil:
		route.Redirect = model.Some(r.redirect(rule.GetRedirect()))
	case rule.GetDirectResponse() != nil:
		body := rule.GetDirectResponse().GetBody()
		route.Respond = model.Some(model.Response{Status: rule.GetDirectResponse().GetStatus(), Body: body.GetString_() + string(body.GetBytes())})
	default:
		route.Forward = model.Some(r.forward(rule))
	}
	return route
}

func (r *router) redirect(redirect *networking.HTTPRedirect) model.Redirect {
	converted := model.Redirect{
		Scheme: redirect.GetScheme(), Host: redirect.GetAuthority(), Port: redirect.GetPort(),
		Path: redirect.GetUri(), Prefix: redirect.GetPrefixRewrite(),
		Status: cmp.Or(redirect.GetRedirectCode(), http.StatusMovedPermanently),
	}
	if redirect.GetDerivePort() == networking.HTTPRedirect_FROM_REQUEST_PORT {
		converted.Port = r.port
	}
	if converted.Port == 80 && converted.Scheme == "http" || converted.Port == 443 && converted.Scheme == "https" {
		converted.Port = 0
	}
	return converted
}

func (r *router) forward(rule *networking.HTTPRoute) model.Forward {
	var backends []model.Backend
	var keys []model.HashKey
	eachBackend(r, rule.GetRoute(), func(route *networking.HTTPRouteDestination, cluster model.Cluster, weight uint32) {
		backends = append(backends, model.Backend{Cluster: cluster.Name, Weight: weight, Headers: headerEditsOf(route.GetHeaders())})
		if key := cluster.Balancer.Hash; key != (model.HashKey{}) && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	})
	rewrite := rule.GetRewrite()
	forward := model.Forward{
		Backends: model.ListOf(backends...),
		Hash:     model.ListOf(keys...),
		Timeout:  rule.GetTimeout().AsDuration(),
		Retry:    retryOf(rule.GetRetries(), r.meshSettings(r.v.Reader).retry),
		Rewrite: model.Rewrite{
			Host: rewrite.GetAuthority(), Prefix: rewrite.GetUri(),
			Pattern: rewrite.GetUriRegexRewrite().GetMatch(), Replacement: rewrite.GetUriRegexRewrite().GetRewrite(),
		},
		Mirrors: model.MapList(mirrorsOf(rule), func(mirror *networking.HTTPMirrorPolicy) model.Mirror {
			return model.Mirror{Cluster: r.cluster(mirror.GetDestination()).Name, Percent: optional(mirror.GetPercentage()).Or(100)}
		}),
	}
	if len(keys) > 0 && rule.GetRetries().GetRetryIgnorePreviousHosts() == nil {
		forward.Retry.OtherHosts = false // A retry elsewhere would defeat the hash.
	}
	return forward
}

// defaultForward is the route of a service that no VirtualService routes.
func defaultForward(cluster model.Cluster, retry model.Retry) model.Route {
	forward := model.Forward{Backends: model.ListOf(model.Backend{Cluster: cluster.Name, Weight: 1}), Retry: retry}
	if key := cluster.Balancer.Hash; key != (model.HashKey{}) {
		forward.Hash, forward.Retry.OtherHosts = model.ListOf(key), false
	}
	return model.Route{Name: "default", Forward: model.Some(forward)}
}

func defaultRetry() model.Retry {
	return model.Retry{
		Attempts: 2, OtherHosts: true,
		On: model.ListOf("connect-failure", "refused-stream", "unavailable", "cancelled", "retriable-status-codes"),
	}
}

func retryOf(retries *networking.HTTPRetry, fallback model.Retry) model.Retry {
	if retries == nil {
		return fallback
	}
	if retries.GetAttempts() <= 0 {
		return model.Retry{}
	}
	var conditions []string
	var codes []uint32
	for condition := range strings.FieldsSeq(strings.ReplaceAll(retries.GetRetryOn(), ",", " ")) {
		if code, err := strconv.ParseUint(condition, 10, 16); err == nil {
			codes, condition = append(codes, uint32(code)), "retriable-status-codes"
		}
		if !slices.Contains(conditions, condition) {
			conditions = append(conditions, condition)
		}
	}
	return model.Retry{
		Attempts:        uint32(retries.GetAttempts()),
		On:              cmp.Or(model.ListOf(conditions...), defaultRetry().On),
		StatusCodes:     model.ListOf(codes...),
		PerTryTimeout:   retries.GetPerTryTimeout().AsDuration(),
		Backoff:         retries.GetBackoff().AsDuration(),
		OtherHosts:      optional(retries.GetRetryIgnorePreviousHosts()).Or(true),
		OtherLocalities: retries.GetRetryRemoteLocalities().GetValue(),
	}
}
