package validation

import (
	"net/netip"
	"strings"

	api "istio.io/api/networking/v1alpha3"
)

func checkGateway(f *field, gateway *api.Gateway) {
	f.child("servers").require(len(gateway.Servers) > 0)
	portNames := distinct[string]{}
	for f, server := range items(f.child("servers"), gateway.Servers) {
		f.child("hosts").require(len(server.GetHosts()) > 0)
		each(f.child("hosts"), server.GetHosts(), checkServerHost)
		checkServerTLS(f.child("tls"), server.GetTls())
		port := server.GetPort()
		if !f.child("port").require(port != nil) {
			continue
		}
		if f := f.child("port.name"); f.require(port.Name != "") {
			portNames.check(f, port.Name)
		}
		checkListenAddress(f, server.Bind, port.Number)
		checkNoTargetPort(f, port)
		f.child("port.protocol").require(port.Protocol != "")
		checkListenerProtocol(f.child("port.protocol"), port.Protocol)
		checkTLSFitsProtocol(f.child("tls"), server.Tls, port.Protocol)
	}
}

func checkServerHost(f *field, entry string) {
	host := entry
	if namespace, rest, ok := strings.Cut(entry, "/"); ok {
		host = rest
		checkHostNamespace(f, namespace)
	}
	if isIPv4 := isIP(host) && strings.Contains(host, "."); !isIPv4 {
		checkListenerHost(f, host)
	}
}

func checkHostNamespace(f *field, namespace string) {
	if namespace != "*" && namespace != "." && !isDNSLabel(namespace) {
		f.errorf(`%q before the slash is not ".", "*" or a namespace`, namespace)
	}
}

// checkListenAddress checks the bind and port.number of the listener at f.
func checkListenAddress(f *field, bind string, port uint32) {
	if isUnixAddress(bind) {
		checkUnixAddress(f.child("bind"), bind)
		f.child("bind").warnf("is a Unix socket, on which proxies do not listen, so this entry has no effect")
		if port != 0 {
			f.child("port.number").errorf("must be 0 for a Unix socket")
		}
		return
	}
	checkPort(f.child("port.number"), port)
	checkBindIP(f.child("bind"), bind)
}

func checkBindIP(f *field, bind string) {
	if address, _ := netip.ParseAddr(bind); address.Is4In6() {
		f.errorf("Envoy cannot listen on an IPv4 address in IPv6 form: write %s", address.Unmap())
	} else if bind != "" {
		checkIP(f, bind)
	}
}

func checkNoTargetPort(f *field, port interface{ GetTargetPort() uint32 }) {
	if port.GetTargetPort() != 0 {
		f.child("port.targetPort").errorf("means nothing on a listener: remove it")
	}
}

func checkTLSFitsProtocol(f *field, tls *api.ServerTLSSettings, protocol string) {
	switch {
	case tls == nil:
		if isTLS(protocol) {
			f.errorf("is required for the protocol %s", protocol)
		}
	case isTLS(protocol):
		if tls.HttpsRedirect {
			f.child("httpsRedirect").warnf("has no effect except on a plain HTTP server")
		}
	case !isHTTP(protocol):
		f.errorf("requires the protocol HTTPS or TLS")
	case !isPassthrough(tls) || tls.ServerCertificate+tls.PrivateKey+tls.CaCertificates != "":
		f.errorf("can hold only httpsRedirect on a plain HTTP server: use the protocol HTTPS to serve TLS")
	}
}
