package validation

import (
	"slices"
	"strings"
)

var (
	httpProtocols = []string{"HTTP", "HTTP2", "GRPC", "GRPC-WEB", "HTTP_PROXY"}
	tlsProtocols  = []string{"HTTPS", "TLS"}
	protocols     = slices.Concat(httpProtocols, tlsProtocols, []string{"TCP", "UDP", "MONGO", "MYSQL", "REDIS"})
)

func isProtocol(protocol string, among ...string) bool {
	return slices.ContainsFunc(among, func(name string) bool { return strings.EqualFold(name, protocol) })
}

func isHTTP(protocol string) bool { return isProtocol(protocol, httpProtocols...) }

func isTLS(protocol string) bool { return isProtocol(protocol, tlsProtocols...) }

// checkProtocol accepts an empty protocol, which asks the proxy to detect it.
func checkProtocol(f *field, protocol string) {
	if protocol != "" && !isProtocol(protocol, protocols...) {
		checkOneOf(f, protocol, protocols...)
	}
}

// checkListenerProtocol checks the protocol of a Gateway's or a Sidecar's port.
func checkListenerProtocol(f *field, protocol string) {
	checkProtocol(f, protocol)
	switch {
	case isProtocol(protocol, "HTTP_PROXY"):
		f.warnf("acts as HTTP: only the services that have this port are reached through it")
	case isProtocol(protocol, "UDP"):
		f.warnf("is not carried: proxies take only TCP")
	}
}
