package mesh

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	security "istio.io/api/security/v1beta1"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/store"
)

const defaultKeySetTimeout = 5 * time.Second

func (b *guardBuilder) tokenRules(policies []attached[*security.RequestAuthentication]) model.List[model.TokenRule] {
	var rules []model.TokenRule
	for _, policy := range policies {
		for _, rule := range b.convertTokenRules(b.r, policy.Config) {
			if policy.forWaypoint {
				rule.Keys = model.KeySet{}
			} else if rule.Keys.URL != "" {
				rule.Keys = b.reach(policy.Ref, rule.Keys)
			}
			rules = append(rules, rule)
		}
	}
	return model.ListOf(rules...)
}

// convertTokenRules gives no keys to a rule that it cannot follow, which then refuses all of its tokens.
func (m *Mesh) convertTokenRules(r incremental.Reader, policy *store.RequestAuthentication) (rules []model.TokenRule) {
	for i, spec := range policy.Spec.GetJwtRules() {
		path := fmt.Sprintf("spec.jwtRules[%d]", i)
		rule := model.TokenRule{Issuer: spec.GetIssuer(), Required: requiresToken(spec)}
		if !slices.ContainsFunc([]string{".fromHeaders", ".fromParams", ".fromCookies", ".outputPayloadToHeader", ".outputClaimToHeaders"},
			func(field string) bool { return policy.Faulty(path + field) }) {
			// Even a rule without keys must find its tokens, and clear the headers that backends trust.
			rule.Headers = model.MapList(spec.GetFromHeaders(), func(h *security.JWTHeader) model.Pair {
				return model.Pair{Key: h.GetName(), Value: h.GetPrefix()}
			})
			rule.Parameters, rule.Cookies = model.ListOf(spec.GetFromParams()...), model.ListOf(spec.GetFromCookies()...)
			rule.Forward, rule.PayloadHeader = spec.GetForwardOriginalToken(), spec.GetOutputPayloadToHeader()
			rule.ClaimHeaders = model.MapList(spec.GetOutputClaimToHeaders(), func(c *security.ClaimToHeader) model.Pair {
				return model.Pair{Key: c.GetHeader(), Value: c.GetClaim()}
			})
		}
		switch {
		case policy.Faulty(path) || policy.FaultyOutside("spec.jwtRules"):
			m.warn(r, policy.Ref, path, "the rule is invalid, so its tokens are refused")
		case spec.GetJwks() == "" && spec.GetJwksUri() == "":
			m.warn(r, policy.Ref, path, "the issuer's keys are not found by OpenID discovery, so its tokens are refused: set jwksUri")
		default:
			rule.Audiences = model.ListOf(spec.GetAudiences()...)
			rule.Keys = model.KeySet{Inline: spec.GetJwks(), URL: spec.GetJwksUri(), Timeout: cmp.Or(spec.GetTimeout().AsDuration(), defaultKeySetTimeout)}
			lists := append([]string{"permission", "scope"}, spec.GetSpaceDelimitedClaims()...)
			rule.ListClaims = model.ListOf(slices.Compact(slices.Sorted(slices.Values(lists)))...)
		}
		rules = append(rules, rule)
	}
	return rules
}

func requiresToken(rule *security.JWTRule) bool {
	return rule.GetPresence() != security.JWTRule_OPTIONAL
}

// reach gives a key set the cluster through which the proxy fetches it: like that of the mesh's service of that name,
// with its DestinationRule, or else by DNS. An https URL always gets TLS, by default verified by the system's roots.
func (b *guardBuilder) reach(policy model.Ref, keys model.KeySet) model.KeySet {
	location, err := url.Parse(keys.URL)
	if err != nil {
		return model.KeySet{}
	}
	host, secure := model.HostOf(location.Hostname()), location.Scheme == "https"
	port, _ := strconv.ParseUint(location.Port(), 10, 16)
	if port = cmp.Or(port, 80); secure && location.Port() == "" {
		port = 443
	}
	_, err = netip.ParseAddr(string(host))
	isName := err != nil

	service, cluster, exists := b.keyServer(policy, host, uint32(port))
	if !exists || service.Resolution == model.OriginalDestination && !service.Kubernetes {
		settings := b.meshSettings(b.r)
		cluster = model.Cluster{
			Endpoints: model.ListOf(model.Endpoint{Address: string(host), Port: uint32(port), Weight: 1, Healthy: true}),
			Pool:      settings.pool, TLS: cluster.TLS,
		}
		if isName {
			cluster.Resolution, cluster.DNSRefresh = model.DNS, settings.dnsRefresh
		}
	}
	if secure && cluster.TLS.Mode != model.OwnTLS {
		cluster.TLS = model.ClientTLS{
			Mode: model.OwnTLS, Peers: model.ListOf(string(host)), Parameters: model.TLSParameters{MinVersion: 12, MaxVersion: 13},
		}
		if isName {
			cluster.TLS.ServerName = string(host)
		}
	}
	if secure || !cluster.Protocol.IsHTTP() {
		cluster.Protocol, cluster.Pool.UpgradeToHTTP2 = model.HTTP, false
	}
	cluster.Name = fmt.Sprintf("jwks|%d|%s|%s", port, location.Scheme, host)
	b.clusters[cluster.Name] = cluster
	keys.URL, keys.Cluster = location.String(), cluster.Name
	return keys
}

// keyServer finds the mesh's service for a key set's host. Any namespace can write a ServiceEntry for any host, and
// turn off the check of its certificate. So only the workload's own and the root namespace may say where keys come from.
func (b *guardBuilder) keyServer(policy model.Ref, host model.Host, port uint32) (model.Service, model.Cluster, bool) {
	service, cluster, exists := b.serviceCluster(b.key.namespace, host, port)
	if service.Resolution == model.Alias {
		service, _, _ = b.serviceCluster(b.key.namespace, service.AliasOf, port)
	}
	owner := service.Origin.Namespace
	if exists && !service.Kubernetes && owner != b.key.namespace && owner != b.meshSettings(b.r).rootNamespace {
		b.warn(b.r, policy, "spec.jwtRules", "some proxies find %s by DNS: %s is neither in their namespace nor in the root namespace",
			host, service.Origin.Ref)
		return model.Service{}, model.Cluster{}, false
	}
	return service, cluster, exists
}

// unverifiable stands in for token rules on a gRPC server, which cannot verify any.
func (b *guardBuilder) unverifiable(policies []attached[*security.RequestAuthentication]) []model.Check {
	var rules []model.Rule
	for _, policy := range policies {
		if slices.ContainsFunc(policy.Spec.GetJwtRules(), requiresToken) {
			b.warn(b.r, policy.Ref, "spec.jwtRules", "proxyless gRPC servers cannot verify the required token, so they deny all calls")
			rules = append(rules, model.Rule{Name: policy.String()})
			continue
		}
		b.warn(b.r, policy.Ref, "spec.jwtRules", "proxyless gRPC servers cannot verify tokens, so their callers have no request principal")
		// The server would believe that these headers came from a verified token.
		var forged []model.Condition
		for _, rule := range b.convertTokenRules(b.r, policy.Config) {
			for _, header := range append([]model.Pair{{Key: rule.PayloadHeader}}, rule.ClaimHeaders.Items()...) {
				if name := strings.ToLower(header.Key); name != "" && !hiddenByGRPC(name) {
					forged = append(forged, matching(model.Header, model.Pattern{}, name))
				}
			}
		}
		if len(forged) > 0 {
			rules = append(rules, model.Rule{Name: policy.String(), From: anyOf(forged...)})
		}
	}
	if len(rules) == 0 {
		return nil
	}
	return []model.Check{{Action: model.Deny, Rules: model.ListOf(rules...)}}
}
