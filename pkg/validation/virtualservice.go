package validation

import (
	"math"
	"regexp"
	"slices"
	"strings"

	api "istio.io/api/networking/v1alpha3"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// meshGateway is the reserved gateway name that stands for all sidecars.
const meshGateway = "mesh"

// clusterServerName is the server name by which one network's proxies ask another's gateway for a cluster.
var clusterServerName = regexp.MustCompile(`^outbound_\.\d+_\.[-\w]*_\.[-\w.]{1,200}$`)

func appliesToMesh(service *api.VirtualService) bool {
	return len(service.Gateways) == 0 || slices.Contains(service.Gateways, meshGateway)
}

func checkVirtualService(f *field, service *api.VirtualService) {
	if len(service.Hosts) == 0 && len(service.Gateways)+len(service.Tls)+len(service.Tcp) > 0 {
		f.child("hosts").errorf("is required, except in a delegate, which has only http rules and no gateways")
	}
	if len(service.Http)+len(service.Tls)+len(service.Tcp) == 0 {
		f.errorf("needs at least one http, tls or tcp rule")
	}
	hosts := checkVirtualHosts(f.child("hosts"), service)
	checkGatewayNames(f.child("gateways"), service.Gateways)
	checkExportTo(f.child("exportTo"), service.ExportTo, false)

	scope := httpScope{isDelegate: len(service.Hosts) == 0, onSidecars: appliesToMesh(service)}
	for f, rule := range items(f.child("http"), service.Http) {
		checkHTTPRule(f, rule, scope)
	}
	for f, rule := range items(f.child("tls"), service.Tls) {
		f.child("match").require(len(rule.GetMatch()) > 0)
		for f, match := range items(f.child("match"), rule.GetMatch()) {
			checkConnectionMatch(f, match)
			f.child("sniHosts").require(len(match.GetSniHosts()) > 0)
			for f, name := range items(f.child("sniHosts"), match.GetSniHosts()) {
				checkServerName(f, name, hosts)
			}
		}
		f.child("route").require(len(rule.GetRoute()) > 0)
		checkWeightedDestinations(f.child("route"), rule.GetRoute())
	}
	for f, rule := range items(f.child("tcp"), service.Tcp) {
		for f, match := range items(f.child("match"), rule.GetMatch()) {
			checkConnectionMatch(f, match)
		}
		f.child("route").require(len(rule.GetRoute()) > 0)
		checkWeightedDestinations(f.child("route"), rule.GetRoute())
	}
	warnUnreachable(f, service)
}

// checkVirtualHosts returns the hosts as a set.
func checkVirtualHosts(f *field, service *api.VirtualService) distinct[string] {
	onSidecars := appliesToMesh(service)
	hosts := distinct[string]{}
	for f, host := range items(f, service.Hosts) {
		hosts.check(f, host)
		switch {
		case host == "*" && onSidecars:
			f.errorf(`"*" is allowed only when all of spec.gateways are real gateways, not the mesh`)
		case isHostPattern(host), isIP(host):
		case !onSidecars && len(service.Tls) > 0 && clusterServerName.MatchString(host):
		default:
			checkHostPattern(f, host)
		}
	}
	if !slices.ContainsFunc(service.Hosts, func(host string) bool { return model.Host(host).IsWildcard() }) {
		return hosts
	}
	for f, host := range items(f, service.Hosts) {
		for pattern := range patternsCovering(host) {
			if pattern != host && hosts[pattern] != nil {
				f.errorf("%q is already covered by %q", host, pattern)
				break
			}
		}
	}
	return hosts
}

func checkServerName(f *field, name string, hosts distinct[string]) {
	switch {
	case isIP(name):
		f.warnf("clients do not send an IP address as a server name")
	case !isHostPattern(name) && !clusterServerName.MatchString(name):
		checkHostPattern(f, name)
	case isPartialWildcard(name):
		f.errorf("the wildcard in %q must be a whole label, as in *.example.com", name)
	default:
		for pattern := range patternsCovering(name) {
			if hosts[pattern] != nil {
				return
			}
		}
		f.errorf("%q is not covered by spec.hosts", name)
	}
}

func checkGatewayNames(f *field, names []string) {
	severe := (*field).errorf
	for f, name := range items(f, names) {
		namespace, short, qualified := strings.Cut(name, "/")
		switch {
		case qualified && isDNSLabel(namespace) && isDNSLabel(short):
		case qualified || !isDomain(name):
			severe(f, "%q must be a Gateway's name or namespace/name", name)
		case strings.Contains(name, "."):
			ref := gatewayRef(name, f.namespace())
			f.warnf("the dotted form is deprecated: write %s/%s", ref.Namespace, ref.Name)
		}
		if !qualified {
			// Istio checks no further, so objects that work today may have such entries.
			severe = (*field).warnf
		}
	}
}

// gatewayRef resolves "name", "namespace/name", "./name" and the older "name.namespace.svc...".
func gatewayRef(reference, localNamespace string) model.Ref {
	namespace, name, qualified := strings.Cut(reference, "/")
	if !qualified {
		name, namespace, _ = strings.Cut(reference, ".")
		namespace, _, _ = strings.Cut(namespace, ".")
	}
	if namespace == "" || namespace == "." {
		namespace = localNamespace
	}
	return object.Gateway.Ref(namespace, name)
}

// sourceMatch is what the matches of all three kinds of rule have in common.
type sourceMatch interface {
	GetPort() uint32
	GetSourceLabels() map[string]string
	GetGateways() []string
}

func checkSourceMatch(f *field, match sourceMatch) {
	checkOptionalPort(f.child("port"), match.GetPort())
	checkLabels(f.child("sourceLabels"), match.GetSourceLabels())
	checkGatewayNames(f.child("gateways"), match.GetGateways())
}

type connectionMatch interface {
	sourceMatch
	GetDestinationSubnets() []string
}

func checkConnectionMatch(f *field, match connectionMatch) {
	checkSourceMatch(f, match)
	each(f.child("destinationSubnets"), match.GetDestinationSubnets(), checkIPOrCIDR)
}

type weightedDestination interface {
	GetDestination() *api.Destination
	GetWeight() int32
}

func checkWeightedDestinations[D weightedDestination](f *field, destinations []D) {
	var total int64
	for f, destination := range items(f, destinations) {
		checkDestination(f.child("destination"), destination.GetDestination())
		checkNotNegative(f.child("weight"), destination.GetWeight())
		total += int64(max(destination.GetWeight(), 0))
	}
	switch {
	case total == 0 && len(destinations) > 1:
		f.errorf("at least one destination needs a weight above 0")
	case total > math.MaxUint32:
		f.errorf("the weights add up to %d; the limit is %d", total, uint32(math.MaxUint32))
	}
}

func checkDestination(f *field, destination *api.Destination) {
	if !f.require(destination != nil) {
		return
	}
	if destination.Host == "*" {
		f.child("host").errorf(`must name a service, not "*"`)
	}
	checkHostPattern(f.child("host"), destination.Host)
	if destination.Subset != "" {
		checkDNSLabel(f.child("subset"), destination.Subset)
	}
	if destination.Port != nil {
		checkPort(f.child("port.number"), destination.Port.Number)
	}
}
