package ingress

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"fairlead/pkg/model"
	"fairlead/pkg/validation"
)

// cors is nginx's policy for cross-origin requests.
type cors struct {
	// origins is a regular expression, or empty for all.
	origins                  string
	methods, headers, expose string
	maxAge                   uint32
	credentials              bool
}

// originForm has the scheme, a wildcard for one label, and the rest.
var originForm = regexp.MustCompile(`^([a-z][a-z0-9+.-]*://)(\*\.)?([A-Za-z0-9.-]+(?::\d+)?)$`)

func (r *reader) cors() model.Optional[cors] {
	if !r.flag("enable-cors").Value {
		return model.Optional[cors]{}
	}
	c := cors{
		methods: cmp.Or(r.text("cors-allow-methods"), "GET, PUT, POST, DELETE, PATCH, OPTIONS"),
		headers: cmp.Or(r.text("cors-allow-headers"),
			"DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization"),
		expose: r.text("cors-expose-headers"), maxAge: r.number("cors-max-age", 0, 1<<31-1).Or(1728000),
	}
	const credentials, name = "cors-allow-credentials", "cors-allow-origin"
	c.credentials = r.flag(credentials).Or(r.values[nginxPrefix+credentials] == "") // A value that is not understood allows less.
	origins := r.list(name)
	if len(origins) == 0 || slices.Contains(origins, "*") {
		return model.Some(c)
	}
	var patterns []string
	for _, origin := range origins {
		switch parts := originForm.FindStringSubmatch(origin); {
		case origin == "null":
			patterns = append(patterns, origin)
		case parts == nil:
			r.note(name, Differs, "%q is not an origin, and is left out", origin)
		case parts[2] == "":
			patterns = append(patterns, regexp.QuoteMeta(origin))
		default:
			patterns = append(patterns, regexp.QuoteMeta(parts[1])+`[a-z0-9-]+\.`+regexp.QuoteMeta(parts[3]))
		}
	}
	c.origins = "(?i)" + strings.Join(patterns, "|")
	if len(patterns) == 0 || validation.RegexFault(c.origins) != nil {
		r.fail(name, "must list origins, in under 1,000 characters, or else none is allowed")
		return model.Optional[cors]{}
	}
	return model.Some(c)
}

// preflight answers every OPTIONS request of an allowed origin.
func (c cors) preflight(route model.Route) model.Route {
	route = when(route, matching(":method", model.Exact, http.MethodOptions))
	origin := header("access-control-allow-origin", "*")
	if c.origins != "" {
		route, origin.Value = withHeaders(when(route, matching("origin", model.Regex, c.origins)), header("vary", "Origin")), "%REQ(origin)%"
	}
	return answer(withHeaders(route, append(c.fixedHeaders(), origin)...), http.StatusNoContent)
}

// apply has a route's responses allow the origins.
func (c cors) apply(route model.Route) model.Route {
	if c.origins == "" {
		// Envoy's filter would echo the origin. With credentials, that would allow what a literal * does not.
		return withHeaders(route, append(c.fixedHeaders(), header("access-control-allow-origin", "*"))...)
	}
	policy := model.CORS{Origins: model.ListOf(model.TextMatch{By: model.Regex, Text: c.origins}), Credentials: model.Some(c.credentials)}
	if c.expose != "" {
		policy.ExposeHeaders = model.ListOf(c.expose)
	}
	route.CORS = model.Some(policy)
	return route
}

func (c cors) fixedHeaders() []model.Pair {
	headers := []model.Pair{
		header("access-control-allow-methods", c.methods), header("access-control-allow-headers", c.headers),
		header("access-control-max-age", fmt.Sprint(c.maxAge)),
	}
	if c.credentials {
		headers = append(headers, header("access-control-allow-credentials", "true"))
	}
	if c.expose != "" {
		headers = append(headers, header("access-control-expose-headers", c.expose))
	}
	return headers
}
