package model

import (
	"net/netip"
	"strings"
)

// Host is a lower-case DNS name without a final dot, a wildcard such as "*.example.com" or "*", or an IP address.
type Host string

// HostOf normalises a name as DNS and HTTP compare it.
func HostOf(name string) Host { return Host(strings.ToLower(strings.TrimSuffix(name, "."))) }

// IsWildcard reports whether the host stands for many names.
func (h Host) IsWildcard() bool { return strings.HasPrefix(string(h), "*") }

// Covers reports whether every name of the other host is also one of this host's.
func (h Host) Covers(other Host) bool {
	return h == other || h.IsWildcard() && strings.HasSuffix(string(other), string(h[1:]))
}

// Intersect returns the narrower of two hosts, if either covers the other.
func (h Host) Intersect(other Host) (Host, bool) {
	if h.Covers(other) {
		return other, true
	}
	return h, other.Covers(h)
}

// Wildcards returns the host and the wildcards of whole labels that cover it, the most specific first.
func (h Host) Wildcards() []Host {
	covering := []Host{h}
	rest := strings.TrimPrefix(string(h), "*.")
	for found := true; found; {
		if _, rest, found = strings.Cut(rest, "."); found {
			covering = append(covering, Host("*."+rest))
		}
	}
	if h != "*" {
		covering = append(covering, "*")
	}
	return covering
}

// Domain is a cluster's DNS suffix, such as "cluster.local".
type Domain string

// ServiceHost returns the full name of a Kubernetes Service.
func (d Domain) ServiceHost(namespace, name string) Host {
	return HostOf(name + "." + namespace + ".svc." + string(d))
}

// Expand reads a host that an object in the given namespace names. Only a name without any dot is short.
func (d Domain) Expand(namespace, name string) Host {
	if name == "*" || strings.ContainsAny(name, ".:") {
		return HostOf(name)
	}
	return d.ServiceHost(namespace, name)
}

// Split takes a host of the form name.namespace.svc.domain apart.
func (d Domain) Split(h Host) (namespace, name string, ok bool) {
	rest, ok := strings.CutSuffix(string(h), ".svc."+string(d))
	name, namespace, _ = strings.Cut(rest, ".")
	return namespace, name, ok && namespace != "" && !strings.Contains(namespace, ".")
}

// ParsePrefix reads a CIDR range or a single address.
func ParsePrefix(text string) (netip.Prefix, bool) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix.Masked(), err == nil
}

// Prefixes reads the ranges and addresses in a list, and passes over anything else.
func Prefixes(texts []string) List[netip.Prefix] {
	var prefixes []netip.Prefix
	for _, text := range texts {
		if prefix, ok := ParsePrefix(text); ok {
			prefixes = append(prefixes, prefix)
		}
	}
	return ListOf(prefixes...)
}
