package mesh

import (
	"regexp"
	"slices"
	"strings"

	"fairlead/pkg/model"
)

const spiffeScheme = "spiffe://"

// aliases returns all of the mesh's trust domains if a policy names one of them, and otherwise the one that it names.
// Policies may call the mesh's domain by the default name, whatever it is.
func (r reading) aliases(domain string) []string {
	if domain == DefaultTrustDomain || slices.Contains(r.trustDomains, domain) {
		return r.trustDomains
	}
	if suffix, wild := strings.CutPrefix(domain, "*"); wild && suffix != "" &&
		slices.ContainsFunc(r.trustDomains, func(own string) bool { return strings.HasSuffix(own, suffix) }) {
		return append([]string{domain}, r.trustDomains...)
	}
	return []string{domain}
}

func principalCondition(r reading, value string) model.Condition {
	domain, _, _ := strings.Cut(value, "/")
	return anyOf(convertAll(r.aliases(domain), func(alias string) model.Condition {
		pattern := patternOf(alias + value[len(domain):])
		if pattern.AtEnd {
			pattern = expression(spiffeScheme + around(pattern, regexp.QuoteMeta(pattern.Text)))
		} else if pattern.By != model.Any {
			pattern.Text = spiffeScheme + pattern.Text
		}
		return matching(model.PeerIdentity, pattern)
	})...)
}

// segment returns the expression for one segment of a SPIFFE ID, in which each * stands for any text.
func segment(glob string) string {
	return strings.Join(convertAll(strings.Split(glob, "*"), regexp.QuoteMeta), "[^/]*")
}

func identityCondition(domain, path string) model.Condition {
	return matching(model.PeerIdentity, expression(spiffeScheme+segment(domain)+path))
}

func trustDomainCondition(r reading, value string) model.Condition {
	return anyOf(convertAll(r.aliases(value), func(alias string) model.Condition { return identityCondition(alias, "/.*") })...)
}

func namespaceCondition(_ reading, value string) model.Condition {
	return identityCondition("*", "/ns/"+segment(value)+"/.*")
}

func accountCondition(r reading, value string) model.Condition {
	namespace, account, qualified := strings.Cut(value, "/")
	if !qualified {
		namespace, account = r.namespace, value
	}
	return identityCondition("*", "/ns/"+segment(namespace)+"/sa/"+segment(account)+"(/.*)?")
}

// tokenPrincipalCondition matches "issuer/subject", of which a proxy knows only the two parts. Either may contain
// slashes. The last is taken to part them, and where a match restricts access, so is every other.
func tokenPrincipalCondition(r reading, value string) model.Condition {
	whole := patternOf(value)
	var ways []model.Condition
	add := func(issuer, subject model.Pattern) {
		ways = append(ways, allOf(matching(model.Claim, issuer, "iss"), matching(model.Claim, subject, "sub")))
	}
	for rest := whole.Text; strings.Contains(rest, "/") && (r.broad || ways == nil); {
		rest = rest[:strings.LastIndex(rest, "/")]
		switch issuer, subject := rest, whole.Text[len(rest)+1:]; {
		case whole.By == model.Exact:
			add(exactly(issuer), exactly(subject))
		case whole.AtEnd:
			add(affix(issuer, true), exactly(subject))
		default:
			add(exactly(issuer), affix(subject, false))
		}
	}
	// A wildcard can also cover the slash.
	if whole.By != model.Exact && (r.broad || ways == nil) {
		if whole.AtEnd {
			add(model.Pattern{}, whole)
		} else {
			add(whole, model.Pattern{})
		}
	}
	return anyOf(ways...)
}
