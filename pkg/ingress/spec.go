package ingress

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	networking "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"fairlead/pkg/model"
)

// spec is one Ingress, parsed and checked. It does not depend on any other object.
type spec struct {
	model.Origin
	className, legacyClass string
	// hosts are those that its rules name, even without paths.
	hosts        model.List[model.Host]
	rules        model.List[rule]
	fallback     model.Optional[rule]
	certificates model.List[certificate]
	annotations
	problems model.List[model.Problem]
}

// rule is one path of one host, or a default backend.
type rule struct {
	host     model.Host
	path     string
	pathType networking.PathType
	backend  backendRef
	field    string
}

// backendRef is a port of a Service in the Ingress's namespace. It is zero for a backend that cannot be served.
type backendRef struct {
	service, portName string
	port              uint32
}

// certificate is the Secret of a host. An implied one comes from a wider host in the same Ingress.
type certificate struct {
	host          model.Host
	secret, field string
	implied       bool
}

// specParser gathers the parts and the problems of one Ingress.
type specParser struct {
	ref      model.Ref
	problems []model.Problem
}

// parse checks what an API server would too, since a directory does not. A faulty Ingress was not decoded whole.
func parse(origin model.Origin, o *networking.Ingress, faulty bool) *spec {
	p := specParser{ref: origin.Ref}
	s := &spec{Origin: origin, legacyClass: o.Annotations[legacyClassKey], annotations: parseAnnotations(o.Namespace, o.Annotations)}
	s.closed = s.closed || faulty
	if name := o.Spec.IngressClassName; name != nil {
		s.className = *name
	}
	s.hosts, s.rules = p.rules(o.Spec.Rules)
	s.certificates = p.certificates(o.Spec.TLS, s.hosts)
	if backend, field := o.Spec.DefaultBackend, "spec.defaultBackend"; backend != nil && s.canary.Set {
		p.report(field, "has no effect on a canary")
	} else if backend != nil {
		s.fallback = model.Some(rule{backend: p.backend(field, *backend), field: field})
	}
	for _, finding := range s.findings.Items() {
		if problem, isProblem := finding.problem(s.Ref); isProblem {
			p.problems = append(p.problems, problem)
		}
	}
	s.problems = model.ListOf(p.problems...)
	return s
}

// allHosts returns the hosts whose conversion looks at the Ingress, perhaps with repeats. There is at least one.
func (s *spec) allHosts() []model.Host {
	hosts := slices.Clone(s.hosts.Items())
	for _, c := range s.certificates.Items() {
		hosts = append(hosts, c.host)
	}
	for _, host := range s.hosts.Items() {
		if s.redirectTwin && !host.IsWildcard() {
			hosts = append(hosts, twinOf(host))
		}
	}
	if s.fallback.Set || len(hosts) == 0 {
		hosts = append(hosts, anyHost)
	}
	return hosts
}

func (p *specParser) report(field, format string, args ...any) {
	p.problems = append(p.problems, model.Problem{Severity: model.Warning, Object: p.ref, Field: field, Message: fmt.Sprintf(format, args...)})
}

func (p *specParser) host(field, name string) (_ model.Host, valid bool) {
	host := cmp.Or(model.HostOf(name), anyHost)
	if _, err := netip.ParseAddr(name); err == nil || host != anyHost && !isName(strings.TrimPrefix(string(host), "*.")) {
		p.report(field, "%q is not a DNS name, and is not served", name)
		return "", false
	}
	return host, true
}

func (p *specParser) rules(specs []networking.IngressRule) (model.List[model.Host], model.List[rule]) {
	var hosts []model.Host
	var rules []rule
	for i, spec := range specs {
		host, valid := p.host(fmt.Sprintf("spec.rules[%d].host", i), spec.Host)
		if valid {
			hosts = append(hosts, host)
		}
		if !valid || spec.HTTP == nil {
			continue
		}
		for j, path := range spec.HTTP.Paths {
			field := fmt.Sprintf("spec.rules[%d].http.paths[%d]", i, j)
			r := rule{host: host, path: path.Path, field: field, backend: p.backend(field+".backend", path.Backend)}
			r.pathType = *cmp.Or(path.PathType, new(networking.PathTypeImplementationSpecific))
			switch {
			case r.pathType == networking.PathTypeImplementationSpecific:
			case r.pathType != networking.PathTypeExact && r.pathType != networking.PathTypePrefix:
				p.report(field+".pathType", "must be Exact, Prefix or ImplementationSpecific, so the path answers 503")
				r.pathType, r.backend = networking.PathTypePrefix, backendRef{}
			case !strings.HasPrefix(r.path, "/"):
				p.report(field+".path", "must start with a slash, so the path answers 503")
				r.path, r.backend = "/"+r.path, backendRef{}
			}
			rules = append(rules, r)
		}
	}
	slices.Sort(hosts)
	return model.ListOf(slices.Compact(hosts)...), model.ListOf(rules...)
}

func (p *specParser) backend(field string, backend networking.IngressBackend) backendRef {
	service := backend.Service
	switch {
	case service == nil:
		p.report(field, "only a Service can be a backend, so the path answers 503")
	case !isName(service.Name) || (service.Port.Name == "") == (len(validation.IsValidPortNum(int(service.Port.Number))) > 0):
		p.report(field+".service", "needs a name, and a port's name or number, so the path answers 503")
	default:
		return backendRef{service: service.Name, portName: service.Port.Name, port: uint32(service.Port.Number)}
	}
	return backendRef{}
}

func (p *specParser) certificates(items []networking.IngressTLS, ruleHosts model.List[model.Host]) model.List[certificate] {
	var all []certificate
	byHost := map[model.Host]certificate{}
	for i, item := range items {
		field, names := fmt.Sprintf("spec.tls[%d]", i), item.Hosts
		if len(names) == 0 {
			names = []string{""}
		}
		for j, name := range names {
			host, valid := p.host(fmt.Sprintf("%s.hosts[%d]", field, j), name)
			if _, repeated := byHost[host]; valid && !repeated {
				byHost[host] = certificate{host: host, secret: item.SecretName, field: field}
				all = append(all, byHost[host])
			}
		}
	}
	// Tenants often hold copies of one wildcard certificate. The hosts of each use its own.
	for _, host := range ruleHosts.Items() {
		for _, wider := range covering(host) {
			if c, declared := byHost[wider]; declared {
				if wider != host {
					all = append(all, certificate{host: host, secret: c.secret, field: c.field, implied: true})
				}
				break
			}
		}
	}
	return model.ListOf(all...)
}

// covering returns a host and those that stand for it, the most specific first. A wildcard stands for one label.
func covering(host model.Host) []model.Host {
	hosts := []model.Host{host}
	if _, parent, found := strings.Cut(string(host), "."); found && !host.IsWildcard() {
		hosts = append(hosts, model.Host("*."+parent))
	}
	if host != anyHost {
		hosts = append(hosts, anyHost)
	}
	return hosts
}

// twinOf returns a host with "www." added, or taken off.
func twinOf(host model.Host) model.Host {
	if bare, found := strings.CutPrefix(string(host), "www."); found {
		return model.Host(bare)
	}
	return "www." + host
}

func isName(text string) bool { return len(validation.IsDNS1123Subdomain(text)) == 0 }
