package ingress

import (
	"net/http"
	"strings"

	"fairlead/pkg/model"
)

// redirects holds the annotations that send clients elsewhere.
type redirects struct {
	sslRedirect            model.Optional[bool]
	forceSSL, redirectTwin bool
	appRoot, redirect      string
	redirectStatus         uint32
}

func (r *reader) redirects() redirects {
	s := redirects{
		sslRedirect: r.flag("ssl-redirect"), forceSSL: r.flag("force-ssl-redirect").Value, redirectTwin: r.flag("from-to-www-redirect").Value,
		appRoot: parsed(r, "app-root", "a path other than /, free of nginx's variables", func(text string) (string, bool) {
			return text, len(text) > 1 && text[0] == '/' && !strings.Contains(text, "$")
		}).Value,
	}
	if !r.flag("preserve-trailing-slash").Or(true) {
		r.note("preserve-trailing-slash", Differs, "a redirect to HTTPS always keeps the path as it is")
	}
	if key := "kubernetes.io/ingress.allow-http"; r.values[key] == "false" {
		s.forceSSL, r.findings[key] = true, Finding{Annotation: key, Outcome: Honoured}
	}
	for _, kind := range []struct {
		name   string
		status uint32
	}{{"temporal-redirect", http.StatusFound}, {"permanent-redirect", http.StatusMovedPermanently}} {
		if s.redirect = r.raw(kind.name); s.redirect == "" {
			continue
		}
		s.redirectStatus = r.number(kind.name+"-code", http.StatusMultipleChoices, http.StatusPermanentRedirect).Or(kind.status)
		if r.text(kind.name) == "" || strings.Contains(strings.TrimSuffix(s.redirect, requestURI), "$") {
			// Without the redirect, the backend would be published.
			r.note(kind.name, Refused, "must be a URL with no variable but a final %s", requestURI)
		}
		break
	}
	return s
}

const requestURI = "$request_uri"

// sendTo has a route answer with a location, which may end in the request's path and query.
func sendTo(route model.Route, location string, status uint32) model.Route {
	location, appendsURI := strings.CutSuffix(location, requestURI)
	target := header("location", location)
	if appendsURI {
		target.Value += "%REQ(:path)%"
	}
	return answer(withHeaders(route, target), status)
}

func redirectTo(host model.Host) model.Route {
	return model.Route{Name: "from-to-www", Redirect: model.Some(model.Redirect{Host: string(host), Status: http.StatusPermanentRedirect})}
}

// httpsRedirect returns the route that sends a path's plaintext requests to HTTPS, and whether it is wanted.
// Always says that it takes all of them.
func (p *path) httpsRedirect(s *site, route model.Route) (_ model.Route, wanted, always bool) {
	route.Redirect = model.Some(model.Redirect{Scheme: "https", Status: http.StatusPermanentRedirect})
	if p.clients != (clientAuth{}) || p.passthrough {
		return route, true, true
	}
	// Only a load balancer that the gateway is told to trust can set this header to https.
	plaintext := matching("x-forwarded-proto", model.Exact, "https")
	challenge := matching(":path", model.Prefix, "/.well-known/acme-challenge/")
	plaintext.Invert, challenge.Invert = true, true
	if s.clients.spec != nil {
		return when(route, challenge), true, false
	}
	return when(route, plaintext, challenge), p.forceSSL || s.hasTLS && p.sslRedirect.Or(p.class.sslRedirect), false
}
