package identity

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"sync"
	"time"
)

// ServiceNames returns the names under which Istio's clients look for their control plane.
// The first is the name that they expect of this revision by default.
func ServiceNames(namespace, revision string) []string {
	names := []string{"istiod", "istiod-remote", "istio-pilot"}
	if revision != "" && revision != "default" {
		names = append([]string{"istiod-" + revision}, names...)
	}
	for i, name := range names {
		names[i] = name + "." + namespace + ".svc"
	}
	return names
}

// ServingTLS returns a server's configuration for the given DNS names and IP addresses.
// Its certificate renews itself and follows the signer. Handshakes fail until the authority is ready.
func (a *Authority) ServingTLS(hosts []string) *tls.Config {
	serving := &servingCertificate{authority: a, names: x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			serving.names.IPAddresses = append(serving.names.IPAddresses, ip)
		} else {
			serving.names.DNSNames = append(serving.names.DNSNames, host)
		}
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: serving.get}
}

// MutualTLS is [Authority.ServingTLS] for a gRPC server. A client may present a certificate,
// which must then lead to one of the roots that are current at the handshake.
func (a *Authority) MutualTLS(hosts []string) *tls.Config {
	base := a.ServingTLS(hosts)
	base.ClientAuth = tls.VerifyClientCertIfGiven
	base.NextProtos = []string{"h2"}
	// Session ticket keys belong to the outer configuration, so a proxy that reconnects can resume.
	return &tls.Config{
		MinVersion: base.MinVersion,
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			current := a.current.Load()
			if current == nil {
				return nil, errNotLoaded
			}
			config := base.Clone()
			config.ClientCAs = current.pool
			return config, nil
		},
	}
}

// servingCertificate is renewed by the first handshake that finds it due, so it needs no timer.
type servingCertificate struct {
	authority *Authority
	names     x509.Certificate

	mu          sync.Mutex
	certificate *tls.Certificate
	issuer      *published
	rotateAt    time.Time
}

func (s *servingCertificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	current := s.authority.current.Load()
	if current == nil {
		return nil, errNotLoaded
	}
	// The wall clock, unlike the monotonic one, goes on while a machine sleeps.
	if current == s.issuer && time.Now().Round(0).Before(s.rotateAt) {
		return s.certificate, nil
	}
	key, _, err := newKey()
	if err != nil {
		return nil, err
	}
	chain, err := current.signer.sign(s.names, key.Public(), DefaultLifetime)
	if err != nil {
		return nil, err
	}
	certificate := &tls.Certificate{PrivateKey: key, Leaf: chain[0]}
	for _, link := range chain {
		certificate.Certificate = append(certificate.Certificate, link.Raw)
	}
	s.certificate, s.issuer, s.rotateAt = certificate, current, rotationTime(chain[0])
	return certificate, nil
}
