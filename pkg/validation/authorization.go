package validation

import (
	"regexp"
	"slices"
	"strings"

	api "istio.io/api/security/v1beta1"
)

const (
	maxPolicyRules     = 512
	maxServiceAccounts = 16
)

// attribute is something about a request that a rule can test.
type attribute struct {
	// checkValue may be nil. Empty values are refused before it is called.
	checkValue func(*field, string)
	// limit bounds the number of values, if it is not 0.
	limit int
	// identity attributes are not yet known when a CUSTOM provider is asked.
	identity bool
}

var (
	textAttribute           = attribute{}
	identityAttribute       = attribute{identity: true}
	addressAttribute        = attribute{checkValue: checkIPOrCIDR}
	portAttribute           = attribute{checkValue: func(f *field, port string) { checkPortText(f, port, 0) }}
	pathAttribute           = attribute{checkValue: checkPathTemplate}
	trustDomainAttribute    = attribute{checkValue: checkTrustDomain, identity: true}
	serviceAccountAttribute = attribute{checkValue: checkServiceAccount, identity: true, limit: maxServiceAccounts}
)

// conditionKeys are the keys that "when" accepts. "[]" stands for a name in brackets.
var conditionKeys = map[string]attribute{
	"request.headers[]":      textAttribute,
	"request.auth.claims[]":  identityAttribute,
	"request.auth.principal": identityAttribute,
	"request.auth.audiences": identityAttribute,
	"request.auth.presenter": identityAttribute,
	"source.ip":              addressAttribute,
	"source.namespace":       identityAttribute,
	"source.principal":       identityAttribute,
	"source.serviceAccount":  serviceAccountAttribute,
	"source.trustDomain":     trustDomainAttribute,
	"remote.ip":              addressAttribute,
	"destination.ip":         addressAttribute,
	"destination.port":       portAttribute,
	"connection.sni":         textAttribute,
}

var bracketedKey = regexp.MustCompile(`^([^\[]+)\[[^\x00\r\n]+\]$`)

func checkAuthorizationPolicy(f *field, policy *api.AuthorizationPolicy) {
	checkPolicyTarget(f, policy)
	custom, deny := policy.Action == api.AuthorizationPolicy_CUSTOM, policy.Action == api.AuthorizationPolicy_DENY
	if custom {
		f.child("provider.name").require(policy.GetProvider().GetName() != "")
	} else if policy.GetProvider() != nil {
		f.child("provider").errorf("requires the action CUSTOM")
	}
	if (custom || deny) && len(policy.Rules) == 0 {
		f.child("rules").errorf("is required for the action %s: an empty rule, {}, matches every request", policy.Action)
	}
	checkCount(f.child("rules"), len(policy.Rules), maxPolicyRules)
	check := ruleChecker{custom: custom}
	for f, rule := range items(f.child("rules"), policy.Rules) {
		checkCount(f.child("from"), len(rule.GetFrom()), maxPolicyRules)
		each(f.child("from"), rule.GetFrom(), check.source)
		each(f.child("to"), rule.GetTo(), check.operation)
		each(f.child("when"), rule.GetWhen(), check.condition)
		if deny && testsOnlyHTTP(rule) {
			f.warnf("tests only HTTP attributes, so on TCP ports it denies everything: add the ports that it is meant for")
		}
	}
}

// ruleChecker checks the rules of one policy.
type ruleChecker struct {
	custom bool
}

func (c ruleChecker) source(f *field, from *api.Rule_From) {
	f, s := f.child("source"), from.GetSource()
	named := c.pair(f, "principals", s.GetPrincipals(), s.GetNotPrincipals(), identityAttribute) +
		c.pair(f, "namespaces", s.GetNamespaces(), s.GetNotNamespaces(), identityAttribute)
	accounts := c.pair(f, "serviceAccounts", s.GetServiceAccounts(), s.GetNotServiceAccounts(), serviceAccountAttribute)
	others := c.pair(f, "requestPrincipals", s.GetRequestPrincipals(), s.GetNotRequestPrincipals(), identityAttribute) +
		c.pair(f, "trustDomains", s.GetTrustDomains(), s.GetNotTrustDomains(), trustDomainAttribute) +
		c.pair(f, "ipBlocks", s.GetIpBlocks(), s.GetNotIpBlocks(), addressAttribute) +
		c.pair(f, "remoteIpBlocks", s.GetRemoteIpBlocks(), s.GetNotRemoteIpBlocks(), addressAttribute)
	if named+accounts+others == 0 {
		f.errorf("must test something")
	}
	if named > 0 && accounts > 0 {
		f.errorf("serviceAccounts cannot be combined with principals or namespaces")
	}
}

func (c ruleChecker) operation(f *field, to *api.Rule_To) {
	f, o := f.child("operation"), to.GetOperation()
	count := c.pair(f, "hosts", o.GetHosts(), o.GetNotHosts(), textAttribute) +
		c.pair(f, "ports", o.GetPorts(), o.GetNotPorts(), portAttribute) +
		c.pair(f, "methods", o.GetMethods(), o.GetNotMethods(), textAttribute) +
		c.pair(f, "paths", o.GetPaths(), o.GetNotPaths(), pathAttribute)
	if count == 0 {
		f.errorf("must test something")
	}
}

func (c ruleChecker) condition(f *field, condition *api.Condition) {
	key := condition.GetKey()
	tested, known := conditionKeys[key]
	if match := bracketedKey.FindStringSubmatch(key); match != nil {
		tested, known = conditionKeys[match[1]+"[]"]
		known = known || strings.HasPrefix(key, "experimental.envoy.filters.")
	}
	if f.child("key").require(key != "") && (!known || strings.HasSuffix(key, "[]")) {
		f.child("key").errorf("%q is not a known attribute, such as source.ip or request.headers[NAME]", key)
	}
	if c.pair(f, "values", condition.GetValues(), condition.GetNotValues(), tested) == 0 {
		f.errorf("needs values or notValues")
	}
}

// pair checks a list such as "paths" and its opposite, "notPaths". It returns the number of their values.
func (c ruleChecker) pair(f *field, name string, values, notValues []string, tested attribute) int {
	c.values(f.child(name), values, tested)
	if len(notValues) > 0 {
		c.values(f.child("not"+strings.ToUpper(name[:1])+name[1:]), notValues, tested)
	}
	return len(values) + len(notValues)
}

func (c ruleChecker) values(f *field, values []string, tested attribute) {
	if c.custom && tested.identity && len(values) > 0 {
		f.errorf("the action CUSTOM cannot test the caller's identity")
	}
	if tested.limit > 0 {
		checkCount(f, len(values), tested.limit)
	}
	for f, value := range items(f, values) {
		checkNotEmpty(f, value)
		if value != "" && tested.checkValue != nil {
			tested.checkValue(f, value)
		}
	}
}

// testsOnlyHTTP finds rules that match every TCP connection, since an attribute that a connection lacks counts as matching.
func testsOnlyHTTP(rule *api.Rule) bool {
	if len(rule.GetTo()) > 0 {
		return !slices.ContainsFunc(rule.GetTo(), func(to *api.Rule_To) bool {
			return len(to.GetOperation().GetPorts())+len(to.GetOperation().GetNotPorts()) > 0
		}) && !slices.ContainsFunc(rule.GetFrom(), testsPeer)
	}
	return len(rule.GetFrom()) > 0 && !slices.ContainsFunc(rule.GetFrom(), testsPeer)
}

func testsPeer(from *api.Rule_From) bool {
	s := from.GetSource()
	return s != nil && len(slices.Concat(s.Principals, s.NotPrincipals, s.Namespaces, s.NotNamespaces,
		s.ServiceAccounts, s.NotServiceAccounts, s.TrustDomains, s.NotTrustDomains,
		s.IpBlocks, s.NotIpBlocks, s.RemoteIpBlocks, s.NotRemoteIpBlocks)) > 0
}

func checkServiceAccount(f *field, account string) {
	checkSize(f, account, 320)
	if parts := strings.Split(account, "/"); len(parts) > 2 || slices.Contains(parts, "") || strings.Contains(account, "*") {
		f.errorf("%q must be name or namespace/name, without wildcards", account)
	}
}

func checkTrustDomain(f *field, domain string) {
	if strings.Contains(domain, "/") || strings.Count(domain, "*") > 1 || strings.Contains(strings.Trim(domain, "*"), "*") {
		f.errorf("%q must be a trust domain, with at most one wildcard, at its start or end", domain)
	}
}

// checkPathTemplate checks a path in which "{*}" stands for one segment and "{**}" for any number.
func checkPathTemplate(f *field, path string) {
	if !strings.ContainsAny(path, "{}") {
		return
	}
	// Envoy's limits on a template.
	checkSize(f, path, 256)
	if !strings.HasPrefix(path, "/") {
		f.errorf("a path template must begin with a slash")
	}
	unbounded := false
	for segment := range strings.SplitSeq(strings.TrimSuffix(strings.TrimPrefix(path, "/"), "/"), "/") {
		switch isOperator := segment == "{*}" || segment == "{**}"; {
		case isOperator && unbounded:
			f.errorf("no other operator can follow {**}")
			return
		case isOperator:
			unbounded = segment == "{**}"
		case !consistsOf(segment, "-._~%!$&'()+,;:@="):
			f.errorf("the segment %q must be {*}, {**} or plain text without braces or wildcards", segment)
			return
		}
	}
}
