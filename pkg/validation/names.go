package validation

import (
	"iter"
	"strconv"
	"strings"

	"fairlead/pkg/model"
)

const (
	maxLabelLength  = 63
	maxDomainLength = 255
)

func isAlphanumeric(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

// consistsOf reports whether text is not empty, and has only letters, digits and the given punctuation.
func consistsOf(text, punctuation string) bool {
	for i := range len(text) {
		if !isAlphanumeric(text[i]) && strings.IndexByte(punctuation, text[i]) < 0 {
			return false
		}
	}
	return text != ""
}

// isWord is consistsOf with no punctuation at either end.
func isWord(text, punctuation string) bool {
	return consistsOf(text, punctuation) && isAlphanumeric(text[0]) && isAlphanumeric(text[len(text)-1])
}

// isDNSLabel follows Istio, which unlike Kubernetes allows capitals.
func isDNSLabel(text string) bool {
	return len(text) <= maxLabelLength && isWord(text, "-")
}

func areDNSLabels(text string) bool {
	for label := range strings.SplitSeq(text, ".") {
		if !isDNSLabel(label) {
			return false
		}
	}
	return true
}

// isDomain allows a final dot, but no numeric top level, which would be a malformed IP address.
func isDomain(text string) bool {
	if _, err := strconv.Atoi(text[strings.LastIndexByte(text, '.')+1:]); err == nil {
		return false
	}
	return len(text) <= maxDomainLength && areDNSLabels(strings.TrimSuffix(text, "."))
}

// isHostPattern accepts a domain whose first label may be "*" or begin with "*" or "*-".
func isHostPattern(text string) bool {
	first, rest, _ := strings.Cut(text, ".")
	if len(text) > maxDomainLength || len(first) > maxLabelLength || rest != "" && !isDomain(rest) {
		return false
	}
	if suffix, ok := strings.CutPrefix(first, "*"); ok {
		return suffix == "" || isDNSLabel(strings.TrimPrefix(suffix, "-"))
	}
	return isDNSLabel(first)
}

// isPartialWildcard reports whether the wildcard stands for part of a label, which TLS server names cannot express.
func isPartialWildcard(host string) bool {
	return model.Host(host).IsWildcard() && host != "*" && !strings.HasPrefix(host, "*.")
}

// patternsCovering yields the host and then every wildcard that matches all that it matches, narrowest first.
// Looking these up in a map takes the place of comparing the host with each pattern.
func patternsCovering(host string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if !yield(host) || len(host) > maxDomainLength {
			return
		}
		start := 0
		if model.Host(host).IsWildcard() {
			start = 2
		}
		for i := start; i <= len(host); i++ {
			if !yield("*" + host[i:]) {
				return
			}
		}
	}
}

func checkDNSLabel(f *field, text string) {
	if f.require(text != "") && !isDNSLabel(text) {
		f.errorf("%q must be at most 63 letters, digits and inner hyphens", text)
	}
}

func checkDomain(f *field, text string) {
	if f.require(text != "") && !isDomain(text) {
		f.errorf("%q is not a DNS name", text)
	}
}

func checkHostPattern(f *field, text string) {
	if f.require(text != "") && !isHostPattern(text) {
		f.errorf("%q is not a DNS name, with a wildcard at most at its start", text)
	}
}

// checkListenerHost checks the part after the namespace in a host of a Gateway or Sidecar.
func checkListenerHost(f *field, host string) {
	switch {
	case !isHostPattern(host):
		checkHostPattern(f, host)
	case isPartialWildcard(host):
		f.errorf("the wildcard in %q must be a whole label, as in *.example.com", host)
	case host != "*" && !strings.Contains(host, "."):
		f.errorf("%q must be a fully qualified name", host)
	}
}

// checkLabels checks labels inside an Istio spec, where values may have any length.
func checkLabels(f *field, labels map[string]string) {
	for key, value := range sorted(labels) {
		name, validPrefix := key, true
		if prefix, rest, ok := strings.Cut(key, "/"); ok {
			name, validPrefix = rest, len(prefix) <= 253 && areDNSLabels(prefix)
		}
		if !validPrefix || len(name) > maxLabelLength || !isWord(name, "-_.") {
			f.key(key).errorf("%q is not a label key", key)
		}
		if value != "" && !isWord(value, "-_.") {
			f.key(key).errorf("%q is not a label value: use letters, digits and inner '-', '_' or '.'", value)
		}
	}
}

// checkSelectorLabels checks the labels of a workload selector that is present.
func checkSelectorLabels(f *field, labels map[string]string, limit int) {
	if len(labels) == 0 {
		f.warnf("is empty, so the selector narrows nothing")
	}
	checkCount(f, len(labels), limit)
	for key, value := range sorted(labels) {
		if key == "" {
			f.errorf("has an empty key")
		}
		if strings.Contains(key, "*") || strings.Contains(value, "*") {
			f.key(key).errorf("a selector cannot have wildcards")
		}
		checkLength(f.key(key), value, maxLabelLength)
	}
}

// checkExportTo checks a list of namespaces. Only a ServiceEntry may be hidden from all with "~".
func checkExportTo(f *field, exportTo []string, mayHide bool) {
	seen := distinct[string]{}
	for f, namespace := range items(f, exportTo) {
		switch {
		case namespace == ".":
			namespace = f.namespace()
		case namespace == "~" && !mayHide:
			f.errorf(`only a ServiceEntry can be exported to "~"`)
		case namespace == "*", namespace == "~":
			if len(exportTo) > 1 {
				f.errorf("%q must be the only entry", namespace)
			}
		case !isDNSLabel(namespace):
			f.errorf(`%q is not ".", "*" or a namespace`, namespace)
		}
		seen.check(f, namespace)
	}
}
