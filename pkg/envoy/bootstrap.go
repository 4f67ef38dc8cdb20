package envoy

import (
	"encoding/json"
	"net"
	"net/netip"
	"path"
	"strconv"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	injectorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/credential_injector/v3"
	codecv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/upstream_codec/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	genericv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/injected_credentials/generic/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"fairlead/pkg/model"
)

const xdsCluster = "xds-grpc"

// Bootstrap describes how a client finds the control plane, and who it says it is.
type Bootstrap struct {
	Node   Node
	Domain model.Domain
	// Host and Port are the control plane's.
	Host string
	Port uint16
	// TLS is absent for the plaintext port.
	TLS model.Optional[BootstrapTLS]
	// StateOfTheWorld and Admin are for Envoy only.
	StateOfTheWorld bool
	Admin           netip.AddrPort
}

// BootstrapTLS says with which files a client checks the control plane, and proves its own identity.
type BootstrapTLS struct {
	ServerName string
	RootsFile  string
	// Exactly one is set: a file with a certificate chain and its key, or one with a token.
	ClientFile, TokenFile string
	// Dir is where the files of [Bootstrap.SecretFiles] will be.
	Dir string
}

// Envoy builds the bootstrap of a stock Envoy.
func (b Bootstrap) Envoy() *bootstrapv3.Bootstrap {
	protocol := corev3.ApiConfigSource_DELTA_GRPC
	if b.StateOfTheWorld {
		protocol = corev3.ApiConfigSource_GRPC
	}
	ads := grpcSource(xdsCluster, protocol)
	// By default Envoy backs off for up to 30 seconds, and a VM's entry is kept for only 10.
	ads.GrpcServices[0].GetEnvoyGrpc().RetryPolicy = &corev3.RetryPolicy{
		RetryBackOff: &corev3.BackoffStrategy{BaseInterval: durationpb.New(250 * time.Millisecond), MaxInterval: durationpb.New(4 * time.Second)},
	}
	bootstrap := &bootstrapv3.Bootstrap{
		Node:             b.Node.message(b.Domain),
		DynamicResources: &bootstrapv3.Bootstrap_DynamicResources{AdsConfig: ads, CdsConfig: fromADS(), LdsConfig: fromADS()},
		StaticResources:  &bootstrapv3.Bootstrap_StaticResources{Clusters: []*clusterv3.Cluster{b.xdsCluster()}},
		LayeredRuntime: &bootstrapv3.LayeredRuntime{Layers: []*bootstrapv3.RuntimeLayer{{
			Name: "fairlead",
			LayerSpecifier: &bootstrapv3.RuntimeLayer_StaticLayer{StaticLayer: &structpb.Struct{Fields: map[string]*structpb.Value{
				// Admission accepts expressions up to this size, as Istio does. Envoy's own limit is 100.
				"re2.max_program_size.error_level": structpb.NewNumberValue(32768),
			}}},
		}}},
	}
	if b.Admin.IsValid() {
		bootstrap.Admin = &bootstrapv3.Admin{Address: addressOf(b.Admin.Addr().String(), uint32(b.Admin.Port()))}
	}
	if b.Node.Group != "" {
		bootstrap.HdsConfig = grpcSource(xdsCluster, corev3.ApiConfigSource_GRPC)
	}
	return bootstrap
}

func (b Bootstrap) xdsCluster() *clusterv3.Cluster {
	c := model.Cluster{
		Name: xdsCluster, Protocol: model.TCP, Pool: model.Pool{ConnectTimeout: 5 * time.Second}, DNSRefresh: 5 * time.Second,
		Endpoints: model.ListOf(model.Endpoint{Address: b.Host, Port: uint32(b.Port), Weight: 1, Healthy: true}),
	}
	if _, err := netip.ParseAddr(b.Host); err != nil {
		c.Resolution = model.DNS
	}
	cluster := Dialect{}.Cluster(c)
	options := &httpv3.HttpProtocolOptions{
		// One stream to a connection, so that each proves itself with the credentials that are on disk now.
		CommonHttpProtocolOptions: &corev3.HttpProtocolOptions{MaxRequestsPerConnection: wrapperspb.UInt32(1)},
		UpstreamProtocolOptions: &httpv3.HttpProtocolOptions_ExplicitHttpConfig_{ExplicitHttpConfig: &httpv3.HttpProtocolOptions_ExplicitHttpConfig{
			ProtocolConfig: &httpv3.HttpProtocolOptions_ExplicitHttpConfig_Http2ProtocolOptions{Http2ProtocolOptions: &corev3.Http2ProtocolOptions{
				// Pings find a replica that went away without closing the connection.
				ConnectionKeepalive: &corev3.KeepaliveSettings{Interval: durationpb.New(30 * time.Second), Timeout: durationpb.New(10 * time.Second)},
			}},
		}},
	}
	if b.Node.Group != "" {
		// A VM's health must reach the replica that has its ADS stream, so behind a load balancer the two share a connection.
		options.CommonHttpProtocolOptions = &corev3.HttpProtocolOptions{MaxConnectionDuration: durationpb.New(time.Hour)}
	}
	if t := b.TLS.Value; b.TLS.Set {
		context := &tlsv3.CommonTlsContext{
			AlpnProtocols: []string{"h2"}, TlsParams: tlsParameters(model.TLSParameters{MinVersion: 12, MaxVersion: 13}),
		}
		// Every workload's certificate leads to the same roots. Only the name sets the control plane apart.
		validateWith(context, t.secretFile(rootsSecret), &tlsv3.CertificateValidationContext{
			MatchTypedSubjectAltNames: peerMatchers(model.ListOf(t.ServerName)),
		})
		if t.TokenFile != "" {
			options.HttpFilters = bearerFilters(t.secretFile(credentialSecret))
		} else {
			context.TlsCertificateSdsSecretConfigs = []*tlsv3.SdsSecretConfig{t.secretFile(credentialSecret)}
		}
		cluster.TransportSocket = tlsSocket(&tlsv3.UpstreamTlsContext{CommonTlsContext: context, Sni: t.ServerName})
	}
	cluster.TypedExtensionProtocolOptions = httpOptions(options)
	return cluster
}

func bearerFilters(token *tlsv3.SdsSecretConfig) []*hcmv3.HttpFilter {
	return []*hcmv3.HttpFilter{
		httpFilter("envoy.filters.http.credential_injector", &injectorv3.CredentialInjector{
			Overwrite: true,
			Credential: &corev3.TypedExtensionConfig{
				Name:        "envoy.http.injected_credentials.generic",
				TypedConfig: pack(&genericv3.Generic{Credential: token, HeaderValuePrefix: "Bearer "}),
			},
		}),
		httpFilter("envoy.filters.http.upstream_codec", &codecv3.UpstreamCodec{}),
	}
}

const (
	rootsSecret      = "xds-roots"
	credentialSecret = "xds-credential"
)

func (t BootstrapTLS) secretFile(name string) *tlsv3.SdsSecretConfig {
	return &tlsv3.SdsSecretConfig{Name: name, SdsConfig: &corev3.ConfigSource{
		ResourceApiVersion: corev3.ApiVersion_V3,
		ConfigSourceSpecifier: &corev3.ConfigSource_PathConfigSource{
			PathConfigSource: &corev3.PathConfigSource{Path: path.Join(t.Dir, name+".yaml")},
		},
	}}
}

// SecretFiles returns, by name, the files that an Envoy bootstrap with TLS refers to. They hold only paths.
// Envoy rereads a credential only if it came by SDS, and takes one secret from a file.
func (b Bootstrap) SecretFiles() map[string]*discoveryv3.DiscoveryResponse {
	t := b.TLS.Value
	credential := certificateSecret(credentialSecret, fromFile(t.ClientFile), fromFile(t.ClientFile))
	if t.TokenFile != "" {
		credential.Type = &tlsv3.Secret_GenericSecret{GenericSecret: &tlsv3.GenericSecret{Secret: fromFile(t.TokenFile)}}
	}
	files := map[string]*discoveryv3.DiscoveryResponse{}
	for _, secret := range []*tlsv3.Secret{credential, trustSecret(rootsSecret, fromFile(t.RootsFile), nil)} {
		files[secret.GetName()+".yaml"] = &discoveryv3.DiscoveryResponse{Resources: []*anypb.Any{pack(secret)}}
	}
	return files
}

// GRPC builds the JSON bootstrap of a gRPC process. ServerListeners starts the names of its servers' listeners.
func (b Bootstrap) GRPC(serverListeners string) ([]byte, error) {
	type object = map[string]any
	channel, bootstrap := object{"type": "insecure"}, object{"server_listener_resource_name_template": serverListeners + "%s"}
	if t := b.TLS.Value; b.TLS.Set {
		files := object{
			"ca_certificate_file": t.RootsFile, "certificate_file": t.ClientFile, "private_key_file": t.ClientFile, "refresh_interval": "60s",
		}
		channel = object{"type": "tls", "config": files}
		bootstrap["certificate_providers"] = object{certificateProvider: object{"plugin_name": "file_watcher", "config": files}}
		b.Node.Traits.Credentials = model.AgentCredentials
	}
	node, err := protojson.Marshal(b.Node.message(b.Domain))
	if err != nil {
		return nil, err
	}
	bootstrap["node"] = json.RawMessage(node)
	bootstrap["xds_servers"] = []object{{
		"server_uri": net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))), "channel_creds": []object{channel}, "server_features": []string{"xds_v3"},
	}}
	return json.MarshalIndent(bootstrap, "", "  ")
}
