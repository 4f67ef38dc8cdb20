package ingress

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"fairlead/pkg/model"
)

// upstream holds the annotations that say how requests reach a backend.
type upstream struct {
	protocol       model.Protocol
	followClient   bool
	tls            backendTLS
	connectTimeout time.Duration
	readTimeout    model.Optional[time.Duration]
	sendTimeout    model.Optional[time.Duration]
	retry          model.Optional[model.Retry]
	virtualHost    string
	// passthrough hands the host's TLS connections to the backend.
	passthrough bool
	balancing
}

// backendTLS is the TLS that the gateway starts.
type backendTLS struct {
	enabled, verify    bool
	secret, serverName string
	intermediates      uint32
}

// balancing is all that a canary does not inherit.
type balancing struct {
	algorithm model.Algorithm
	hash      model.List[model.HashKey]
	// cookie has a name if there is affinity. A persistent one names its endpoint; the other kind is hashed.
	cookie                   model.Cookie
	persistent, legacyCanary bool
}

// nginxTimeout is the default of proxy-read-timeout and proxy-send-timeout.
const nginxTimeout = time.Minute

func (r *reader) upstream() upstream {
	u := upstream{
		connectTimeout: r.seconds("proxy-connect-timeout").Value,
		readTimeout:    r.seconds("proxy-read-timeout"), sendTimeout: r.seconds("proxy-send-timeout"),
		retry: r.retry(), balancing: r.balancing(), passthrough: r.flag("ssl-passthrough").Value,
		virtualHost: parsed(r, "upstream-vhost", "a host, free of nginx's variables", func(text string) (string, bool) {
			return text, httpguts.ValidHostHeader(text) && !strings.Contains(text, "$")
		}).Value,
	}
	if u.readTimeout.Set && u.sendTimeout.Set && u.readTimeout != u.sendTimeout {
		r.note("proxy-send-timeout", Differs, "reading and sending share one timer, which is the longer of the two")
	}
	protocol := r.choice("backend-protocol", "HTTP", "HTTPS", "AUTO_HTTP", "GRPC", "GRPCS")
	switch protocol {
	case "HTTP", "HTTPS":
		u.protocol = model.HTTP
	case "GRPC", "GRPCS":
		u.protocol = model.HTTP2
	case "AUTO_HTTP":
		u.protocol, u.followClient = model.HTTP, true
	default:
		if r.values[nginxPrefix+"backend-protocol"] != "" {
			// A guess might send plaintext where TLS was meant.
			r.note("backend-protocol", Refused, "must be one of HTTP, HTTPS, AUTO_HTTP, GRPC, GRPCS")
		}
	}
	if strings.HasSuffix(protocol, "S") {
		u.tls = r.backendTLS()
	}
	// Envoy streams bodies, and has buffers of its own.
	for _, name := range []string{"proxy-buffer-size", "proxy-buffers-number", "proxy-busy-buffers-size", "client-body-buffer-size"} {
		r.note(name, Ignored, "Envoy sizes its own buffers")
	}
	for _, name := range []string{"proxy-buffering", "proxy-request-buffering"} {
		if r.choice(name, "on", "off") == "on" {
			r.note(name, Ignored, "Envoy streams bodies")
		}
	}
	return u
}

func (r *reader) backendTLS() backendTLS {
	t := backendTLS{enabled: true, secret: r.secret("proxy-ssl-secret"), verify: r.choice("proxy-ssl-verify", "on", "off") == "on"}
	t.serverName = parsed(r, "proxy-ssl-name", "a DNS name", func(text string) (string, bool) { return text, isName(text) }).Value
	if r.choice("proxy-ssl-server-name", "on", "off") == "off" {
		r.note("proxy-ssl-server-name", Differs, "a server name is always sent")
	}
	if t.verify {
		t.intermediates = r.number("proxy-ssl-verify-depth", 0, 99).Or(1)
	}
	if r.findings[nginxPrefix+"proxy-ssl-verify"].Outcome == Ignored || t.verify && t.secret == "" {
		r.note("proxy-ssl-verify", Refused, "must be off, or on with the roots in proxy-ssl-secret")
	}
	return t
}

// nginxRetry tries three endpoints, as long as none has seen the request.
func nginxRetry() model.Retry {
	return model.Retry{Attempts: 2, OtherHosts: true, On: model.ListOf("connect-failure", "refused-stream", "reset-before-request")}
}

var statusCondition = regexp.MustCompile(`^http_([45]\d\d)$`)

func (r *reader) retry() model.Optional[model.Retry] {
	const name, maxTries = "proxy-next-upstream", 10
	conditions, tries := strings.Fields(r.text(name)), r.number(name+"-tries", 0, 1<<31-1)
	if len(conditions) == 0 && !tries.Set {
		return model.Optional[model.Retry]{}
	}
	retry := nginxRetry()
	if n := tries.Or(3); n == 0 || n > maxTries {
		retry.Attempts = maxTries - 1
		r.note(name+"-tries", Differs, "a request is tried at most %d times", maxTries)
	} else {
		retry.Attempts = n - 1
	}
	var codes []uint32
	for _, condition := range conditions {
		switch match := statusCondition.FindStringSubmatch(condition); {
		case match != nil:
			code, _ := strconv.ParseUint(match[1], 10, 32)
			codes = append(codes, uint32(code))
		case condition == "off":
			return model.Some(model.Retry{})
		case condition == "timeout":
			r.note(name, Differs, "a timeout is retried only while connecting")
		case !slices.Contains([]string{"error", "invalid_header", "non_idempotent"}, condition):
			r.fail(name, "has the unknown condition %q", condition)
			return model.Optional[model.Retry]{}
		}
	}
	if anyMethod := slices.Contains(conditions, "non_idempotent"); anyMethod || len(codes) > 0 {
		retry.On = model.ListOf("connect-failure", "refused-stream", "reset", "retriable-status-codes")
		if retry.StatusCodes, retry.IdempotentOnly = model.ListOf(codes...), !anyMethod; !anyMethod {
			r.note(name, Differs, "POST, PATCH and LOCK are not retried even if the connection fails, and a timeout only while connecting")
		}
	}
	return model.Some(retry)
}

func (r *reader) balancing() (b balancing) {
	if r.choice("load-balance", "round_robin") != "" {
		b.algorithm = model.RoundRobin
	}
	if r.choice("affinity", "cookie") == "" {
		if b.hash = parsed(r, "upstream-hash-by", "made of "+hashVariables, parseHashKeys).Value; !b.hash.Empty() {
			b.algorithm = model.RingHash
		}
		return b
	}
	attribute := func(name string) string {
		return parsed(r, name, "free of semicolons", func(text string) (string, bool) { return text, !strings.Contains(text, ";") }).Value
	}
	var attributes []model.Pair
	if domain := attribute("session-cookie-domain"); domain != "" {
		attributes = append(attributes, model.Pair{Key: "Domain", Value: domain})
	}
	if sameSite := r.choice("session-cookie-samesite", "None", "Lax", "Strict"); sameSite != "" {
		attributes = append(attributes, model.Pair{Key: "SameSite", Value: sameSite})
	}
	if r.flag("session-cookie-secure").Value {
		attributes = append(attributes, model.Pair{Key: "Secure"})
	}
	b.cookie = model.Cookie{
		Name: cmp.Or(r.token("session-cookie-name"), "INGRESSCOOKIE"), Path: attribute("session-cookie-path"),
		TTL:        model.Some(cmp.Or(r.seconds("session-cookie-max-age").Value, r.seconds("session-cookie-expires").Value)),
		Attributes: model.ListOf(attributes...),
	}
	b.legacyCanary = r.choice("affinity-canary-behavior", "sticky", "legacy") == "legacy"
	if b.persistent = r.choice("affinity-mode", "balanced", "persistent") == "persistent"; b.persistent {
		r.note("affinity-mode", Differs, "the cookie holds the endpoint's address, which the client can read")
	} else {
		b.algorithm = model.RingHash
	}
	return b
}

const hashVariables = "$request_uri, $host, $remote_addr, $binary_remote_addr, $http_*, $cookie_* and $arg_*"

// parseHashKeys passes over the text between variables, which is the same for every request.
func parseHashKeys(text string) (model.List[model.HashKey], bool) {
	var keys []model.HashKey
	for _, used := range variable.FindAllString(strings.ReplaceAll(text, "${", "$"), -1) {
		switch kind, name, _ := strings.Cut(used, "_"); {
		case used == "$request_uri":
			keys = append(keys, model.HashKey{Header: ":path"})
		case used == "$host", used == "$http_host":
			keys = append(keys, model.HashKey{Header: ":authority"})
		case used == "$remote_addr", used == "$binary_remote_addr":
			keys = append(keys, model.HashKey{SourceIP: true})
		case kind == "$http" && name != "":
			keys = append(keys, model.HashKey{Header: strings.ReplaceAll(name, "_", "-")})
		case kind == "$cookie" && name != "":
			keys = append(keys, model.HashKey{Cookie: model.Cookie{Name: name}})
		case kind == "$arg" && name != "":
			keys = append(keys, model.HashKey{QueryParameter: name})
		default:
			return model.List[model.HashKey]{}, false
		}
	}
	return model.ListOf(keys...), len(keys) > 0
}

// forward returns the way to a cluster for one path.
func (b *builder) forward(p *path, balance balancing, cluster model.Cluster, secure bool) model.Forward {
	f := model.Forward{
		Backends: model.ListOf(model.Backend{Cluster: cluster.Name, Weight: 1}),
		Retry:    b.gateway.Retry, Hash: balance.hash, Rewrite: p.rewrite(),
	}
	f.Rewrite.Host = p.virtualHost
	if p.class.nginxDefaults {
		f.Retry = nginxRetry()
	}
	f.Retry = p.retry.Or(f.Retry)
	switch {
	case p.readTimeout.Set:
		f.IdleTimeout = max(p.readTimeout.Value, p.sendTimeout.Value)
	case p.sendTimeout.Set || p.class.nginxDefaults:
		f.IdleTimeout = max(nginxTimeout, p.sendTimeout.Value)
	}
	switch cookie := p.sessionCookie(balance, secure); {
	case balance.persistent:
		f.Session = cookie
	case cookie.Name != "":
		f.Hash = model.ListOf(model.HashKey{Cookie: cookie})
	case f.Hash.Empty() && cluster.Balancer.Hash != (model.HashKey{}):
		f.Hash = model.ListOf(cluster.Balancer.Hash)
	}
	return f
}

// sessionCookie fills in what depends on the path and on the connection.
func (p *path) sessionCookie(balance balancing, secure bool) model.Cookie {
	cookie := balance.cookie
	if cookie.Name == "" {
		return cookie
	}
	if cookie.Path == "" {
		cookie.Path = "/"
		if p.match.By != model.Regex && plainPath.MatchString(p.match.Text) {
			cookie.Path = p.match.Text
		}
	}
	if flag := (model.Pair{Key: "Secure"}); secure && !cookie.Attributes.Has(flag) {
		cookie.Attributes = model.ListOf(append(slices.Clip(cookie.Attributes.Items()), flag)...)
	}
	return cookie
}
