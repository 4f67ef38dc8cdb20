package mesh

import (
	"fmt"
	"slices"
	"strings"

	security "istio.io/api/security/v1beta1"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/store"
)

// vantage is where a rule is applied, which decides what it can test.
type vantage uint8

const (
	onHTTP vantage = iota
	onTCP
	inGRPC
)

// maxValueLength keeps the expressions that are made from a value within what Envoy compiles.
const maxValueLength = 1024

var actions = map[security.AuthorizationPolicy_Action]model.Action{
	security.AuthorizationPolicy_CUSTOM: model.Consult,
	security.AuthorizationPolicy_AUDIT:  model.Audit,
	security.AuthorizationPolicy_DENY:   model.Deny,
	security.AuthorizationPolicy_ALLOW:  model.Allow,
}

// actionOf takes an action that it does not know for a denial.
func actionOf(policy *store.AuthorizationPolicy) model.Action {
	if action, known := actions[policy.Spec.GetAction()]; known {
		return action
	}
	return model.Deny
}

type rulesKey struct {
	policy  model.Ref
	vantage vantage
}

// policyRules are the rules of one policy that can match from one vantage.
type policyRules struct {
	rules model.List[model.Rule]
	// blind tells of the rules that test what cannot be seen from there. It matters only if such a place exists.
	blind model.List[model.Problem]
}

func (m *Mesh) convertPolicy(r incremental.Reader, key rulesKey) policyRules {
	policy := m.store.AuthorizationPolicies.Get(r, key.policy)
	if policy == nil {
		return policyRules{}
	}
	general := reading{broad: actionOf(policy) != model.Allow, namespace: policy.Namespace, trustDomains: m.TrustDomains(r).Items()}
	consequence := "matches nothing"
	if general.broad {
		consequence = "matches everything"
	}
	var rules []model.Rule
	var blind []model.Problem
	add := func(i int, from, to model.Condition) {
		if from != never() && to != never() {
			rules = append(rules, model.Rule{Name: fmt.Sprintf("ns[%s]-policy[%s]-rule[%d]", policy.Namespace, policy.Name, i), From: from, To: to})
		}
	}
	if policy.FaultyOutside("spec.rules") {
		m.warn(r, policy.Ref, "spec", "the policy is invalid, so it %s", consequence)
		add(0, general.doubtful(), always())
		return policyRules{rules: model.ListOf(rules...)}
	}
	for i, rule := range policy.Spec.GetRules() {
		path := fmt.Sprintf("spec.rules[%d]", i)
		if policy.Faulty(path) {
			m.warn(r, policy.Ref, path, "the rule is invalid, so it %s", consequence)
			add(i, general.doubtful(), always())
			continue
		}
		c := ruleConverter{reading: general, vantage: key.vantage}
		from, to := c.convert(rule)
		if len(c.unusable) > 0 {
			m.warn(r, policy.Ref, path, "the test of %s %s: it has an empty name, or a value of more than %d bytes",
				strings.Join(c.unusable, ", "), consequence, maxValueLength)
		}
		switch hidden := strings.Join(c.hidden, ", "); {
		case hidden == "":
		case key.vantage == inGRPC:
			blind = append(blind, warning(policy.Ref, path, "proxyless gRPC servers cannot test %s, so there that test %s", hidden, consequence))
		case !c.testsPort:
			blind = append(blind,
				warning(policy.Ref, path, "TCP ports have no %s, so there that test %s: name the ports that the rule is for", hidden, consequence))
		}
		// Istio leaves out the whole of such a rule, and a policy that is moved from there must not open more.
		if general.broad || key.vantage != onTCP || len(c.hidden) == 0 {
			add(i, from, to)
		}
	}
	return policyRules{model.ListOf(rules...), model.ListOf(blind...)}
}

// ruleConverter converts one rule, and notes the attributes whose tests it had to settle in favour of less access.
type ruleConverter struct {
	reading
	vantage          vantage
	hidden, unusable []string
	testsPort        bool
}

func (c *ruleConverter) convert(rule *security.Rule) (from, to model.Condition) {
	var callers, called []model.Condition
	if len(rule.GetFrom()) > 0 {
		callers = append(callers, anyOf(convertAll(rule.GetFrom(), c.source)...))
	}
	if len(rule.GetTo()) > 0 {
		called = append(called, anyOf(convertAll(rule.GetTo(), c.operation)...))
	}
	for _, when := range rule.GetWhen() {
		condition := c.test(when.GetKey(), when.GetValues(), when.GetNotValues())
		if a, _ := attributeOf(when.GetKey()); a.called {
			called = append(called, condition)
		} else {
			callers = append(callers, condition)
		}
	}
	return allOf(callers...), allOf(called...)
}

func (c *ruleConverter) source(from *security.Rule_From) model.Condition {
	s := from.GetSource()
	return allOf(
		c.test("source.principal", s.GetPrincipals(), s.GetNotPrincipals()),
		c.test("source.namespace", s.GetNamespaces(), s.GetNotNamespaces()),
		c.test("source.serviceAccount", s.GetServiceAccounts(), s.GetNotServiceAccounts()),
		c.test("source.trustDomain", s.GetTrustDomains(), s.GetNotTrustDomains()),
		c.test("source.ip", s.GetIpBlocks(), s.GetNotIpBlocks()),
		c.test("remote.ip", s.GetRemoteIpBlocks(), s.GetNotRemoteIpBlocks()),
		c.test("request.auth.principal", s.GetRequestPrincipals(), s.GetNotRequestPrincipals()),
	)
}

func (c *ruleConverter) operation(to *security.Rule_To) model.Condition {
	o := to.GetOperation()
	return allOf(
		c.test("destination.port", o.GetPorts(), o.GetNotPorts()),
		c.test(methodKey, o.GetMethods(), o.GetNotMethods()),
		c.test(hostKey, o.GetHosts(), o.GetNotHosts()),
		c.test(pathKey, o.GetPaths(), o.GetNotPaths()),
	)
}

// test holds if an attribute has one of the values, if there are any, and none of the others.
func (c *ruleConverter) test(key string, values, notValues []string) model.Condition {
	doubt := func(keys *[]string) model.Condition {
		if !slices.Contains(*keys, key) {
			*keys = append(*keys, key)
		}
		return c.doubtful()
	}
	a, known := attributeOf(key)
	switch all := slices.Concat(values, notValues); {
	case len(all) == 0:
		return always()
	case !known || slices.ContainsFunc(all, func(value string) bool { return len(value) > maxValueLength }):
		return doubt(&c.unusable)
	case slices.Contains(a.hiddenFrom, c.vantage):
		return doubt(&c.hidden)
	}
	c.testsPort = c.testsPort || key == "destination.port"
	oneOf := func(r reading, values []string) model.Condition {
		return anyOf(convertAll(values, func(value string) model.Condition { return a.convert(r, value) })...)
	}
	opposite := c.reading
	opposite.broad = !c.broad
	if len(values) == 0 {
		return not(oneOf(opposite, notValues))
	}
	return allOf(oneOf(c.reading, values), not(oneOf(opposite, notValues)))
}
