package mesh

import (
	"cmp"
	"slices"

	security "istio.io/api/security/v1beta1"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/registry"
)

// guard is what a workload's AuthorizationPolicies and RequestAuthentications come to.
type guard struct {
	access model.Access
	// clusters lead to authorizers and key sets. Their names are their own, so they come whatever a proxy's scope is.
	clusters model.List[model.Cluster]
	// ifTCP are problems only for a workload that declares a TCP port.
	ifTCP model.List[model.Problem]
}

type guardKey struct {
	subject
	role   model.Role
	traits model.Traits
}

func (m *Mesh) guardOf(r incremental.Reader, proxy model.Proxy, workload *model.Workload) guard {
	services := slices.Compact(convertAll(m.registry.TargetsOf(r, workload), func(t registry.Target) model.Ref { return t.Service }))
	return m.guards.Get(r, guardKey{subject{workloadLabels{proxy.Namespace, workload.Labels}, model.ListOf(services...)}, proxy.Role, proxy.Traits})
}

type guardBuilder struct {
	*Mesh
	r        incremental.Reader
	key      guardKey
	clusters map[string]model.Cluster
	ifTCP    []model.Problem
}

func (m *Mesh) buildGuard(r incremental.Reader, key guardKey) guard {
	root := m.meshSettings(r).rootNamespace
	policies := m.index.authorizationPolicies.applying(r, root, key.subject)
	authentications := m.index.requestAuthentications.applying(r, root, key.subject)
	b := guardBuilder{Mesh: m, r: r, key: key, clusters: map[string]model.Cluster{}}
	if key.role == model.GRPC {
		return guard{access: model.Access{Requests: model.ListOf(append(b.unverifiable(authentications), b.checks(policies, inGRPC)...)...)}}
	}
	access := model.Access{
		Tokens:      b.tokenRules(authentications),
		Requests:    model.ListOf(b.checks(policies, onHTTP)...),
		Connections: model.ListOf(b.checks(policies, onTCP)...),
	}
	return guard{access, byName(b.clusters), model.ListOf(b.ifTCP...)}
}

// checks gathers the rules of policies that do the same into one check. Dry runs go first, so that they see every call.
func (b *guardBuilder) checks(policies []attached[*security.AuthorizationPolicy], at vantage) []model.Check {
	var checks []model.Check
	rules := map[model.Check][]model.Rule{}
	for _, policy := range policies {
		check, applies := b.checkOf(policy, at)
		if !applies {
			continue
		}
		converted := b.policyRules.Get(b.r, rulesKey{policy.Ref, at})
		if b.report(at, converted.blind.Items()...); policy.forWaypoint && check.Action == model.Allow {
			converted = policyRules{}
		}
		if _, known := rules[check]; !known {
			checks = append(checks, check)
		}
		rules[check] = append(rules[check], converted.rules.Items()...)
	}
	for i, check := range checks {
		checks[i].Rules = model.ListOf(rules[check]...)
	}
	rank := func(check model.Check) int {
		if check.DryRun {
			return int(check.Action) - len(actions)
		}
		return int(check.Action)
	}
	slices.SortStableFunc(checks, func(x, y model.Check) int { return cmp.Compare(rank(x), rank(y)) })
	return checks
}

// checkOf says what a policy does. What cannot be put to its authorizer is denied.
func (b *guardBuilder) checkOf(policy attached[*security.AuthorizationPolicy], at vantage) (check model.Check, applies bool) {
	check = model.Check{Action: actionOf(policy.Config), DryRun: policy.DryRun}
	denial := model.Check{Action: model.Deny, DryRun: policy.DryRun}
	switch {
	case at == inGRPC && (check.DryRun || check.Action == model.Audit):
		b.report(at, warning(policy.Ref, "spec", "proxyless gRPC servers do no audits or dry runs"))
		return check, false
	case check.Action != model.Consult:
		return check, true
	case check.DryRun || policy.FaultyOutside("spec.rules"):
		return denial, true
	case at == inGRPC:
		b.report(at, warning(policy.Ref, "spec.provider", "proxyless gRPC servers cannot ask a provider, so they deny the calls that match"))
		return denial, true
	}
	var usable bool
	if check.Authorizer, usable = b.authorizer(policy.Config); !usable {
		return denial, true
	}
	if at == onTCP && !check.Authorizer.GRPC {
		b.report(at, warning(policy.Ref, "spec.provider", "an HTTP provider cannot be asked about TCP connections, so those that match are denied"))
		return denial, true
	}
	return check, true
}

func (b *guardBuilder) report(at vantage, problems ...model.Problem) {
	if at == onTCP {
		b.ifTCP = append(b.ifTCP, problems...)
	} else {
		b.note(b.r, problems)
	}
}

// serviceCluster returns the cluster of a service that the proxy itself calls, as a namespace sees it.
// Without an intercepted connection there is no original destination, so it is seen as a gateway sees it.
func (b *guardBuilder) serviceCluster(namespace string, host model.Host, port uint32) (model.Service, model.Cluster, bool) {
	v := NewViewer(b.r, Scope{Role: model.Gateway, Traits: b.key.traits, namespace: namespace, labels: b.key.labels})
	cluster, exists := b.resolve(v, host, port, 0, "")
	return b.destinations.Get(v, host).service, cluster, exists
}

// auditPolicies finds the problems that one shard of the policies has on any workload.
func (m *Mesh) auditPolicies(r incremental.Reader, shard uint64) struct{} {
	for _, policy := range m.index.authorizationPolicies.byShard.Get(r, shard) {
		warnOfTargets(m, r, policy)
		m.policyRules.Get(r, rulesKey{policy.Ref, onHTTP})
		if actionOf(policy) == model.Consult {
			m.providerOf(r, policy)
		}
	}
	for _, policy := range m.index.requestAuthentications.byShard.Get(r, shard) {
		warnOfTargets(m, r, policy)
		m.convertTokenRules(r, policy)
	}
	return struct{}{}
}
