package ingress

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"fairlead/pkg/model"
	"fairlead/pkg/validation"
)

// canary says which requests of another Ingress's rules go to this one's backends.
type canary struct {
	header, cookie string
	// value is zero if the header takes the words "always" and "never".
	value         model.TextMatch
	weight, total uint32
}

func (r *reader) canary() model.Optional[canary] {
	isCanary := r.flag("canary")
	if r.findings[nginxPrefix+"canary"].Outcome == Ignored {
		r.note("canary", Refused, "must be true or false") // As an ordinary Ingress it might take all the traffic.
	}
	if !isCanary.Value {
		return model.Optional[canary]{}
	}
	const most = 1 << 30
	c := canary{header: r.token("canary-by-header"), cookie: r.token("canary-by-cookie")}
	c.total = max(r.number("canary-weight-total", 0, most).Value, 100)
	c.weight = min(r.number("canary-weight", 0, most).Value, c.total)
	if c.header == "" {
		return model.Some(c)
	}
	if value := r.text("canary-by-header-value"); value != "" {
		c.value = model.TextMatch{By: model.Exact, Text: value}
	} else if pattern := r.text("canary-by-header-pattern"); pattern != "" {
		c.value = model.TextMatch{By: model.Regex, Text: ".*(?:" + pattern + ").*"}
		if err := cmp.Or(validation.RegexFault(pattern), validation.RegexFault(c.value.Text)); err != nil {
			r.fail("canary-by-header-pattern", "%v", err)
			c.header = ""
		}
	}
	return model.Some(c)
}

// pairCanaries gives each path the oldest canary rule that repeats it.
func (b *builder) pairCanaries(s *site, paths []*path) {
	for _, m := range s.canaries {
		for _, r := range m.rules.Where(func(r rule) bool { return r.host == s.host }).Items() {
			i := slices.IndexFunc(paths, func(p *path) bool { return p.Namespace == m.Namespace && p.path == r.path && p.pathType == r.pathType })
			switch {
			case i < 0:
				b.warn(b.r, m.Ref, r.field, "has no effect, as no other Ingress of this namespace routes this host and path")
			case paths[i].variant.spec != nil:
				b.warn(b.r, m.Ref, r.field, "has no effect, as %s is already this path's canary", paths[i].variant.Ref)
			case m.closed || m.restrictions != restrictions{} && m.restrictions != paths[i].restrictions:
				b.warn(b.r, m.Ref, r.field, "has no effect, as a canary can restrict access only as %s does", paths[i].Ref)
			default:
				paths[i].variant.member, paths[i].variant.rule = m, r
			}
		}
	}
}

// canaryRoutes splits a path's requests by affinity, then header, then cookie, then weight.
func (b *builder) canaryRoutes(p *path, main, base model.Route, secure bool) (routes []model.Route) {
	m, c := p.variant.member, p.variant.canary.Value
	balance := cmp.Or(m.balancing, p.balancing)
	variant := b.target(p, m, p.variant.rule, balance, base, secure)
	variant.Name = fmt.Sprintf("%s/%s/%s", m.Namespace, m.Name, p.variant.field)
	byCookie := func(name string) {
		has := func(value string) model.FieldMatch {
			return matching("cookie", model.Regex, `(?:.*;\s*)?`+regexp.QuoteMeta(name)+"="+value+`(?:;.*)?`)
		}
		routes = append(routes, when(variant, has("always")), when(main, has("never")))
	}

	// An endpoint's cookie does not say which backend it is of, so a second one does.
	session := p.sessionCookie(balance, secure)
	sticky := session.Name != "" && !balance.legacyCanary
	if session.Name += "-canary"; sticky {
		byCookie(session.Name)
	}
	if c.header != "" && c.value != (model.TextMatch{}) {
		routes = append(routes, when(variant, model.FieldMatch{Name: c.header, TextMatch: c.value}))
	} else if c.header != "" {
		routes = append(routes, when(variant, matching(c.header, model.Exact, "always")), when(main, matching(c.header, model.Exact, "never")))
	}
	if c.cookie != "" {
		byCookie(c.cookie)
	}
	switch {
	case c.weight == c.total:
		return append(routes, variant)
	case c.weight == 0 || !main.Forward.Set || !variant.Forward.Set:
		return append(routes, main)
	}
	share := func(route model.Route, weight uint32, value string) model.Backend {
		backend := model.Backend{Cluster: route.Forward.Value.Backends.Items()[0].Cluster, Weight: weight}
		if sticky {
			backend.Headers.Response.Add = model.ListOf(header("set-cookie", setCookie(session, value)))
		}
		return backend
	}
	split := &main.Forward.Value
	split.Backends = model.ListOf(share(main, c.total-c.weight, "never"), share(variant, c.weight, "always"))
	split.Hash, split.Session = cmp.Or(split.Hash, variant.Forward.Value.Hash), cmp.Or(split.Session, variant.Forward.Value.Session)
	return append(routes, main)
}

func setCookie(cookie model.Cookie, value string) string {
	parts := []string{cookie.Name + "=" + value, "Path=" + cookie.Path, "HttpOnly"}
	if ttl := cookie.TTL.Value; ttl > 0 {
		parts = append(parts, fmt.Sprintf("Max-Age=%.0f", ttl.Seconds()))
	}
	for _, attribute := range cookie.Attributes.Items() {
		parts = append(parts, strings.TrimSuffix(attribute.Key+"="+attribute.Value, "="))
	}
	return strings.Join(parts, "; ")
}
