package validation

import (
	"strings"

	api "istio.io/api/networking/v1alpha3"
)

// Envoy's limits on the headers that one route adds.
const (
	maxHeaderSize   = 16384
	maxAddedHeaders = 1000
)

// isHeaderName reports whether name is a token of RFC 9110. Istio also allows commas, which CORS lists rely on.
func isHeaderName(name string) bool {
	return consistsOf(name, "!#$%&'*+,-.^_`|~")
}

func checkHeaderName(f *field, name string) {
	if !isHeaderName(name) {
		f.errorf("%q is not a header name", name)
	}
}

func isAuthorityHeader(name string) bool {
	return strings.EqualFold(name, "host") || strings.EqualFold(name, ":authority")
}

// isProtectedHeader reports whether Envoy refuses a route that changes the header.
func isProtectedHeader(name string) bool {
	return strings.HasPrefix(name, ":") || isAuthorityHeader(name)
}

func checkHeaders(f *field, headers *api.Headers) {
	if headers == nil {
		return
	}
	// A request's authority may be set, because that becomes a rewrite.
	checkHeaderOperations(f.child("request"), headers.GetRequest(), true)
	checkHeaderOperations(f.child("response"), headers.GetResponse(), false)
}

func checkHeaderOperations(f *field, operations *api.Headers_HeaderOperations, maySetAuthority bool) {
	checkAdded := func(f *field, headers map[string]string) {
		for name, value := range sorted(headers) {
			f := f.key(name)
			switch {
			case maySetAuthority && isAuthorityHeader(name):
			case isProtectedHeader(name):
				f.errorf("the header %q cannot be changed", name)
			default:
				checkHeaderName(f, name)
				checkSize(f, name, maxHeaderSize)
			}
			checkHeaderValue(f, value)
		}
	}
	checkAdded(f.child("set"), operations.GetSet())
	checkAdded(f.child("add"), operations.GetAdd())
	checkCount(f, len(operations.GetSet())+len(operations.GetAdd()), maxAddedHeaders)
	for f, name := range items(f.child("remove"), operations.GetRemove()) {
		checkNotEmpty(f, name)
		checkSingleLine(f, name)
		if isProtectedHeader(name) {
			f.errorf("the header %q cannot be removed", name)
		}
	}
}

func checkHeaderValue(f *field, value string) {
	checkSize(f, value, maxHeaderSize)
	if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }) {
		f.errorf("must not contain control characters")
		return
	}
	checkHeaderVariables(f, value)
}

// checkAuthoritySetOnce refuses a rule that names the new authority in several places.
func checkAuthoritySetOnce(f *field, rule *api.HTTPRoute) {
	count := countTrue(rule.GetRewrite().GetAuthority() != "")
	request := rule.GetHeaders().GetRequest()
	for _, headers := range []map[string]string{request.GetSet(), request.GetAdd()} {
		for name := range headers {
			count += countTrue(isAuthorityHeader(name))
		}
	}
	if count > 1 {
		f.child("headers.request").errorf("the authority can be set only once, here or in rewrite.authority")
	}
}
