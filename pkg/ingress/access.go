package ingress

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"math"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"fairlead/pkg/model"
)

// access holds the annotations that say who may use an Ingress, and how much.
type access struct {
	restrictions
	limits       model.List[model.RateLimit]
	maxBodyBytes model.Optional[uint64]
}

// restrictions keep some clients out altogether.
type restrictions struct {
	sources               model.Sources
	passwordSecret, realm string
	check                 authService
	clients               clientAuth
}

// authService is the URL that is asked about each request. It is zero for none.
type authService struct {
	// host is "$host" for that of the rule.
	host, authority, path, method, signIn string
	port                                  uint32
	secure                                bool
	headers                               model.List[string]
}

// clientAuth is a host's demand for client certificates. It is zero for none.
type clientAuth struct {
	demand            model.ClientCertificate
	namespace, secret string
	intermediates     uint32
	forward           bool
}

func (r *reader) access() access {
	a := access{limits: r.limits(), maxBodyBytes: parsed(r, "proxy-body-size", "a size such as 8m", parseSize)}
	a.sources = model.Sources{Allow: r.ranges("allowlist-source-range"), Deny: r.ranges("denylist-source-range")}
	if older := r.ranges("whitelist-source-range"); a.sources.Allow.Empty() {
		a.sources.Allow = older
	} else if older != a.sources.Allow {
		r.fail("whitelist-source-range", "must not differ from allowlist-source-range")
	}
	if r.choice("auth-type", "basic") != "" {
		r.choice("auth-secret-type", "auth-file")
		if a.passwordSecret, a.realm = r.secret("auth-secret"), r.text("auth-realm"); a.passwordSecret == "" {
			r.fail("auth-type", "needs auth-secret")
		}
	}
	a.check, a.clients = r.authService(), r.clientAuth()
	if r.choice("satisfy", "all", "any") == "any" {
		r.note("satisfy", Differs, "a request must pass all the checks")
	}
	return a
}

func (r *reader) ranges(name string) model.List[netip.Prefix] {
	texts := r.list(name)
	ranges := model.Prefixes(texts)
	if len(ranges.Items()) < len(texts) || len(texts) == 0 && r.raw(name) != "" {
		r.fail(name, "must be addresses or CIDR ranges between commas")
	}
	return ranges
}

func parseSize(text string) (uint64, bool) {
	shift := 10 * (1 + strings.Index("kmg", strings.ToLower(text[len(text)-1:])))
	if shift > 0 {
		text = text[:len(text)-1]
	}
	n, err := strconv.ParseUint(text, 10, 63-shift)
	return n << shift, err == nil
}

func (r *reader) limits() model.List[model.RateLimit] {
	var limits []model.RateLimit
	add := func(name string, period time.Duration) {
		if n := r.number(name, 0, 1_000_000).Value; n > 0 {
			burst := n*r.number("limit-burst-multiplier", 1, 1000).Or(5) + 1 // nginx counts the burst on top of one request.
			limits = append(limits, model.RateLimit{Requests: n, Period: period, Burst: burst})
			r.note(name, Differs, "each route counts for itself, and starts afresh when the gateway's routes change")
		}
	}
	add("limit-rps", time.Second)
	add("limit-rpm", time.Minute)
	return model.ListOf(limits...)
}

var (
	variable = regexp.MustCompile(`\$\w*`)
	// requestVariables maps nginx's variables to those of [model.ExternalAuth].
	requestVariables = map[string]string{
		"$scheme": "$scheme", "$pass_access_scheme": "$scheme", "$host": "$host", "$http_host": "$http_host",
		"$best_http_host": "$http_host", "$request_uri": "$request_uri", "$escaped_request_uri": "$escaped_request_uri",
	}
)

// template reads a URL that may hold the variables which the gateway can fill in.
func (r *reader) template(name string) string {
	return variable.ReplaceAllStringFunc(r.text(name), func(used string) string {
		if requestVariables[used] == "" {
			r.fail(name, "has the variable %s, which is not supported", used)
		}
		return requestVariables[used]
	})
}

func (r *reader) authService() authService {
	text := r.template("auth-url")
	if text == "" {
		return authService{}
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || strings.ContainsAny(text, " \t") {
		r.fail("auth-url", "must be an http or https URL")
		return authService{}
	}
	s := authService{
		host: string(model.HostOf(u.Hostname())), authority: u.Host, path: u.RequestURI(), secure: u.Scheme == "https", port: 80,
		method:  cmp.Or(r.choice("auth-method", http.MethodGet, http.MethodHead, http.MethodPost), http.MethodGet),
		headers: model.ListOf(r.list("auth-response-headers")...),
	}
	if s.secure {
		s.port = 443
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); err == nil && port > 0 {
		s.port = uint32(port)
	} else if u.Port() != "" {
		r.fail("auth-url", "must have a port up to %d", math.MaxUint16)
	}
	if s.host != "$host" && !isRemote(model.Host(s.host)) {
		r.fail("auth-url", "must have $host, or the name or address of another machine, as its host")
	}
	if slices.ContainsFunc(s.headers.Items(), func(name string) bool {
		return !httpguts.ValidHeaderFieldName(name) || strings.EqualFold(name, "host")
	}) {
		r.fail("auth-response-headers", "must be names of headers, other than Host, between commas")
	}
	if s.signIn = r.template("auth-signin"); s.signIn != "" {
		s.signIn = withReturnAddress(s.signIn, cmp.Or(r.token("auth-signin-redirect-param"), "rd"))
	}
	return s
}

// withReturnAddress adds the request's URL as a query parameter, unless there is one of that name.
func withReturnAddress(signIn, parameter string) string {
	_, query, hasQuery := strings.Cut(signIn, "?")
	if strings.Contains("&"+query, "&"+parameter+"=") {
		return signIn
	}
	separator := "?"
	if hasQuery {
		separator = "&"
	}
	return signIn + separator + parameter + "=$scheme://$http_host$escaped_request_uri"
}

func (r *reader) clientAuth() clientAuth {
	secret := r.secret("auth-tls-secret")
	mode := r.choice("auth-tls-verify-client", "on", "optional", "off")
	if secret == "" {
		if mode != "" && mode != "off" {
			r.fail("auth-tls-verify-client", "needs auth-tls-secret")
		}
		return clientAuth{}
	}
	c := clientAuth{
		demand: model.RequiredClientCertificate, namespace: r.namespace, secret: secret,
		intermediates: r.number("auth-tls-verify-depth", 0, 99).Or(1), forward: r.flag("auth-tls-pass-certificate-to-upstream").Value,
	}
	switch mode {
	case "off":
		return clientAuth{}
	case "optional":
		c.demand = model.OptionalClientCertificate
		r.note("auth-tls-verify-client", Differs, "ssl-client-verify is not sent; ssl-client-subject-dn is, for a verified client")
	}
	r.note("auth-tls-secret", Differs, "a bad certificate fails the handshake in place of a 400, and plain HTTP is always redirected")
	return c
}

// headers tells the backend about the client's certificate, and keeps the client from doing so.
func (c clientAuth) headers() (set []model.Pair, remove []string) {
	if c.demand == model.NoClientCertificate {
		return nil, nil
	}
	set = []model.Pair{
		{Key: "ssl-client-subject-dn", Value: "%DOWNSTREAM_PEER_SUBJECT%"}, {Key: "ssl-client-issuer-dn", Value: "%DOWNSTREAM_PEER_ISSUER%"},
	}
	if c.demand == model.RequiredClientCertificate {
		set = append(set, header("ssl-client-verify", "SUCCESS"))
	}
	if c.forward {
		set = append(set, model.Pair{Key: "ssl-client-cert", Value: "%DOWNSTREAM_PEER_CERT%"})
	}
	return set, []string{"ssl-client-subject-dn", "ssl-client-issuer-dn", "ssl-client-verify", "ssl-client-cert"}
}

// usableUsers keeps the lines of an htpasswd file that Envoy can check, and counts the others.
func usableUsers(file string) (users string, unusable int) {
	var lines strings.Builder
	seen := map[string]bool{}
	for line := range strings.Lines(file) {
		name, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		if name = strings.TrimSpace(name); name == "" || name[0] == '#' || seen[name] {
			continue
		}
		seen[name] = true
		hash, _, _ := strings.Cut(rest, ":")
		encoded, isSHA := strings.CutPrefix(hash, "{SHA}")
		const sha1Bytes = 20
		if sum, err := base64.StdEncoding.DecodeString(encoded); isSHA && err == nil && len(sum) == sha1Bytes {
			fmt.Fprintf(&lines, "%s:{SHA}%s\n", name, base64.StdEncoding.EncodeToString(sum))
		} else {
			unusable++
		}
	}
	return lines.String(), unusable
}

// guard returns the checks of an Ingress's paths on a host. It reports false if they cannot be made.
func (b *builder) guard(m member, host model.Host) (_ model.Guard, possible bool) {
	guard := model.Guard{Sources: m.sources, Limits: m.limits, MaxBodyBytes: m.maxBodyBytes.Value}
	if !m.maxBodyBytes.Set && m.class.nginxDefaults {
		guard.MaxBodyBytes = 1 << 20
	}
	if m.passwordSecret != "" {
		field := annotationField(nginxPrefix + "auth-secret")
		secret, err := b.secret(m, m.passwordSecret)
		if secret == nil {
			if err != nil {
				b.warn(b.r, m.Ref, field, "the paths answer 503: %v", err)
			}
			return guard, false
		}
		users, unusable := usableUsers(secret.Passwords)
		if unusable > 0 {
			b.warn(b.r, m.Ref, field, "%d of the users cannot sign in, as Envoy checks only the hashes of htpasswd -s", unusable)
		}
		if users == "" {
			b.warn(b.r, m.Ref, field, `the paths answer 503: the Secret has no usable user under the key "auth"`)
			return guard, false
		}
		guard.Basic = model.BasicAuth{Users: users, Realm: cmp.Or(strings.ReplaceAll(m.realm, "\t", " "), string(host))}
	}
	if s := m.check; s != (authService{}) {
		cluster, err := b.authCluster(s, host)
		if err != nil {
			b.warn(b.r, m.Ref, annotationField(nginxPrefix+"auth-url"), "the paths answer 503: %v", err)
			return guard, false
		}
		guard.Check = model.ExternalAuth{
			Cluster: cluster.Name, Method: s.method, Host: strings.Replace(s.authority, "$host", string(host), 1),
			Path: s.path, Headers: s.headers, SignIn: s.signIn,
		}
	}
	return guard, true
}
