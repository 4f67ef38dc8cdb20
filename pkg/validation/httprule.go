package validation

import (
	"regexp"
	"slices"
	"strconv"

	api "istio.io/api/networking/v1alpha3"
)

const (
	maxQueryParameterName = 1024
	maxResponseBody       = 1 << 20
	largeResponseBody     = 100 << 10
)

// claimHeader is the pseudo-header by which a rule matches a claim of the request's JWT.
var claimHeader = regexp.MustCompile(`^(?i:@request\.auth\.claims)(\.[^\x00\r\n]+|\[[^\x00\r\n]+\])$`)

var pseudoHeaders = []string{":method", ":scheme", ":authority", ":path", ":status"}

// httpScope is what the checks of a rule need to know of its VirtualService.
type httpScope struct {
	isDelegate, onSidecars bool
}

func checkHTTPRule(f *field, rule *api.HTTPRoute, scope httpScope) {
	if !f.require(rule != nil) {
		return
	}
	for f, match := range items(f.child("match"), rule.Match) {
		checkHTTPMatch(f, match, scope)
	}
	checkHTTPAction(f, rule, scope)
	checkWeightedDestinations(f.child("route"), rule.Route)
	for f, destination := range items(f.child("route"), rule.Route) {
		checkHeaders(f.child("headers"), destination.GetHeaders())
	}
	checkRedirect(f.child("redirect"), rule.Redirect, rule.Match)
	checkDirectResponse(f.child("directResponse"), rule.DirectResponse)
	checkRewrite(f.child("rewrite"), rule.Rewrite)
	checkHeaders(f.child("headers"), rule.Headers)
	checkAuthoritySetOnce(f, rule)
	checkDuration(f.child("timeout"), rule.Timeout)
	checkRetries(f.child("retries"), rule.Retries)
	checkFault(f.child("fault"), rule.Fault)
	checkCORS(f.child("corsPolicy"), rule.CorsPolicy)
	checkMirrors(f, rule)
}

// checkHTTPAction requires that a rule do exactly one thing with a request.
func checkHTTPAction(f *field, rule *api.HTTPRoute, scope httpScope) {
	forwards, redirects, responds := len(rule.Route) > 0, rule.Redirect != nil, rule.DirectResponse != nil
	switch actions := countTrue(forwards, redirects, responds); {
	case rule.Delegate != nil && scope.isDelegate:
		f.child("delegate").errorf("a VirtualService without hosts is itself a delegate, and cannot delegate again")
	case rule.Delegate != nil:
		if forwards || redirects {
			f.child("delegate").errorf("cannot be combined with route or redirect")
		}
	case actions == 0:
		f.child("route").errorf("is required, unless the rule has a redirect or directResponse")
	case actions > 1:
		f.errorf("can have only one of route, redirect and directResponse")
	case !forwards:
		if rule.Fault != nil {
			f.child("fault").errorf("cannot be combined with redirect or directResponse")
		}
		if rule.Rewrite != nil {
			f.child("rewrite").errorf("cannot be combined with redirect or directResponse")
		}
	}
}

func checkHTTPMatch(f *field, match *api.HTTPMatchRequest, scope httpScope) {
	checkSourceMatch(f, match)
	if match.GetSourceNamespace() != "" {
		checkDNSLabel(f.child("sourceNamespace"), match.GetSourceNamespace())
	}
	// A path, unlike other text, may be matched by an empty prefix.
	if regex, ok := match.GetUri().GetMatchType().(*api.StringMatch_Regex); ok {
		checkRegex(f.child("uri.regex"), regex.Regex)
	}
	checkStringMatch(f.child("scheme"), match.GetScheme())
	checkStringMatch(f.child("method"), match.GetMethod())
	checkStringMatch(f.child("authority"), match.GetAuthority())
	for name, value := range sorted(match.GetHeaders()) {
		f := f.child("headers").key(name)
		checkMatchedHeaderName(f, name, scope)
		checkStringMatch(f, value)
	}
	for name, value := range sorted(match.GetWithoutHeaders()) {
		f := f.child("withoutHeaders").key(name)
		checkMatchedHeaderName(f, name, scope)
		if value.GetRegex() != "*" { // Istio's spelling of "any value"
			checkStringMatch(f, value)
		}
	}
	for name, value := range sorted(match.GetQueryParams()) {
		f := f.child("queryParams").key(name)
		if name == "" || len(name) > maxQueryParameterName {
			f.errorf("a parameter's name must have from 1 to %d bytes", maxQueryParameterName)
		}
		checkStringMatch(f, value)
	}
}

func checkMatchedHeaderName(f *field, name string, scope httpScope) {
	switch {
	case isHeaderName(name), slices.Contains(pseudoHeaders, name):
	case !claimHeader.MatchString(name):
		checkHeaderName(f, name)
	case scope.onSidecars:
		f.errorf("only gateways can route by JWT claims, and this VirtualService applies to the mesh")
	}
}

func checkStringMatch(f *field, match *api.StringMatch) {
	switch match := match.GetMatchType().(type) {
	case *api.StringMatch_Prefix:
		checkNotEmpty(f.child("prefix"), match.Prefix)
	case *api.StringMatch_Regex:
		checkRegex(f.child("regex"), match.Regex)
	}
}

func checkRedirect(f *field, redirect *api.HTTPRedirect, matches []*api.HTTPMatchRequest) {
	if redirect == nil {
		return
	}
	if redirect.Uri+redirect.PrefixRewrite+redirect.Authority+redirect.Scheme == "" && redirect.RedirectPort == nil {
		f.errorf("needs a uri, prefixRewrite, authority, scheme or port")
	}
	checkSingleLine(f.child("uri"), redirect.Uri)
	checkSingleLine(f.child("authority"), redirect.Authority)
	checkOptionalPort(f.child("port"), redirect.GetPort())
	if redirect.Scheme != "" {
		checkOneOf(f.child("scheme"), redirect.Scheme, "http", "https")
	}
	if redirect.RedirectCode != 0 {
		checkOneOf(f.child("redirectCode"), strconv.Itoa(int(redirect.RedirectCode)), "301", "302", "303", "307", "308")
	}
	if f := f.child("prefixRewrite"); redirect.PrefixRewrite != "" {
		checkSingleLine(f, redirect.PrefixRewrite)
		if redirect.Uri != "" {
			f.errorf("cannot be combined with uri")
		}
		if slices.ContainsFunc(matches, matchesPathOtherThanByPrefix) {
			f.errorf("requires that the rule match paths only by prefix")
		}
	}
}

func matchesPathOtherThanByPrefix(match *api.HTTPMatchRequest) bool {
	_, byPrefix := match.GetUri().GetMatchType().(*api.StringMatch_Prefix)
	return match.GetUri() != nil && !byPrefix
}

func checkDirectResponse(f *field, response *api.HTTPDirectResponse) {
	if response == nil {
		return
	}
	checkRange(f.child("status"), response.Status, 200, 599)
	switch size := len(response.Body.GetString_()) + len(response.Body.GetBytes()); {
	case size > maxResponseBody:
		f.child("body").errorf("has %d bytes; the limit is %d", size, maxResponseBody)
	case size > largeResponseBody:
		f.child("body").warnf("has %d bytes, which every proxy with this route must hold", size)
	}
}

func checkRewrite(f *field, rewrite *api.HTTPRewrite) {
	if rewrite == nil {
		return
	}
	checkSingleLine(f.child("uri"), rewrite.Uri)
	checkSingleLine(f.child("authority"), rewrite.Authority)
	byRegex := rewrite.UriRegexRewrite
	if byRegex == nil {
		if rewrite.Uri == "" && rewrite.Authority == "" {
			f.errorf("needs a uri, uriRegexRewrite or authority")
		}
		return
	}
	f = f.child("uriRegexRewrite")
	if rewrite.Uri != "" {
		f.errorf("cannot be combined with uri")
	}
	checkRegex(f.child("match"), byRegex.Match)
	checkNotEmpty(f.child("rewrite"), byRegex.Rewrite)
	checkSingleLine(f.child("rewrite"), byRegex.Rewrite)
}
