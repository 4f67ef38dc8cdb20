package mesh

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	networking "istio.io/api/networking/v1alpha3"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/store"
)

// Scope is all that outbound configuration may depend on of a proxy. Computations see it through a [Viewer].
type Scope struct {
	Role   model.Role
	Traits model.Traits

	namespace string
	labels    model.Labels
	// restricted scopes see only what their imports name.
	restricted bool
	imports    model.List[importRule]
	listeners  model.List[egressListener]
}

// importRule is one of a Sidecar's egress hosts.
type importRule struct {
	// listener is the port of the rule's egress listener.
	listener  uint32
	namespace string
	host      model.Host
	exclude   bool
}

// egressListener overrides how a sidecar listens on a port. Port zero stands for all that no other owns.
type egressListener struct {
	port       uint32
	protocol   model.Protocol
	bind       netip.Addr
	uncaptured bool
}

func (s *Scope) listenerOf(port uint32) (listener egressListener) {
	for _, l := range s.listeners.Items() {
		if l.port == port {
			return l
		}
		if l.port == 0 {
			listener = l
		}
	}
	return listener
}

// captures reports whether the proxy learns which address its workload dialled.
func (s *Scope) captures() bool {
	return s.Role == model.Sidecar && s.Traits.Interception != model.InterceptNone
}

// Profile is what is left of a proxy once everything that does not shape its configuration is taken away.
// The replicas of a Deployment share one.
type Profile struct {
	Scope   Scope
	Sidecar SidecarClass
	Inbound Inbound
	Gateway GatewayWorkload
	// access is that of a gRPC process's servers.
	access model.Access
}

// ProfileOf finds a proxy's workload, and the objects that select it.
func (m *Mesh) ProfileOf(r incremental.Reader, proxy model.Proxy) Profile {
	workload := m.registry.WorkloadOf(r, proxy)
	scope := Scope{Role: proxy.Role, Traits: proxy.Traits, namespace: proxy.Namespace, labels: workload.Labels}
	if proxy.Role == model.Gateway {
		return Profile{Scope: scope, Gateway: m.gatewayWorkload(r, proxy, &workload)}
	}
	sidecar := m.sidecarOf(r, proxy.Namespace, workload.Labels)
	if sidecar != nil {
		scope.restrict(sidecar)
	}
	if proxy.Role == model.GRPC {
		return Profile{Scope: scope, access: m.guardOf(r, proxy, &workload).access}
	}
	inbound := m.inboundOf(r, proxy, &workload, sidecar)
	class := SidecarClass{Traits: proxy.Traits, RegistryOnly: m.meshSettings(r).registryOnly, taken: inbound.taken}
	if sidecar != nil && sidecar.Spec.GetOutboundTrafficPolicy() != nil {
		class.RegistryOnly = sidecar.Spec.GetOutboundTrafficPolicy().GetMode() == networking.OutboundTrafficPolicy_REGISTRY_ONLY
	}
	return Profile{Scope: scope, Sidecar: class, Inbound: inbound}
}

// sidecarOf picks the one Sidecar that applies to a workload, if any. They never merge.
func (m *Mesh) sidecarOf(r incremental.Reader, namespace string, labels model.Labels) *store.Sidecar {
	candidates := slices.Concat(
		m.index.sidecars.Selecting(r, namespace, labels),
		m.index.sidecars.WithoutSelector(r, namespace),
		m.index.sidecars.WithoutSelector(r, m.meshSettings(r).rootNamespace),
	)
	for _, sidecar := range candidates {
		// Passing over one for a fault in a listener would lift all its restrictions.
		if !sidecar.FaultyOutside("metadata", "spec.ingress", "spec.egress", "spec.outboundTrafficPolicy", "spec.inboundConnectionPool") {
			return sidecar
		}
	}
	return nil
}

func (s *Scope) restrict(sidecar *store.Sidecar) {
	s.restricted = len(sidecar.Spec.GetEgress()) > 0
	var egress []*networking.IstioEgressListener
	var imports []importRule
	for i, listener := range sidecar.Spec.GetEgress() {
		if strings.HasPrefix(listener.GetBind(), model.UnixPrefix) {
			continue // Unix sockets are not served. Their port is zero, which here would stand for every port.
		}
		egress = append(egress, listener)
		for _, pattern := range soundHosts(sidecar, i) {
			rule := importRule{listener: listener.GetPort().GetNumber()}
			namespace, host, _ := strings.Cut(pattern, "/")
			namespace, rule.exclude = strings.CutPrefix(namespace, "~")
			switch rule.host = model.HostOf(host); namespace {
			case ".":
				rule.namespace = s.namespace
			case "":
				rule.namespace = "*"
			default:
				rule.namespace = namespace
			}
			imports = append(imports, rule)
		}
	}
	s.imports = model.ListOf(imports...)
	s.listeners = model.MapList(egress, func(listener *networking.IstioEgressListener) egressListener {
		bind, _ := netip.ParseAddr(listener.GetBind())
		return egressListener{
			port:       listener.GetPort().GetNumber(),
			protocol:   model.ParseProtocol(listener.GetPort().GetProtocol()),
			bind:       bind,
			uncaptured: listener.GetCaptureMode() == networking.CaptureMode_NONE,
		}
	})
}

// soundHosts returns the valid hosts of an egress listener. It has none if the fault is in the listener or in an exclusion.
func soundHosts(sidecar *store.Sidecar, listener int) (hosts []string) {
	path := fmt.Sprintf("spec.egress[%d]", listener)
	if sidecar.Faulty(path+".port") || sidecar.Faulty(path+".bind") || sidecar.Faulty(path+".captureMode") {
		return nil
	}
	for i, host := range sidecar.Spec.GetEgress()[listener].GetHosts() {
		if !sidecar.Faulty(fmt.Sprintf("%s.hosts[%d]", path, i)) {
			hosts = append(hosts, host)
		} else if strings.HasPrefix(host, "~") {
			return nil
		}
	}
	return hosts
}
