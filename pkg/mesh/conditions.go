package mesh

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"fairlead/pkg/model"
)

func always() model.Condition { return model.Condition{Test: model.AllOf} }
func never() model.Condition  { return model.Condition{Test: model.AnyOf} }

func allOf(parts ...model.Condition) model.Condition { return combine(always(), never(), parts) }
func anyOf(parts ...model.Condition) model.Condition { return combine(never(), always(), parts) }

// combine folds constants away, so that only a whole condition can be one.
func combine(neutral, decisive model.Condition, parts []model.Condition) model.Condition {
	if slices.Contains(parts, decisive) {
		return decisive
	}
	if parts = slices.DeleteFunc(parts, func(c model.Condition) bool { return c == neutral }); len(parts) == 1 {
		return parts[0]
	}
	return model.Condition{Test: neutral.Test, Of: model.ListOf(parts...)}
}

func not(c model.Condition) model.Condition {
	switch {
	case c == always():
		return never()
	case c == never():
		return always()
	case c.Test == model.AnyOf:
		return model.Condition{Test: model.NoneOf, Of: c.Of}
	}
	return model.Condition{Test: model.NoneOf, Of: model.ListOf(c)}
}

// reading is how one value of a policy is to be understood.
type reading struct {
	// broad says that a match restricts access, so that what is doubtful must match. Otherwise it must not.
	broad bool
	// namespace is the policy's.
	namespace    string
	trustDomains []string
}

func (r reading) doubtful() model.Condition {
	if r.broad {
		return always()
	}
	return never()
}

// patternOf reads "text", "text*", "*text" or "*".
func patternOf(value string) model.Pattern {
	if suffix, wild := strings.CutPrefix(value, "*"); wild {
		return affix(suffix, true)
	}
	if prefix, wild := strings.CutSuffix(value, "*"); wild {
		return affix(prefix, false)
	}
	return exactly(value)
}

func exactly(text string) model.Pattern {
	return model.Pattern{TextMatch: model.TextMatch{By: model.Exact, Text: text}}
}

func affix(text string, atEnd bool) model.Pattern {
	if text == "" {
		return model.Pattern{}
	}
	return model.Pattern{TextMatch: model.TextMatch{By: model.Prefix, Text: text}, AtEnd: atEnd}
}

func expression(text string) model.Pattern {
	return model.Pattern{TextMatch: model.TextMatch{By: model.Regex, Text: text}}
}

// around puts the expression for a pattern's text together with its wildcard.
func around(p model.Pattern, text string) string {
	switch {
	case p.By == model.Exact:
		return text
	case p.AtEnd:
		return ".*" + text
	}
	return text + ".*"
}

func matching(test model.Test, pattern model.Pattern, name ...string) model.Condition {
	return model.Condition{Test: test, Pattern: pattern, Name: model.ListOf(name...)}
}

// attribute is something that a rule can test.
type attribute struct {
	// convert gets only values that have passed validation.
	convert func(r reading, value string) model.Condition
	// called is set for the attributes of what was called, rather than of the caller.
	called bool
	// hiddenFrom lists where the attribute is not known.
	hiddenFrom []vantage
}

// The names under which the fields of an operation are looked up. No condition has them.
const (
	hostKey   = "request.host"
	methodKey = "request.method"
	pathKey   = "request.path"
)

// attributeOf looks up the key of a condition.
func attributeOf(key string) (a attribute, known bool) {
	base, _, _ := strings.Cut(key, "[")
	brackets := key[len(base):]
	httpOnly, envoyOnly, envoyHTTPOnly := []vantage{onTCP}, []vantage{inGRPC}, []vantage{onTCP, inGRPC}
	switch base {
	case "source.principal":
		a = attribute{convert: principalCondition}
	case "source.namespace":
		a = attribute{convert: namespaceCondition}
	case "source.serviceAccount":
		a = attribute{convert: accountCondition}
	case "source.trustDomain":
		a = attribute{convert: trustDomainCondition}
	case "source.ip":
		a = attribute{convert: addressCondition(model.PeerAddress)}
	case "remote.ip":
		a = attribute{convert: addressCondition(model.ClientAddress), hiddenFrom: envoyOnly}
	case "request.auth.principal":
		a = attribute{convert: tokenPrincipalCondition, hiddenFrom: envoyHTTPOnly}
	case "request.auth.audiences":
		a = attribute{convert: textCondition(model.Claim, "aud"), hiddenFrom: envoyHTTPOnly}
	case "request.auth.presenter":
		a = attribute{convert: textCondition(model.Claim, "azp"), hiddenFrom: envoyHTTPOnly}
	case "request.auth.claims":
		path := model.BracketedNames(brackets)
		return attribute{convert: textCondition(model.Claim, path...), hiddenFrom: envoyHTTPOnly}, !slices.Contains(path, "")
	case "request.headers":
		name := strings.ToLower(strings.Trim(brackets, "[]"))
		if a = (attribute{convert: textCondition(model.Header, name), hiddenFrom: httpOnly}); hiddenByGRPC(name) {
			a.hiddenFrom = envoyHTTPOnly
		}
		return a, name != ""
	case hostKey:
		a = attribute{convert: hostCondition, called: true, hiddenFrom: httpOnly}
	case methodKey:
		a = attribute{convert: methodCondition, called: true, hiddenFrom: httpOnly}
	case pathKey:
		a = attribute{convert: pathCondition, called: true, hiddenFrom: httpOnly}
	case "destination.ip":
		a = attribute{convert: addressCondition(model.LocalAddress), called: true}
	case "destination.port":
		a = attribute{convert: portCondition, called: true}
	case "connection.sni":
		a = attribute{convert: textCondition(model.ServerName), called: true, hiddenFrom: envoyOnly}
	default:
		filter, experimental := strings.CutPrefix(base, "experimental.")
		name := strings.Trim(brackets, "[]")
		convert := func(_ reading, value string) model.Condition {
			return matching(model.Metadata, patternOf(strings.Trim(value, "[]")), filter, name)
		}
		return attribute{convert: convert, called: true, hiddenFrom: envoyOnly}, experimental && name != ""
	}
	return a, true
}

// hiddenByGRPC reports whether a gRPC server refuses rules about a header, or removes it before it applies them.
func hiddenByGRPC(header string) bool {
	return header == ":scheme" || header == "te" || strings.HasPrefix(header, "grpc-")
}

func textCondition(test model.Test, name ...string) func(reading, string) model.Condition {
	return func(_ reading, value string) model.Condition { return matching(test, patternOf(value), name...) }
}

func addressCondition(test model.Test) func(reading, string) model.Condition {
	return func(r reading, value string) model.Condition {
		if prefix, ok := model.ParsePrefix(value); ok {
			return model.Condition{Test: test, Range: prefix}
		}
		return r.doubtful()
	}
}

func portCondition(r reading, value string) model.Condition {
	if port, err := strconv.ParseUint(value, 10, 16); err == nil {
		return model.Condition{Test: model.LocalPort, Port: uint32(port)}
	}
	return r.doubtful()
}

// methodCondition knows that HTTP/2 lets a method through in any case, and that some servers then overlook it.
func methodCondition(r reading, value string) model.Condition {
	pattern := patternOf(value)
	pattern.IgnoreCase = r.broad
	return matching(model.Header, pattern, ":method")
}

// hostCondition knows that a port or a final dot leads to the same routes as the bare host.
func hostCondition(r reading, value string) model.Condition {
	pattern := patternOf(value)
	if r.broad && (pattern.By == model.Exact || pattern.AtEnd) {
		return matching(model.Header, expression("(?i)"+around(pattern, regexp.QuoteMeta(pattern.Text))+`\.?(:.*)?`), ":authority")
	}
	pattern.IgnoreCase = true
	return matching(model.Header, pattern, ":authority")
}
