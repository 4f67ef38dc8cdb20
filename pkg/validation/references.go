package validation

import (
	"context"
	"slices"
	"strings"

	api "istio.io/api/networking/v1alpha3"
	networking "istio.io/client-go/pkg/apis/networking/v1"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

const (
	// maxSecretLookups bounds the calls that one object can cause.
	maxSecretLookups = 16
	// maxNamedUsers bounds a warning's list of the objects that an edit would break.
	maxNamedUsers = 3
)

var claimConsequences = map[verb]string{
	claimsRoutes: "sidecars use only the oldest VirtualService for a host",
	claimsEntry:  "a proxy uses only one namespace's ServiceEntries for a host",
	claimsPolicy: "only the oldest trafficPolicy for a host applies",
	claimsPort:   "a gateway serves a TLS host on a port with only the oldest server's settings",
}

// Warnings compares a valid object with the others in the index, among which it takes its stored version's place.
func (x *Index) Warnings(ctx context.Context, o object.Object) []model.Problem {
	root := rootField(o)
	x.warnOfSecrets(ctx, root, o) // This may wait for an API server, so it must not hold the lock.

	x.mu.RLock()
	defer x.mu.RUnlock()
	switch o := o.(type) {
	case *networking.VirtualService:
		x.warnOfDestinations(root, &o.Spec)
		x.warnOfGateways(root, &o.Spec)
	case *networking.ServiceEntry:
		for f, host := range items(root.child("spec.hosts"), o.Spec.Hosts) {
			namespace, name, _ := x.options.Domain.Split(model.HostOf(host))
			if service := object.Service.Ref(namespace, name); x.entries[service] != nil {
				f.warnf("%s is the host of %s, which takes precedence", host, service)
			}
		}
	}
	for _, c := range x.claimsOf(root, o) {
		x.warnOfRival(c)
		x.warnOfCapture(c)
	}
	x.warnOfRemovals(root, x.factsOf(o))
	return root.report.problems
}

// DeletionWarnings names what still uses a stored object.
func (x *Index) DeletionWarnings(ref model.Ref) []model.Problem {
	root := &field{report: &report{object: ref}}
	x.mu.RLock()
	defer x.mu.RUnlock()
	x.warnOfRemovals(root, nil)
	return root.report.problems
}

func (x *Index) warnOfDestinations(root *field, service *api.VirtualService) {
	reported := map[fact]bool{}
	for _, found := range destinationsOf(root, service) {
		host := x.options.Domain.Expand(root.namespace(), found.value.Host)
		namespace, _, _ := x.options.Domain.Split(host)
		defined := fact{verb: definesHost, host: host}
		if !reported[defined] && x.wouldKnow(object.Service, namespace) &&
			!x.holdsForHost(defined, model.Ref{}) && !x.holds(fact{verb: definesHost, host: model.HostOf(found.value.Host)}) {
			reported[defined] = true
			found.at.child("host").warnf("no Service or ServiceEntry has the host %s", host)
		}
		subset := fact{verb: definesSubset, host: host, name: found.value.Subset}
		if subset.name != "" && !reported[subset] && !x.holdsForHost(subset, model.Ref{}) &&
			(!x.options.Partial || x.holds(fact{verb: hasRuleFor, host: host})) {
			reported[subset] = true
			found.at.child("subset").warnf("no DestinationRule defines the subset %q of %s", subset.name, host)
		}
	}
}

func (x *Index) warnOfGateways(root *field, service *api.VirtualService) {
	for _, found := range gatewaysOf(root, service) {
		if gateway := found.value; x.entries[gateway] == nil && x.wouldKnow(object.Gateway, gateway.Namespace) {
			found.at.warnf("%s does not exist", gateway)
		}
	}
}

func (x *Index) warnOfRival(c claim) {
	self := c.at.report.object
	rival, found := x.otherHolder(c.value, self)
	// The ServiceEntries of one namespace merge.
	if found && (c.value.verb != claimsEntry || rival.Namespace != self.Namespace) {
		c.at.warnf("%s is also claimed by %s, and %s", c.value.host, rival, claimConsequences[c.value.verb])
	}
}

// warnOfCapture warns of an object that decides where the whole mesh sends another namespace's traffic.
// A DestinationRule cannot: beyond its own namespace, it counts only if that is the service's or the root.
func (x *Index) warnOfCapture(c claim) {
	own, host := c.at.namespace(), c.value.host
	if c.value.namespace != "*" || own == x.options.RootNamespace {
		return
	}
	owner, _, inCluster := x.options.Domain.Split(host)
	if definer, defined := x.otherHolder(fact{verb: definesHost, host: host}, model.Ref{}); defined && !inCluster &&
		c.value.verb == claimsRoutes && !x.holds(fact{verb: definesHost, host: host, namespace: own}) {
		owner, inCluster = definer.Namespace, true
	}
	const advice = `for the whole mesh: set exportTo to ["."] to affect only this namespace`
	switch {
	case inCluster && owner != own:
		c.at.warnf("redirects %s, which belongs to the namespace %s, %s", host, owner, advice)
	case host.Covers(x.options.Domain.ServiceHost("*", "*")):
		c.at.warnf("redirects the Services of every namespace %s", advice)
	}
}

// warnOfRemovals warns of subsets and Gateways that the stored object defines, that are in use, and that are not kept.
func (x *Index) warnOfRemovals(root *field, kept []fact) {
	stored := x.entries[root.report.object]
	if stored == nil {
		return
	}
	keeps := map[fact]bool{}
	for _, held := range kept {
		keeps[held] = true
	}
	for _, removed := range stored.facts {
		if keeps[removed] {
			continue
		}
		switch removed.verb {
		case definesGateway:
			removed.verb = usesGateway
			if users := x.nameUsers(removed, func(*entry) bool { return true }); users != "" {
				root.warnf("this Gateway is still used by %s", users)
			}
		case definesSubset:
			x.warnOfRemovedSubset(root, removed, keeps)
		}
	}
}

func (x *Index) warnOfRemovedSubset(root *field, removed fact, keeps map[fact]bool) {
	survives := func(subset fact) bool {
		return x.holdsForHost(subset, root.report.object) || slices.ContainsFunc(subset.host.Wildcards(), func(host model.Host) bool {
			return keeps[fact{verb: definesSubset, host: host, name: subset.name}]
		})
	}
	if survives(removed) {
		return
	}
	// The user of a wildcard's subset may get it from a rule for its own host.
	losesSubset := func(user *entry) bool {
		return slices.ContainsFunc(user.facts, func(use fact) bool {
			return use.verb == usesSubset && use.name == removed.name && !use.host.IsWildcard() && removed.host.Covers(use.host) &&
				!survives(fact{verb: definesSubset, host: use.host, name: use.name})
		})
	}
	if users := x.nameUsers(fact{verb: usesSubset, host: removed.host, name: removed.name}, losesSubset); users != "" {
		root.child("spec.subsets").warnf("the subset %q of %s goes away, but is still used by %s", removed.name, removed.host, users)
	}
}

func (x *Index) nameUsers(use fact, affected func(*entry) bool) string {
	var names []string
	for _, user := range x.holders[use] {
		if !affected(user) {
			continue
		}
		if len(names) == maxNamedUsers {
			return strings.Join(names, ", ") + " and others"
		}
		names = append(names, user.ref.String())
	}
	return strings.Join(names, ", ")
}

func (x *Index) warnOfSecrets(ctx context.Context, root *field, o object.Object) {
	if x.options.SecretExists == nil {
		return
	}
	// A proxy reads Secrets in its own namespace, for which these two are the usual ones.
	namespaces := slices.Compact([]string{o.GetNamespace(), x.options.RootNamespace})
	secrets := secretsOf(root.child("spec"), o)
	for _, secret := range secrets[:min(len(secrets), maxSecretLookups)] {
		mayExist := func(namespace string) bool {
			exists, err := x.options.SecretExists(ctx, namespace, secret.value)
			return exists || err != nil
		}
		if !slices.ContainsFunc(namespaces, mayExist) {
			secret.at.warnf("there is no Secret %q in %s; it must be in the namespace of the proxy that uses it",
				secret.value, strings.Join(namespaces, " or "))
		}
	}
}

func secretsOf(spec *field, o object.Object) []placed[string] {
	var secrets []placed[string]
	add := func(f *field, name string) {
		if name != "" && !strings.Contains(name, "/") { // With a slash, it names some other store.
			secrets = append(secrets, placed[string]{f, name})
		}
	}
	addPolicy := func(f *field, policy *api.TrafficPolicy) {
		add(f.child("tls.credentialName"), policy.GetTls().GetCredentialName())
		for f, port := range items(f.child("portLevelSettings"), policy.GetPortLevelSettings()) {
			add(f.child("tls.credentialName"), port.GetTls().GetCredentialName())
		}
	}
	switch o := o.(type) {
	case *networking.Gateway:
		for f, server := range items(spec.child("servers"), o.Spec.Servers) {
			if tls := server.GetTls(); !isPassthrough(tls) {
				add(f.child("tls.credentialName"), tls.CredentialName)
				each(f.child("tls.credentialNames"), tls.CredentialNames, add)
			}
		}
	case *networking.DestinationRule:
		addPolicy(spec.child("trafficPolicy"), o.Spec.TrafficPolicy)
		for f, subset := range items(spec.child("subsets"), o.Spec.Subsets) {
			addPolicy(f.child("trafficPolicy"), subset.GetTrafficPolicy())
		}
	}
	return secrets
}
