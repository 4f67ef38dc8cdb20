package model

// Credentials says how a proxy obtains its workload certificate.
type Credentials uint8

// Sources of a workload certificate.
const (
	// NoCredentials is a proxy without an identity. It cannot use the mesh's TLS.
	NoCredentials Credentials = iota
	// AgentCredentials come from Istio's agent beside the proxy.
	AgentCredentials
	// ADSCredentials come over the proxy's authenticated ADS stream.
	ADSCredentials
)

// TLSMode is the kind of TLS on a connection.
type TLSMode uint8

// Modes of TLS.
const (
	Plaintext TLSMode = iota
	// MeshTLS is mutual TLS with workload certificates.
	MeshTLS
	// AutoTLS is MeshTLS to the endpoints that accept it, and plaintext to the rest.
	AutoTLS
	// OwnTLS uses certificates that the user names.
	OwnTLS
)

// Material is where a certificate, its key or trusted roots are found: a Secret in the proxy's namespace,
// or files on the proxy.
type Material struct {
	Secret                     string
	CertificateFile, KeyFile   string
	RootsFile, RevocationsFile string
	// TrustSecret has the roots, if Secret does not.
	TrustSecret string
	// MaxChain, unless zero, is how many authorities may stand above a peer's certificate, the root included.
	MaxChain uint32
}

// ClientTLS is the TLS that a proxy starts.
type ClientTLS struct {
	Mode       TLSMode
	ServerName string
	// Peers are the names of which the server's certificate must have one. A final * matches any rest.
	Peers      List[string]
	Material   Material
	SkipVerify bool
	Parameters TLSParameters
}

// ClientCertificate says whether a server asks clients for a certificate.
type ClientCertificate uint8

// Demands on a client.
const (
	NoClientCertificate ClientCertificate = iota
	OptionalClientCertificate
	RequiredClientCertificate
)

// ServerTLS is the TLS that a proxy terminates.
type ServerTLS struct {
	Mode              TLSMode
	Material          Material
	ClientCertificate ClientCertificate
	// Peers are as in [ClientTLS]. Pins are hashes of which the client's key or certificate must have one.
	Peers, KeyPins, CertificatePins List[string]
	Parameters                      TLSParameters
}

// TLSVersion is a version of the protocol: 10 for 1.0, up to 13. Zero leaves the default.
type TLSVersion uint8

// TLSParameters narrow what a handshake may agree on.
type TLSParameters struct {
	MinVersion, MaxVersion TLSVersion
	CipherSuites           List[string]
}

// The names under which a proxy asks for its own certificate, and for the mesh's roots.
const (
	WorkloadSecretName = "default"
	RootsSecretName    = "ROOTCA"
)

// SecretName returns the name under which a proxy asks for the certificate in a Secret.
func SecretName(secret string) string { return "kubernetes://" + secret }

// TrustSecretName returns the name under which a proxy asks for the roots in a Secret.
func TrustSecretName(secret string) string { return SecretName(secret) + "-cacert" }

// Secret is PEM material that a proxy asks for by name: a certificate chain and its key, or trusted roots.
type Secret struct {
	Name               string
	Chain, Key         string `json:"-"`
	Roots, Revocations string `json:"-"`
}

// String gives only the name, so that a key cannot be printed by accident.
func (s Secret) String() string { return s.Name }
