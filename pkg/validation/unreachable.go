package validation

import (
	"google.golang.org/protobuf/proto"
	api "istio.io/api/networking/v1alpha3"
)

// maxComparedPrefix bounds the work for one match. Longer prefixes shadow only their exact repeats.
const maxComparedPrefix = 256

// condition is a match in a form that can be looked up. Its zero value matches everything.
type condition struct {
	// others is the encoding of all that the match asks for beside the path.
	others              string
	prefix, exact, expr string
	ignoreCase          bool
}

// warnUnreachable warns of matches whose traffic an earlier rule takes in full. It never warns wrongly,
// but does not compare regular expressions or partly overlapping conditions.
func warnUnreachable(f *field, service *api.VirtualService) {
	warnShadowed(f.child("http"), service.Http, httpCondition)
	warnShadowed(f.child("tls"), service.Tls, connectionCondition[*api.TLSMatchAttributes])
	warnShadowed(f.child("tcp"), service.Tcp, connectionCondition[*api.L4MatchAttributes])
}

func warnShadowed[M any, R interface{ GetMatch() []M }](f *field, rules []R, conditionOf func(M) condition) {
	if len(rules) < 2 {
		return
	}
	taken := map[condition]*field{}
	for rule, value := range items(f, rules) {
		claim := func(f *field, c condition) {
			if earlier := c.shadowedBy(taken); earlier == nil {
				taken[c] = rule
			} else if earlier != rule {
				f.warnf("can never match, because %s comes first and takes all its traffic", earlier.path())
			}
		}
		if len(value.GetMatch()) == 0 {
			claim(rule, condition{})
		}
		for f, match := range items(rule.child("match"), value.GetMatch()) {
			claim(f, conditionOf(match))
		}
	}
}

func (c condition) shadowedBy(taken map[condition]*field) *field {
	if rule := taken[c]; rule != nil {
		return rule
	}
	path := c.prefix + c.exact
	for length := range min(len(path), maxComparedPrefix) + 1 {
		// A rule that minds case does not take all the traffic of one that ignores it.
		wider := condition{prefix: path[:length], ignoreCase: c.ignoreCase && length > 0}
		if rule := taken[wider]; rule != nil {
			return rule
		}
		wider.others = c.others
		if rule := taken[wider]; rule != nil {
			return rule
		}
	}
	return nil
}

func connectionCondition[M proto.Message](match M) condition {
	// Encoding fails only for text that is not UTF-8, which decoding has refused.
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(match)
	return condition{others: string(encoded)}
}

func httpCondition(match *api.HTTPMatchRequest) condition {
	if match == nil {
		return condition{}
	}
	others := proto.CloneOf(match)
	others.Name, others.StatPrefix, others.Uri, others.IgnoreUriCase = "", "", nil, false
	c := connectionCondition(others)
	if match.Uri.GetPrefix() != "/" {
		c.prefix, c.exact, c.expr = match.Uri.GetPrefix(), match.Uri.GetExact(), match.Uri.GetRegex()
		c.ignoreCase = match.IgnoreUriCase && c.prefix+c.exact != ""
	}
	if exact, ok := match.Uri.GetMatchType().(*api.StringMatch_Exact); ok && exact.Exact == "" {
		c.expr = "^$"
	}
	return c
}
