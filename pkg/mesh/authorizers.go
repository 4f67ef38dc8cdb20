package mesh

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	meshconfig "istio.io/api/mesh/v1alpha1"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/store"
	"fairlead/pkg/validation"
)

const defaultAuthorizerTimeout = 10 * time.Minute

// provider is an authorizer of the mesh's settings, whose service is still to be found.
type provider struct {
	model.Authorizer
	// namespace is empty unless the settings say whose service is meant.
	namespace string
	port      uint32
}

// providerSpec is what the providers of both protocols have.
type providerSpec interface {
	GetService() string
	GetPort() uint32
	GetTimeout() *durationpb.Duration
	GetFailOpen() bool
	GetStatusOnError() string
	GetClearRouteCache() bool
	GetIncludeRequestBodyInCheck() *meshconfig.MeshConfig_ExtensionProvider_EnvoyExternalAuthorizationRequestBody
}

// readProviders converts the extension providers that authorize. It leaves out, and reports, all others.
func (m *Mesh) readProviders(r incremental.Reader, config *store.MeshConfig) model.List[provider] {
	var providers []provider
	for i, spec := range config.Spec.GetExtensionProviders() {
		path := "data.mesh.extensionProviders[" + strconv.Itoa(i) + "]"
		if spec.GetEnvoyExtAuthzHttp() == nil && spec.GetEnvoyExtAuthzGrpc() == nil {
			m.warn(r, config.Ref, path, "this provider has no effect: only envoyExtAuthzHttp and envoyExtAuthzGrpc do")
		} else if err := validation.CheckAuthorizer(spec); err != nil {
			m.warn(r, config.Ref, path, "this provider is left out: %v", err)
		} else if slices.ContainsFunc(providers, func(p provider) bool { return p.Name == spec.GetName() }) {
			m.warn(r, config.Ref, path, "this provider is left out: an earlier one has its name")
		} else {
			providers = append(providers, convertProvider(spec))
		}
	}
	return model.ListOf(providers...)
}

func convertProvider(spec *meshconfig.MeshConfig_ExtensionProvider) provider {
	http := spec.GetEnvoyExtAuthzHttp()
	var common providerSpec = http
	if http == nil {
		common = spec.GetEnvoyExtAuthzGrpc()
	}
	namespace, host, qualified := strings.Cut(common.GetService(), "/")
	if !qualified {
		namespace, host = "", namespace
	}
	headers := func(names ...[]string) model.List[model.Pattern] {
		return model.MapList(slices.Concat(names...), func(name string) model.Pattern { return patternOf(strings.ToLower(name)) })
	}
	status, _ := strconv.ParseUint(common.GetStatusOnError(), 10, 16)
	body := common.GetIncludeRequestBodyInCheck()
	return provider{namespace: namespace, port: common.GetPort(), Authorizer: model.Authorizer{
		Name: spec.GetName(), Cluster: "authorizer|" + spec.GetName(), Host: model.HostOf(host), GRPC: http == nil,
		Timeout:  cmp.Or(common.GetTimeout().AsDuration(), defaultAuthorizerTimeout),
		FailOpen: common.GetFailOpen(), ErrorStatus: uint32(status), Reroute: common.GetClearRouteCache(),
		Body:       model.BodyLimit{Bytes: body.GetMaxRequestBytes(), Truncate: body.GetAllowPartialMessage(), Raw: body.GetPackAsBytes()},
		PathPrefix: http.GetPathPrefix(), AddedHeaders: model.PairsOf(http.GetIncludeAdditionalHeadersInCheck()),
		//nolint:staticcheck // Users still write the second.
		ToService:       headers(http.GetIncludeRequestHeadersInCheck(), http.GetIncludeHeadersInCheck()),
		ToBackend:       headers(http.GetHeadersToUpstreamOnAllow()),
		ToAllowedClient: headers(http.GetHeadersToDownstreamOnAllow()),
		ToDeniedClient:  headers(http.GetHeadersToDownstreamOnDeny()),
	}}
}

func (m *Mesh) providerOf(r incremental.Reader, policy *store.AuthorizationPolicy) (provider, bool) {
	name := policy.Spec.GetProvider().GetName()
	for _, p := range m.meshSettings(r).providers.Items() {
		if p.Name == name {
			return p, true
		}
	}
	m.warn(r, policy.Ref, "spec.provider.name",
		"the mesh's extensionProviders have no usable authorizer %q, so the calls that match are denied", name)
	return provider{}, false
}

// authorizer returns a policy's authorizer, and adds its cluster.
func (b *guardBuilder) authorizer(policy *store.AuthorizationPolicy) (model.Authorizer, bool) {
	p, defined := b.providerOf(b.r, policy)
	if !defined {
		return model.Authorizer{}, false
	}
	service, cluster, exists := b.serviceCluster(cmp.Or(p.namespace, b.key.namespace), p.Host, p.port)
	if !exists || p.namespace != "" && p.namespace != service.Origin.Namespace {
		b.warn(b.r, policy.Ref, "spec.provider.name",
			"some proxies see no service %s with port %d, so they deny the calls that match", p.Host, p.port)
		return model.Authorizer{}, false
	}
	if p.GRPC {
		cluster.Protocol = model.HTTP2
	} else if !cluster.Protocol.IsHTTP() {
		cluster.Protocol = model.HTTP
	}
	cluster.Name, cluster.Pool.UseClientProtocol = p.Cluster, false
	b.clusters[cluster.Name] = cluster
	return p.Authorizer, true
}
