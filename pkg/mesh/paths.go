package mesh

import (
	"regexp"
	"strings"

	"fairlead/pkg/model"
)

// A proxy resolves dot segments before it applies rules, but servers go further, each in its own way: they merge
// slashes, decode escaped ones, and drop the parameters of a segment. Rewriting paths likewise would break the
// servers that do not. So requests stay as they are, and rules take these readings into account.
const (
	anySlash   = `(?:/|%2[fF]|%5[cC])`
	parameters = `(?:;[^/]*)?`
	// separator is whatever some server takes for one slash.
	separator = `(?:` + parameters + anySlash + `)+`
	// climbingPath has a dot segment that the proxy did not see as one, so it may lead anywhere.
	climbingPath = `.*` + anySlash + `(?:\.|%2[eE]){1,2}(?:(?:;|` + anySlash + `).*)?`
	// shiftingPath has segments that begin or end elsewhere for some servers.
	shiftingPath = `.*(?:;|//|%2[fF]|%5[cC]).*`
)

var templateOperators = map[string]string{"{*}": "[^/]+", "{**}": ".*"}

// pathCondition matches a path if any reading of it fits, where a match restricts access. Elsewhere all must fit.
func pathCondition(r reading, value string) model.Condition {
	path := func(text string) model.Condition { return matching(model.Path, expression(text)) }
	pattern, isTemplate := patternOf(value), strings.Contains(value, "{*")
	if isTemplate {
		pattern = exactly(value)
	}
	segments := convertAll(strings.Split(pattern.Text, "/"), func(segment string) string {
		if operator, found := templateOperators[segment]; found {
			return operator
		}
		return regexp.QuoteMeta(segment)
	})
	switch {
	case value == "*" || value == "/*":
		return matching(model.Path, pattern)
	case r.broad:
		return path(around(pattern, strings.Join(segments, separator)) + parameters + "|" + climbingPath)
	case isTemplate:
		if fixed, open := strings.CutSuffix(value, "/{**}"); open && !strings.Contains(fixed, "{*") {
			return pathCondition(r, fixed+"/*")
		}
		return allOf(path(strings.Join(segments, "/")), not(path(shiftingPath)))
	case pattern.AtEnd:
		return allOf(matching(model.Path, pattern), not(path(shiftingPath)))
	case pattern.By == model.Prefix:
		return allOf(matching(model.Path, pattern), not(path(climbingPath)))
	}
	return matching(model.Path, pattern)
}
