package ingress

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// Backends gives the mesh's clusters as one gateway sees them, with DestinationRules and mutual TLS applied.
type Backends interface {
	Cluster(host model.Host, port uint32) (_ model.Cluster, exists bool)
}

// nginxConnectTimeout is the default of proxy-connect-timeout.
const nginxConnectTimeout = 5 * time.Second

// errLoading keeps a cluster from naming a Secret that may turn out to be missing. While a cluster waits
// for one, Envoy acknowledges no others.
var errLoading = errors.New("a Secret is being read")

// resolve finds the cluster of a Service's port.
func (b *builder) resolve(namespace string, ref backendRef) (model.Cluster, error) {
	host, named := b.options.Domain.ServiceHost(namespace, ref.service), object.Service.Ref(namespace, ref.service)
	// A ServiceEntry, which anyone may write, must not stand in for a Service that is missing.
	services := b.registry.ServicesOf(b.r, host)
	if len(services) == 0 && b.partial {
		return b.external(host, ref.port, model.HTTP)
	}
	if len(services) == 0 || services[0].Origin.Ref != named {
		return model.Cluster{}, fmt.Errorf("%s does not exist", named)
	}
	service := services[0]
	port, found := service.Port(ref.port)
	for _, candidate := range service.Ports.Items() {
		if ref.portName != "" && candidate.Name == ref.portName {
			port, found = candidate, true
		}
	}
	if service.Resolution == model.Alias && (found || ref.portName == "") {
		return b.external(service.AliasOf, cmp.Or(port.Target, port.Number, ref.port), port.Protocol)
	}
	if !found {
		return model.Cluster{}, fmt.Errorf("%s has no TCP port %s", named, cmp.Or(ref.portName, fmt.Sprint(ref.port)))
	}
	cluster, visible := b.backends.Cluster(host, port.Number)
	if !visible {
		return model.Cluster{}, fmt.Errorf("%s is not exported to the gateway", named)
	}
	return cluster, nil
}

// external returns the mesh's cluster for a name if it has one, and otherwise one that asks DNS.
func (b *builder) external(host model.Host, port uint32, protocol model.Protocol) (model.Cluster, error) {
	if strings.HasSuffix(string(host), ".svc") {
		host += model.Host("." + b.options.Domain)
	}
	if cluster, known := b.backends.Cluster(host, port); known {
		return cluster, nil
	}
	if !isRemote(host) {
		return model.Cluster{}, fmt.Errorf("%s is not the name or address of another machine", host)
	}
	if slices.Contains(adminPorts, port) {
		return model.Cluster{}, fmt.Errorf("port %d is that of a proxy's admin interface, and %s may resolve to the gateway itself", port, host)
	}
	return variant(model.Cluster{
		Name: model.OutboundClusterName(host, port, ""), Protocol: protocol, Resolution: model.DNS, DNSRefresh: 30 * time.Second,
		Endpoints: model.ListOf(model.Endpoint{Address: string(host), Port: port, Weight: 1, Healthy: true}),
		Pool:      model.Pool{ConnectTimeout: nginxConnectTimeout},
	}, protocol), nil
}

// adminPorts are where Envoy and Istio's agent take orders from loopback, to which anyone can point a name.
var adminPorts = []uint32{15000, 15004, 15020}

// isRemote keeps an Ingress from publishing the gateway's own admin port, or what only its link can reach.
func isRemote(host model.Host) bool {
	if address, err := netip.ParseAddr(string(host)); err == nil {
		return address.IsGlobalUnicast() && address.Zone() == ""
	}
	// Resolvers read a name that ends in a number as an address.
	last := host[strings.LastIndex(string(host), ".")+1:]
	return isName(string(host)) && last != "localhost" && last[0] > '9'
}

// overrides are the ways in which annotations change a cluster.
type overrides struct {
	protocol       model.Protocol
	followClient   bool
	connectTimeout time.Duration
	algorithm      model.Algorithm
	tls            model.ClientTLS
}

// override returns a cluster of its own, unless nothing changes.
func (o overrides) override(base model.Cluster) model.Cluster {
	c := base
	if o.protocol != model.Sniffed {
		c.Protocol, c.Pool.UseClientProtocol, c.Pool.UpgradeToHTTP2 = o.protocol, o.followClient, false
	} else if c.Protocol == model.Sniffed {
		c.Protocol = model.HTTP // An ExternalName's port, which the mesh has not settled.
	}
	c.Pool.ConnectTimeout = cmp.Or(o.connectTimeout, c.Pool.ConnectTimeout)
	if o.algorithm != model.DefaultAlgorithm {
		c.Balancer = model.Balancer{Algorithm: o.algorithm}
	}
	if c.TLS = cmp.Or(o.tls, c.TLS); c == base {
		return base
	}
	return variant(c, o)
}

// variant names a cluster for what it is made from, so that equal ones are shared and no edit elsewhere renames it.
func variant(c model.Cluster, settings any) model.Cluster {
	digest := sha256.Sum256(fmt.Appendf(nil, "%s %+v", c.Name, settings))
	parts := strings.Split(c.Name, "|")
	parts[2] = fmt.Sprintf("ingress.%x", digest[:12]) // No subset's name has a dot.
	c.Name = strings.Join(parts, "|")
	return c
}

// cluster returns the cluster of a rule that m has, with the settings of main. They differ for a canary.
func (b *builder) cluster(m member, r rule, main member, balance balancing) (_ model.Cluster, usable bool) {
	if r.backend == (backendRef{}) {
		return model.Cluster{}, false // Parsing has reported it.
	}
	o := overrides{protocol: main.protocol, followClient: main.followClient, connectTimeout: main.connectTimeout, algorithm: balance.algorithm}
	if main.class.nginxDefaults {
		o.connectTimeout = cmp.Or(o.connectTimeout, nginxConnectTimeout)
	}
	base, err := b.resolve(m.Namespace, r.backend)
	if err == nil && main.tls.enabled {
		o.tls, err = b.backendTLS(main, base)
	}
	if err != nil {
		if !errors.Is(err, errLoading) {
			b.warn(b.r, m.Ref, r.field, "the path answers 503: %v", err)
		}
		return model.Cluster{}, false
	}
	return b.use(o.override(base)), true
}

func (b *builder) backendTLS(m member, base model.Cluster) (model.ClientTLS, error) {
	if decidesTLS(base) {
		if m.tls.secret != "" {
			return model.ClientTLS{}, errors.New("both a DestinationRule and proxy-ssl-secret set the backend's TLS")
		}
		return model.ClientTLS{}, nil
	}
	tls := unverifiedTLS(m.tls.serverName)
	if m.tls.secret == "" {
		return tls, nil
	}
	secret, err := b.secret(m, m.tls.secret)
	if secret == nil {
		return tls, cmp.Or(err, errLoading)
	}
	if secret.Key != "" || !m.tls.verify { // It may hold only roots.
		if tls.Material.Secret, err = b.useCertificate(m, m.tls.secret); err != nil {
			return tls, err
		}
	}
	if m.tls.verify {
		host := base.Name[strings.LastIndex(base.Name, "|")+1:]
		tls.SkipVerify, tls.ServerName, tls.Material.MaxChain = false, cmp.Or(tls.ServerName, host), m.tls.intermediates+1
		tls.Material.TrustSecret, err = b.useRoots(m, m.tls.secret)
	}
	return tls, err
}

// decidesTLS reports whether a DestinationRule has chosen the cluster's TLS, which no annotation may weaken.
func decidesTLS(c model.Cluster) bool {
	return c.TLS.Mode == model.MeshTLS || c.TLS.Mode == model.OwnTLS
}

// unverifiedTLS is nginx's default.
func unverifiedTLS(serverName string) model.ClientTLS {
	return model.ClientTLS{Mode: model.OwnTLS, SkipVerify: true, ServerName: serverName, Parameters: model.TLSParameters{MinVersion: 12, MaxVersion: 13}}
}

func (b *builder) authCluster(s authService, ruleHost model.Host) (model.Cluster, error) {
	host := model.Host(s.host)
	if host == "$host" {
		// A client must not choose who judges it.
		if host = ruleHost; host.IsWildcard() {
			return model.Cluster{}, errors.New("$host can be the URL's host only in a rule for one host")
		}
	}
	base, err := b.external(host, s.port, model.HTTP)
	if err != nil {
		return model.Cluster{}, err
	}
	var o overrides
	if s.secure && !decidesTLS(base) {
		o.tls = unverifiedTLS(string(host))
	}
	return b.use(o.override(base)), nil
}

func (b *builder) use(cluster model.Cluster) model.Cluster {
	b.clusters[cluster.Name] = cluster
	return cluster
}
