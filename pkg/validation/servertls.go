package validation

import (
	"cmp"
	"encoding/base64"
	"regexp"

	api "istio.io/api/networking/v1alpha3"
)

// maxServerCertificates allows one RSA and one ECDSA certificate.
const maxServerCertificates = 2

var (
	ecdhCurves      = []string{"X25519", "X25519MLKEM768", "P-256", "P-384", "P-521"}
	certificateHash = regexp.MustCompile(`^([[:xdigit:]]{64}|([[:xdigit:]]{2}:){31}[[:xdigit:]]{2})$`)
)

func isPassthrough(tls *api.ServerTLSSettings) bool {
	return tls.GetMode() == api.ServerTLSSettings_PASSTHROUGH || tls.GetMode() == api.ServerTLSSettings_AUTO_PASSTHROUGH
}

func checkServerTLS(f *field, tls *api.ServerTLSSettings) {
	if tls == nil {
		return
	}
	checkCount(f.child("credentialNames"), len(tls.CredentialNames), maxServerCertificates)
	checkCount(f.child("tlsCertificates"), len(tls.TlsCertificates), maxServerCertificates)
	sources := countTrue(tls.CredentialName != "", len(tls.CredentialNames) > 0, len(tls.TlsCertificates) > 0,
		tls.ServerCertificate != "" && tls.PrivateKey != "")
	if sources > 1 {
		f.errorf("can have only one of credentialName, credentialNames, tlsCertificates and serverCertificate with privateKey")
	}
	namesCertificates := sources > 0 || tls.ServerCertificate+tls.PrivateKey+tls.CaCertificates != ""
	switch {
	case isPassthrough(tls):
		if tls.CaCrl != "" && tls.CredentialName != "" {
			f.child("caCrl").errorf("cannot be combined with credentialName")
		}
		if namesCertificates || tls.CaCrl != "" {
			f.child("mode").warnf("%s does not terminate TLS, so the certificates have no effect", tls.Mode)
		}
		return
	case tls.Mode == api.ServerTLSSettings_ISTIO_MUTUAL:
		if namesCertificates {
			f.child("mode").errorf("ISTIO_MUTUAL uses the workload's own certificate, and cannot be given another")
		}
	case tls.CredentialName == "" && len(tls.CredentialNames) == 0:
		checkCertificateFiles(f, tls)
	}
	checkHandshake(f, tls)
}

func checkCertificateFiles(f *field, tls *api.ServerTLSSettings) {
	if len(tls.TlsCertificates) == 0 && (tls.ServerCertificate == "" || tls.PrivateKey == "") {
		f.errorf("the mode %s needs a credentialName, or a serverCertificate and a privateKey", tls.Mode)
	}
	for f, certificate := range items(f.child("tlsCertificates"), tls.TlsCertificates) {
		f.child("serverCertificate").require(certificate.GetServerCertificate() != "")
		f.child("privateKey").require(certificate.GetPrivateKey() != "")
	}
	if tls.Mode != api.ServerTLSSettings_SIMPLE {
		f.child("caCertificates").require(tls.CaCertificates != "")
	} else if tls.CaCrl != "" {
		f.child("caCrl").errorf("requires a mode that verifies clients, not SIMPLE")
	}
}

func checkHandshake(f *field, tls *api.ServerTLSSettings) {
	lowest := cmp.Or(tls.MinProtocolVersion, api.ServerTLSSettings_TLSV1_2)
	if highest := cmp.Or(tls.MaxProtocolVersion, api.ServerTLSSettings_TLSV1_3); highest < lowest {
		f.child("maxProtocolVersion").errorf("%s is below the minimum version, %s", highest, lowest)
	}
	if lowest < api.ServerTLSSettings_TLSV1_2 && len(tls.CipherSuites) == 0 {
		f.child("minProtocolVersion").warnf("the default ciphers need TLS 1.2, so older clients also need cipherSuites")
	}
	checkCipherSuites(f.child("cipherSuites"), tls.CipherSuites)
	curves := distinct[string]{}
	for f, curve := range items(f.child("ecdhCurves"), tls.EcdhCurves) {
		checkOneOf(f, curve, ecdhCurves...)
		curves.check(f, curve)
	}
	for f, protocol := range items(f.child("alpnProtocols"), tls.AlpnProtocols) {
		checkNotEmpty(f, protocol)
		checkSize(f, protocol, 255)
	}
	for f, hash := range items(f.child("verifyCertificateHash"), tls.VerifyCertificateHash) {
		if !certificateHash.MatchString(hash) {
			f.errorf("must be a SHA-256 hash in hexadecimal")
		}
	}
	for f, hash := range items(f.child("verifyCertificateSpki"), tls.VerifyCertificateSpki) {
		if decoded, err := base64.StdEncoding.Strict().DecodeString(hash); err != nil || len(decoded) != 32 || len(hash) != 44 {
			f.errorf("must be a SHA-256 hash in base64")
		}
	}
}
