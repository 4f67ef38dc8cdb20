package validation

import (
	"net"
	"slices"
	"strconv"
	"strings"

	api "istio.io/api/networking/v1alpha3"
)

func checkSidecar(f *field, sidecar *api.Sidecar) {
	if len(sidecar.Ingress)+len(sidecar.Egress) == 0 && sidecar.OutboundTrafficPolicy == nil && sidecar.InboundConnectionPool == nil {
		f.errorf("needs ingress, egress, outboundTrafficPolicy or inboundConnectionPool")
	}
	checkWorkloadSelector(f.child("workloadSelector"), sidecar.WorkloadSelector)
	checkConnectionPool(f.child("inboundConnectionPool"), sidecar.InboundConnectionPool)
	checkIngressListeners(f.child("ingress"), sidecar.Ingress)
	checkEgressListeners(f.child("egress"), sidecar.Egress)

	policy := sidecar.OutboundTrafficPolicy
	if f, proxy := f.child("outboundTrafficPolicy.egressProxy"), policy.GetEgressProxy(); proxy != nil {
		if policy.Mode != api.OutboundTrafficPolicy_ALLOW_ANY {
			f.errorf("requires the mode ALLOW_ANY")
		}
		checkDestination(f, proxy)
		if isHostPattern(proxy.Host) {
			checkDomain(f.child("host"), proxy.Host)
		}
		f.child("port").require(proxy.Port != nil)
	}
}

func checkWorkloadSelector(f *field, selector *api.WorkloadSelector) {
	if selector != nil {
		checkSelectorLabels(f.child("labels"), selector.Labels, 256)
	}
}

func checkSidecarPort(f *field, port *api.SidecarPort) {
	if port.Name != "" {
		checkDNSLabel(f.child("port.name"), port.Name)
	}
	checkListenerProtocol(f.child("port.protocol"), port.Protocol)
	checkNoTargetPort(f, port)
}

func checkIngressListeners(f *field, listeners []*api.IstioIngressListener) {
	numbers := distinct[uint32]{}
	for f, listener := range items(f, listeners) {
		port := listener.GetPort()
		if !f.child("port").require(port != nil) {
			continue
		}
		checkSidecarPort(f, port)
		checkPort(f.child("port.number"), port.Number)
		numbers.check(f.child("port.number"), port.Number)
		checkBindIP(f.child("bind"), listener.Bind)
		checkDefaultEndpoint(f.child("defaultEndpoint"), listener.DefaultEndpoint)
		checkConnectionPool(f.child("connectionPool"), listener.ConnectionPool)
		checkIngressTLS(f.child("tls"), listener.Tls, port.Protocol)
	}
}

func checkDefaultEndpoint(f *field, endpoint string) {
	switch host, port, err := net.SplitHostPort(endpoint); {
	case endpoint == "":
	case isUnixAddress(endpoint):
		checkUnixAddress(f, endpoint)
	case err != nil || !slices.Contains([]string{"", "127.0.0.1", "0.0.0.0", "::1", "::"}, host):
		f.errorf("%q must be 127.0.0.1:PORT, 0.0.0.0:PORT, [::1]:PORT, [::]:PORT or unix:///PATH", endpoint)
	default:
		checkPortText(f, port, 1)
	}
}

func checkPortText(f *field, text string, lowest uint64) {
	if number, err := strconv.ParseUint(text, 10, 16); err != nil || number < lowest {
		f.errorf("%q is not a port number", text)
	}
}

func checkIngressTLS(f *field, tls *api.ServerTLSSettings, protocol string) {
	if tls == nil {
		return
	}
	if !isTLS(protocol) {
		f.errorf("requires the protocol HTTPS or TLS")
	}
	if tls.Mode == api.ServerTLSSettings_ISTIO_MUTUAL || tls.Mode == api.ServerTLSSettings_AUTO_PASSTHROUGH {
		f.child("mode").errorf("%s is only for gateways", tls.Mode)
	}
	for name, isSet := range sorted(map[string]bool{
		"credentialName":  tls.CredentialName != "",
		"credentialNames": len(tls.CredentialNames) > 0,
		"httpsRedirect":   tls.HttpsRedirect,
		"subjectAltNames": len(tls.SubjectAltNames) > 0,
		"tlsCertificates": len(tls.TlsCertificates) > 0,
	}) {
		if isSet {
			f.child(name).errorf("is only for gateways")
		}
	}
	checkServerTLS(f, tls)
}

func checkEgressListeners(f *field, listeners []*api.IstioEgressListener) {
	numbers, sockets := distinct[uint32]{}, distinct[string]{}
	for i, listener := range listeners {
		f := f.item(i)
		checkEgressHosts(f.child("hosts"), listener.GetHosts())
		port := listener.GetPort()
		if port == nil {
			if i < len(listeners)-1 {
				f.child("port").errorf("is required, except in the last listener")
			}
			continue
		}
		checkSidecarPort(f, port)
		checkListenAddress(f, listener.Bind, port.Number)
		if !isUnixAddress(listener.Bind) {
			numbers.check(f.child("port.number"), port.Number)
			continue
		}
		sockets.check(f.child("bind"), listener.Bind)
		if listener.CaptureMode == api.CaptureMode_IPTABLES {
			f.child("captureMode").errorf("traffic to a Unix socket cannot be captured: use NONE")
		}
	}
}

func checkEgressHosts(f *field, hosts []string) {
	f.require(len(hosts) > 0)
	imported := map[string]bool{}
	for f, entry := range items(f, hosts) {
		namespace, host, ok := strings.Cut(entry, "/")
		if !ok {
			f.errorf(`%q must be namespace/host, such as "./%s"`, entry, entry)
			continue
		}
		checkListenerHost(f, host)
		if excluded, ok := strings.CutPrefix(namespace, "~"); ok {
			if excluded != "" {
				checkHostNamespace(f, excluded)
			}
			continue
		}
		checkHostNamespace(f, namespace)
		if namespace == "." {
			namespace = f.namespace()
		}
		if imported[namespace+"/"+host] || imported[namespace+"/*"] || imported["*/*"] {
			f.warnf("%q is already imported by an earlier entry", entry)
		}
		imported[namespace+"/"+host] = true
	}
}
