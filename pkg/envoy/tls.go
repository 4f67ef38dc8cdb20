package envoy

import (
	"cmp"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"fairlead/pkg/model"
)

// The application protocols with which Istio's proxies tell each other what their TLS carries.
const (
	alpnMesh      = "istio"
	alpnMeshHTTP1 = "istio-http/1.1"
	alpnMeshHTTP2 = "istio-h2"
)

// systemRootsFile is where Debian, Ubuntu and Envoy's own images keep the public roots.
const systemRootsFile = "/etc/ssl/certs/ca-certificates.crt"

// maxServerName is the longest server name that Envoy accepts.
const maxServerName = 255

func (d Dialect) setClientTLS(cluster *clusterv3.Cluster, c model.Cluster) {
	t := c.TLS
	context := &tlsv3.CommonTlsContext{TlsParams: tlsParameters(t.Parameters)}
	switch t.Mode {
	case model.Plaintext:
		return
	case model.MeshTLS, model.AutoTLS:
		d.useWorkloadCertificate(context, t.Peers)
		switch {
		case followsClient(c) || c.Protocol == model.HTTP && !speaksHTTP2(c):
			// The other side tells the versions of HTTP apart by itself, as long as we do not offer "h2".
			context.AlpnProtocols = []string{alpnMeshHTTP1, alpnMesh}
		case speaksHTTP2(c):
			context.AlpnProtocols = []string{alpnMeshHTTP2, alpnMesh, "h2"}
		default:
			context.AlpnProtocols = []string{alpnMesh}
		}
	case model.OwnTLS:
		var validation *tlsv3.CertificateValidationContext
		if !t.SkipVerify {
			peers := t.Peers
			if peers.Empty() && t.ServerName != "" {
				peers = model.ListOf(t.ServerName)
			}
			validation = &tlsv3.CertificateValidationContext{MatchTypedSubjectAltNames: peerMatchers(peers)}
		}
		d.useMaterial(context, t.Material, validation)
	}

	upstream := &tlsv3.UpstreamTlsContext{CommonTlsContext: context}
	if len(t.ServerName) <= maxServerName {
		upstream.Sni = t.ServerName
	}
	if t.Mode == model.AutoTLS {
		// An endpoint that matches no socket gets the cluster's own, which is plaintext.
		cluster.TransportSocketMatches = []*clusterv3.Cluster_TransportSocketMatch{
			{Name: "tlsMode-istio", Match: meshEndpoint(), TransportSocket: tlsSocket(upstream)},
		}
	} else {
		cluster.TransportSocket = tlsSocket(upstream)
	}
}

func (d Dialect) serverSocket(t model.ServerTLS, isHTTP bool) *corev3.TransportSocket {
	context := &tlsv3.CommonTlsContext{TlsParams: tlsParameters(t.Parameters)}
	if isHTTP {
		context.AlpnProtocols = []string{"h2", "http/1.1"}
	}
	switch {
	case t.Mode == model.Plaintext:
		return nil
	case t.Mode == model.MeshTLS:
		d.useWorkloadCertificate(context, t.Peers)
	case t.ClientCertificate == model.NoClientCertificate:
		d.useMaterial(context, t.Material, nil)
	default:
		d.useMaterial(context, t.Material, &tlsv3.CertificateValidationContext{
			MatchTypedSubjectAltNames: peerMatchers(t.Peers),
			VerifyCertificateSpki:     t.KeyPins.Items(),
			VerifyCertificateHash:     t.CertificatePins.Items(),
		})
	}
	return tlsSocket(&tlsv3.DownstreamTlsContext{
		CommonTlsContext:         context,
		RequireClientCertificate: wrapperspb.Bool(t.ClientCertificate == model.RequiredClientCertificate),
	})
}

func tlsSocket(context proto.Message) *corev3.TransportSocket {
	return &corev3.TransportSocket{Name: "envoy.transport_sockets.tls", ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: pack(context)}}
}

func (d Dialect) useWorkloadCertificate(context *tlsv3.CommonTlsContext, peers model.List[string]) {
	context.TlsCertificateSdsSecretConfigs = []*tlsv3.SdsSecretConfig{d.proxySecret(model.WorkloadSecretName)}
	validateWith(context, d.proxySecret(model.RootsSecretName), &tlsv3.CertificateValidationContext{MatchTypedSubjectAltNames: peerMatchers(peers)})
}

// useMaterial has a context present the user's certificate, if any, and check its peer, unless validation is nil.
func (d Dialect) useMaterial(context *tlsv3.CommonTlsContext, m model.Material, validation *tlsv3.CertificateValidationContext) {
	// Istio's agent watches files for its Envoy, and knows where the system's roots are.
	viaAgent := d.Credentials == model.AgentCredentials
	switch {
	case m.Secret != "":
		context.TlsCertificateSdsSecretConfigs = []*tlsv3.SdsSecretConfig{userSecret(model.SecretName(m.Secret))}
	case m.CertificateFile == "":
	case viaAgent:
		context.TlsCertificateSdsSecretConfigs = []*tlsv3.SdsSecretConfig{d.proxySecret("file-cert:" + m.CertificateFile + "~" + m.KeyFile)}
	default:
		context.TlsCertificates = []*tlsv3.TlsCertificate{{CertificateChain: fromFile(m.CertificateFile), PrivateKey: fromFile(m.KeyFile)}}
	}
	if validation == nil {
		return
	}
	if m.RevocationsFile != "" {
		validation.Crl = fromFile(m.RevocationsFile)
	}
	validation.MaxVerifyDepth = uint32IfSet(m.MaxChain)
	switch secret := cmp.Or(m.TrustSecret, m.Secret); {
	case secret != "":
		validateWith(context, userSecret(model.TrustSecretName(secret)), validation)
	case viaAgent:
		validateWith(context, d.proxySecret("file-root:"+cmp.Or(m.RootsFile, "system")), validation)
	default:
		validation.TrustedCa = fromFile(cmp.Or(m.RootsFile, systemRootsFile))
		context.ValidationContextType = &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: validation}
	}
}

func validateWith(context *tlsv3.CommonTlsContext, roots *tlsv3.SdsSecretConfig, validation *tlsv3.CertificateValidationContext) {
	context.ValidationContextType = &tlsv3.CommonTlsContext_CombinedValidationContext{
		CombinedValidationContext: &tlsv3.CommonTlsContext_CombinedCertificateValidationContext{
			DefaultValidationContext: validation, ValidationContextSdsSecretConfig: roots,
		},
	}
}

// proxySecret asks the agent for a secret, or us if there is none.
func (d Dialect) proxySecret(name string) *tlsv3.SdsSecretConfig {
	source := fromADS()
	if d.Credentials == model.AgentCredentials {
		agent := grpcSource("sds-grpc", corev3.ApiConfigSource_GRPC)
		source.ConfigSourceSpecifier = &corev3.ConfigSource_ApiConfigSource{ApiConfigSource: agent}
	}
	return &tlsv3.SdsSecretConfig{Name: name, SdsConfig: source}
}

// userSecret has a timeout, so that one Secret that never comes cannot hold up a listener's other hosts for good.
func userSecret(name string) *tlsv3.SdsSecretConfig {
	source := fromADS()
	source.InitialFetchTimeout = &durationpb.Duration{Seconds: 15}
	return &tlsv3.SdsSecretConfig{Name: name, SdsConfig: source}
}

func grpcSource(cluster string, kind corev3.ApiConfigSource_ApiType) *corev3.ApiConfigSource {
	return &corev3.ApiConfigSource{
		ApiType: kind, TransportApiVersion: corev3.ApiVersion_V3, SetNodeOnFirstMessageOnly: true,
		GrpcServices: []*corev3.GrpcService{{
			TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: cluster}},
		}},
	}
}

func peerMatcher(peer string) *matcherv3.StringMatcher {
	if prefix, wild := strings.CutSuffix(peer, "*"); wild && strings.Contains(peer, "://") {
		return stringMatcher(model.TextMatch{By: model.Prefix, Text: prefix})
	}
	return stringMatcher(model.TextMatch{By: model.Exact, Text: peer})
}

func peerMatchers(peers model.List[string]) []*tlsv3.SubjectAltNameMatcher {
	return convertAll(peers, func(peer string) *tlsv3.SubjectAltNameMatcher {
		kind := tlsv3.SubjectAltNameMatcher_DNS
		_, isAddress := model.ParsePrefix(peer)
		switch {
		case isAddress:
			kind = tlsv3.SubjectAltNameMatcher_IP_ADDRESS
		case strings.Contains(peer, ":"):
			kind = tlsv3.SubjectAltNameMatcher_URI
		case strings.Contains(peer, "@"):
			kind = tlsv3.SubjectAltNameMatcher_EMAIL
		}
		return &tlsv3.SubjectAltNameMatcher{SanType: kind, Matcher: peerMatcher(peer)}
	})
}

func tlsParameters(p model.TLSParameters) *tlsv3.TlsParameters {
	if p == (model.TLSParameters{}) {
		return nil
	}
	version := func(v model.TLSVersion) tlsv3.TlsParameters_TlsProtocol {
		return tlsv3.TlsParameters_TlsProtocol(slices.Index([]model.TLSVersion{0, 10, 11, 12, 13}, v))
	}
	if p.MinVersion == 0 && p.MaxVersion != 0 {
		p.MinVersion = min(p.MaxVersion, 12) // Envoy's default minimum might be above the maximum.
	}
	return &tlsv3.TlsParameters{
		TlsMinimumProtocolVersion: version(p.MinVersion), TlsMaximumProtocolVersion: version(p.MaxVersion),
		CipherSuites: p.CipherSuites.Items(),
	}
}

// Secret builds a secret.
func Secret(s model.Secret) *tlsv3.Secret {
	inline := func(pem string) *corev3.DataSource {
		if pem == "" {
			return nil
		}
		return &corev3.DataSource{Specifier: &corev3.DataSource_InlineBytes{InlineBytes: []byte(pem)}}
	}
	if s.Key == "" {
		return trustSecret(s.Name, inline(s.Roots), inline(s.Revocations))
	}
	return certificateSecret(s.Name, inline(s.Chain), inline(s.Key))
}

func trustSecret(name string, roots, revocations *corev3.DataSource) *tlsv3.Secret {
	return &tlsv3.Secret{Name: name, Type: &tlsv3.Secret_ValidationContext{
		ValidationContext: &tlsv3.CertificateValidationContext{TrustedCa: roots, Crl: revocations},
	}}
}

func certificateSecret(name string, chain, key *corev3.DataSource) *tlsv3.Secret {
	return &tlsv3.Secret{Name: name, Type: &tlsv3.Secret_TlsCertificate{
		TlsCertificate: &tlsv3.TlsCertificate{CertificateChain: chain, PrivateKey: key},
	}}
}

func fromFile(path string) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: path}}
}
