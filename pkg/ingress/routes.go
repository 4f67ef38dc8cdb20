package ingress

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"fairlead/pkg/model"
)

// hostRoutes returns the routes of a domain that a site serves.
func (b *builder) hostRoutes(s *site, domain model.Host, secure bool) []model.Route {
	routes := b.siteRoutes(s, secure)
	if !domain.IsWildcard() || s.host == anyHost {
		return routes
	}
	// Envoy's wildcard stands for any number of labels. Deeper names go where those of no rule do.
	general := newSite(anyHost, b.naming(anyHost))
	general.hasTLS = s.hasTLS
	rest := b.siteRoutes(general, secure)
	if len(rest) > 0 {
		routes = append(routes, answer(model.Route{Name: "unmatched"}, http.StatusNotFound))
	}
	oneLabel := matching(":authority", model.Regex, `(?i)[^.]+`+regexp.QuoteMeta(string(s.host[1:]))+`(?::\d*)?`)
	for i := range routes {
		routes[i] = when(routes[i], oneLabel)
	}
	return append(routes, rest...)
}

// ambiguousPath finds what nginx decodes or merges before it matches a path, and Envoy may not: a doubled
// slash, a dot segment, or an escaped slash, backslash or character that needs no escape.
const ambiguousPath = `(?i).*(?://|/\.\.?(?:/|$)|%(?:2[d-f]|3[0-9]|[46][1-9a-f]|[57][0-9a]|5[cf]|7e)).*`

func (b *builder) siteRoutes(s *site, secure bool) (routes []model.Route) {
	paths := b.paths(s)
	if m := b.fallbackOf(s); m.spec != nil {
		paths = append(paths, &path{member: m, rule: m.fallback.Value})
	}
	// Spelt in such a way, a restricted path could reach its backend through a rule that is not.
	if slices.ContainsFunc(paths, func(p *path) bool {
		return p.restrictions != paths[0].restrictions || p.closed != paths[0].closed
	}) {
		ambiguous := model.Route{Name: "ambiguous", Match: model.Match{Path: model.TextMatch{By: model.Regex, Text: ambiguousPath}}}
		routes = append(routes, answer(ambiguous, http.StatusBadRequest))
	}
	if i := slices.IndexFunc(s.mains, func(m member) bool { return m.appRoot != "" }); i >= 0 {
		root := model.Route{Name: "app-root", Match: model.Match{Path: model.TextMatch{By: model.Exact, Text: "/"}}}
		routes = append(routes, sendTo(root, s.mains[i].appRoot, http.StatusFound))
	}
	for _, p := range paths {
		routes = append(routes, b.pathRoutes(s, p, secure)...)
	}
	return routes
}

// fallbackOf returns the Ingress whose default backend takes what a site's rules do not, if any.
func (b *builder) fallbackOf(s *site) (winner member) {
	for _, m := range s.mains {
		switch {
		case !m.fallback.Set || s.host == anyHost:
		case winner.spec == nil:
			winner = m
		case m.Namespace != winner.Namespace || m.fallback != winner.fallback:
			b.warn(b.r, m.Ref, m.fallback.Value.field, "has no effect on %s, as %s is older and has one too", s.host, winner.Ref)
		}
	}
	if winner.spec == nil {
		return b.defaults.Get(b.r, b.gateway.classes)
	}
	return winner
}

// pathRoutes returns the routes of one path. The last takes all its requests, so none falls through to another.
func (b *builder) pathRoutes(s *site, p *path, secure bool) (routes []model.Route) {
	route := model.Route{Name: fmt.Sprintf("%s/%s/%s", p.Namespace, p.Name, p.field), Match: model.Match{Path: p.match}}
	if b.refuses(s, p) {
		return []model.Route{answer(route, http.StatusForbidden)}
	}
	if !secure {
		redirect, wanted, always := p.httpsRedirect(s, route)
		if always {
			return []model.Route{redirect}
		}
		if wanted {
			routes = append(routes, redirect)
		}
	}
	guard, guarded := b.guard(p.member, s.host)
	if !guarded || p.unmatchable {
		return append(routes, answer(route, http.StatusServiceUnavailable))
	}
	route.Headers = p.headers(s, secure)

	// As in nginx, these are answered before anyone is asked to sign in.
	route.Guard.Sources = guard.Sources
	if p.redirect != "" && p.match != (model.TextMatch{}) {
		return append(routes, sendTo(route, p.redirect, p.redirectStatus))
	}
	if p.cors.Set {
		routes = append(routes, p.cors.Value.preflight(route))
		route = p.cors.Value.apply(route)
	}

	route.Guard = guard
	main := b.target(p, p.member, p.rule, p.balancing, route, secure)
	if p.variant.spec == nil {
		return append(routes, main)
	}
	return append(routes, b.canaryRoutes(p, main, route, secure)...)
}

// refuses reports whether a path is closed, because a restriction on it cannot be enforced.
func (b *builder) refuses(s *site, p *path) bool {
	refuse := func(annotation, format string, args ...any) bool {
		b.options.Problems.Add(b.r, model.Problem{
			Severity: model.Error, Object: p.Ref, Field: annotation,
			Message: fmt.Sprintf("the paths of %s answer 403: ", s.host) + fmt.Sprintf(format, args...),
		})
		return true
	}
	closer := slices.IndexFunc(s.mains, func(m member) bool { return m.closesHost && m.Namespace == p.Namespace && p.hosts.Has(s.host) })
	switch {
	case p.closed:
		return true
	case closer >= 0:
		return refuse("spec.rules", "%s restricts the whole host in a way that cannot be enforced", s.mains[closer].Ref)
	case p.clients != clientAuth{} && (s.clients.spec == nil || p.clients != s.clients.clients):
		return refuse(annotationField(nginxPrefix+"auth-tls-secret"), "client certificates need a named host, on which no older Ingress asks for others")
	case p.passthrough && s.passthrough.spec == nil:
		return refuse(annotationField(nginxPrefix+"ssl-passthrough"), "passthrough needs a named host that no older Ingress has")
	}
	return false
}

// target completes a route with the backend of a rule, or with 503.
func (b *builder) target(p *path, m member, r rule, balance balancing, route model.Route, secure bool) model.Route {
	cluster, usable := b.cluster(m, r, p.member, balance)
	if !usable {
		return answer(route, http.StatusServiceUnavailable)
	}
	route.Forward = model.Some(b.forward(p, balance, cluster, secure))
	return route
}

func (p *path) headers(s *site, secure bool) (edits model.HeaderEdits) {
	var set []model.Pair
	var remove []string
	if s.clients.spec != nil {
		set, remove = s.clients.clients.headers()
	}
	if p.forwardedPrefix != "" {
		set = append(set, header("x-forwarded-prefix", p.forwardedPrefix))
	}
	if p.class.nginxDefaults {
		const scheme = "%REQ(x-forwarded-proto)%"
		set = append(set,
			model.Pair{Key: "x-real-ip", Value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"},
			model.Pair{Key: "x-forwarded-host", Value: "%REQ(:authority)%"},
			model.Pair{Key: "x-scheme", Value: scheme}, model.Pair{Key: "x-forwarded-scheme", Value: scheme})
		if secure {
			edits.Response.Set = model.ListOf(header("strict-transport-security", "max-age=31536000; includeSubDomains"))
		}
	}
	edits.Request = model.HeaderEdit{Set: model.ListOf(set...), Remove: model.ListOf(remove...)}
	return edits
}

func answer(route model.Route, status uint32) model.Route {
	route.Respond = model.Some(model.Response{Status: status})
	return route
}

func matching(name string, by model.Comparison, text string) model.FieldMatch {
	return model.FieldMatch{Name: name, TextMatch: model.TextMatch{By: by, Text: text}}
}

// when narrows a route to the requests with some headers.
func when(route model.Route, headers ...model.FieldMatch) model.Route {
	route.Match.Headers = model.ListOf(slices.Concat(route.Match.Headers.Items(), headers)...)
	return route
}

// withHeaders has a route set more headers on its responses.
func withHeaders(route model.Route, headers ...model.Pair) model.Route {
	route.Headers.Response.Set = model.ListOf(slices.Concat(route.Headers.Response.Set.Items(), headers)...)
	return route
}
