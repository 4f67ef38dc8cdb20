package ingress

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"fairlead/pkg/model"
)

const nginxPrefix = "nginx.ingress.kubernetes.io/"

// annotations are the settings of one Ingress. What is absent is left to its class.
type annotations struct {
	pathSettings
	redirects
	access
	upstream
	cors   model.Optional[cors]
	canary model.Optional[canary]

	// closed refuses the Ingress's paths. closesHost refuses those of its namespace on the same hosts too.
	closed, closesHost bool
	findings           model.List[Finding]
}

// Outcome is what becomes of an annotation.
type Outcome string

// Outcomes, from the best to the worst.
const (
	Honoured Outcome = "honoured"
	Differs  Outcome = "differs"
	Ignored  Outcome = "ignored"
	// Refused annotations cannot be left out safely, so their Ingress's paths answer 403.
	Refused Outcome = "refused"
)

// Finding is the outcome of one annotation.
type Finding struct {
	Annotation string  `json:"annotation"`
	Outcome    Outcome `json:"outcome"`
	Reason     string  `json:"reason,omitempty"`
}

func (f Finding) problem(ingress model.Ref) (_ model.Problem, isProblem bool) {
	problem := model.Problem{Severity: model.Warning, Object: ingress, Field: annotationField(f.Annotation), Message: f.Reason}
	switch f.Outcome {
	case Differs:
		problem.Message = "differs from nginx: " + f.Reason
	case Ignored:
		problem.Message += ", so it is ignored"
	case Refused:
		problem.Severity, problem.Message = model.Error, f.Reason+", so the Ingress's paths answer 403"
	case Honoured:
	}
	return problem, f.Outcome != Honoured
}

func annotationField(key string) string { return "metadata.annotations." + key }

var (
	// controllerKeys are the annotations that are addressed to some Ingress controller.
	controllerKeys = regexp.MustCompile(`^(([a-z0-9.-]+\.)?(ingress\.kubernetes\.io|nginx\.org|nginx\.com|haproxy\.org|haproxy\.com|` +
		`haproxy-ingress\.github\.io|konghq\.com|projectcontour\.io|apisix\.apache\.org|ingress\.cilium\.io|ingress\.pomerium\.io)/|` +
		`kubernetes\.io/ingress\.allow-http$)`)
	// restrictingNames are those that keep somebody out, or may, in any controller's vocabulary.
	restrictingNames = regexp.MustCompile(`auth|snippet|source-range|(white|allow|black|block|deny)-?list|cidrs|jwt|oidc|client-ca|` +
		`modsecurity|owasp|waf|middlewares|plugins|policy|policies|tls\.options`)
	// hostWideNames restrict all the paths of a host in nginx, whichever Ingress has them.
	hostWideNames = regexp.MustCompile(`^(auth-tls-|server-snippet)`)
	// passthroughNames ask for nothing that passthrough does not do anyway.
	passthroughNames = []string{"ssl-passthrough", "ssl-redirect", "force-ssl-redirect", "backend-protocol"}
	// harmlessNames look like restrictions, but nobody gains access if they are left out.
	harmlessNames = []string{
		"auth-cache-key", "auth-cache-duration", "auth-keepalive", "auth-keepalive-requests", "auth-keepalive-share-vars",
		"auth-keepalive-timeout", "auth-always-set-cookie", "auth-tls-error-page", "limit-whitelist", "limit-allowlist",
	}
)

func parseAnnotations(namespace string, values map[string]string) annotations {
	r := &reader{namespace: namespace, values: values, findings: map[string]Finding{}}
	a := annotations{
		pathSettings: r.pathSettings(), redirects: r.redirects(), access: r.access(), upstream: r.upstream(),
		cors: r.cors(), canary: r.canary(),
	}
	if a.passthrough {
		r.voidForPassthrough()
	}
	var findings []Finding
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if _, read := r.findings[key]; !read && controllerKeys.MatchString(key) {
			r.leaveOut(key)
		}
		if finding, found := r.findings[key]; found {
			findings = append(findings, finding)
			a.closed = a.closed || finding.Outcome == Refused
			a.closesHost = a.closesHost || finding.Outcome == Refused && hostWideNames.MatchString(strings.TrimPrefix(key, nginxPrefix))
		}
	}
	a.findings = model.ListOf(findings...)
	return a
}

// reader reads annotations by their names after nginx's prefix, and records what becomes of each.
// One that nothing reads is left out, so none can be dropped without a word.
type reader struct {
	namespace string
	values    map[string]string
	findings  map[string]Finding
}

func (r *reader) leaveOut(key string) {
	_, name, _ := strings.Cut(key, "/")
	finding := Finding{Annotation: key, Outcome: Ignored, Reason: "is not supported, or lacks the annotation that it depends on"}
	if !strings.HasPrefix(key, nginxPrefix) {
		finding.Reason = "is for another controller"
	}
	if value := strings.TrimSpace(r.values[key]); restricts(name) && value != "" && value != "false" {
		finding.Outcome = Refused
	}
	r.findings[key] = finding
}

// voidForPassthrough marks all that was read as without effect, since the gateway sees no requests.
func (r *reader) voidForPassthrough() {
	for key := range r.findings {
		if name := strings.TrimPrefix(key, nginxPrefix); !slices.Contains(passthroughNames, name) {
			r.fail(name, "cannot apply to connections that are passed through")
		}
	}
}

func restricts(name string) bool {
	return restrictingNames.MatchString(name) && !slices.Contains(harmlessNames, name) && !strings.Contains(name, "ssl-policy")
}

// note records an outcome, if the annotation is there and has no worse one.
func (r *reader) note(name string, outcome Outcome, format string, args ...any) {
	key := nginxPrefix + name
	if _, present := r.values[key]; present && r.findings[key].Outcome != Refused && (r.findings[key].Outcome != Ignored || outcome == Refused) {
		r.findings[key] = Finding{Annotation: key, Outcome: outcome, Reason: fmt.Sprintf(format, args...)}
	}
}

// fail records that a value cannot be used.
func (r *reader) fail(name, format string, args ...any) {
	if restricts(name) {
		r.note(name, Refused, format, args...)
	} else {
		r.note(name, Ignored, format, args...)
	}
}

// text returns a value, or "". Every value that it returns can stand in a header.
func (r *reader) text(name string) string {
	value := r.raw(name)
	if !httpguts.ValidHeaderFieldValue(value) || len(value) > maxValueBytes {
		r.fail(name, "must be one line of at most %d bytes", maxValueBytes)
		return ""
	}
	return value
}

// maxValueBytes keeps a value, even when it is escaped, within Envoy's limit for a header.
const maxValueBytes = 4096

func (r *reader) raw(name string) string {
	r.note(name, Honoured, "")
	return strings.TrimSpace(r.values[nginxPrefix+name])
}

// list returns the items between commas.
func (r *reader) list(name string) (items []string) {
	for item := range strings.SplitSeq(r.raw(name), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// parsed reads a value that has a form.
func parsed[T comparable](r *reader, name, form string, parse func(string) (T, bool)) model.Optional[T] {
	text := r.text(name)
	if text == "" {
		return model.Optional[T]{}
	}
	value, valid := parse(text)
	if !valid {
		r.fail(name, "must be %s", form)
		return model.Optional[T]{}
	}
	return model.Some(value)
}

func (r *reader) flag(name string) model.Optional[bool] {
	return parsed(r, name, "true or false", func(text string) (bool, bool) {
		value, err := strconv.ParseBool(text)
		return value, err == nil
	})
}

func (r *reader) number(name string, least, most uint32) model.Optional[uint32] {
	return parsed(r, name, fmt.Sprintf("a whole number from %d to %d", least, most), func(text string) (uint32, bool) {
		n, err := strconv.ParseUint(text, 10, 32)
		return uint32(n), err == nil && uint32(n) >= least && uint32(n) <= most
	})
}

func (r *reader) seconds(name string) model.Optional[time.Duration] {
	n := r.number(name, 1, 1<<31-1)
	return model.Optional[time.Duration]{Value: time.Duration(n.Value) * time.Second, Set: n.Set}
}

// choice returns one of some words, in the case in which they are given here, or "".
func (r *reader) choice(name string, words ...string) string {
	return parsed(r, name, "one of "+strings.Join(words, ", "), func(text string) (string, bool) {
		i := slices.IndexFunc(words, func(word string) bool { return strings.EqualFold(word, text) })
		return words[max(i, 0)], i >= 0
	}).Value
}

// token returns the name of a header or a cookie.
func (r *reader) token(name string) string {
	return parsed(r, name, "a single word", func(text string) (string, bool) { return text, httpguts.ValidHeaderFieldName(text) }).Value
}

// literal returns a value in which nginx would have expanded no variable.
func (r *reader) literal(name string) string {
	return parsed(r, name, "free of nginx's variables", func(text string) (string, bool) { return text, !strings.Contains(text, "$") }).Value
}

// secret returns the name of a Secret, which must be in the Ingress's own namespace.
func (r *reader) secret(name string) string {
	secret := strings.TrimPrefix(r.raw(name), r.namespace+"/")
	if secret != "" && !isName(secret) {
		r.note(name, Refused, "must name a Secret in the namespace %s", r.namespace)
		return ""
	}
	return secret
}

// header returns a header whose value stays the text that it is.
func header(name, text string) model.Pair {
	return model.Pair{Key: name, Value: strings.ReplaceAll(text, "%", "%%")}
}
