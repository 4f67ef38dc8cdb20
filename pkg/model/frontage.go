package model

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"net/http"
	"net/netip"
	"strings"
)

// Frontage is what one input API asks of a gateway, or a part of that. The inputs meet in [MergeFrontages].
type Frontage struct {
	Chains List[EdgeChain]
	// Hosts have one domain each. Envoy waits for a table's first host, so each table has a "*" in some part.
	Hosts    List[VirtualHost]
	Clusters List[Cluster]
	Secrets  List[Secret]
	// Loading says that a Secret which the rest uses has not been read yet.
	Loading bool
}

// EdgePort is where a gateway listens. Without an address, that is on all of its own.
type EdgePort struct {
	Address netip.Addr
	Number  uint32
}

// Compare orders ports by number and address.
func (p EdgePort) Compare(other EdgePort) int {
	return cmp.Or(cmp.Compare(p.Number, other.Number), p.Address.Compare(other.Address))
}

// PlainTable returns Istio's name for the route table of plaintext HTTP on the port, which all inputs share.
func (p EdgePort) PlainTable() string {
	if p.Address.IsValid() {
		return fmt.Sprintf("http.%d.%s", p.Number, p.Address)
	}
	return fmt.Sprintf("http.%d", p.Number)
}

// EdgeChain is a chain of the listener on a port.
type EdgeChain struct {
	Port EdgePort
	Chain
}

// EdgeShards is the number of parts in which a gateway's hosts are kept, so that a change to one costs a part.
const EdgeShards = 64

// Shard returns the part that has all of the host's chains and virtual hosts.
func (h Host) Shard() int { return int(crc32.ChecksumIEEE([]byte(h)) % EdgeShards) }

// Host returns the server name that the chain takes, which is "*" if it takes any.
func (c *EdgeChain) Host() Host { return cmp.Or(c.Match.ServerName, "*") }

// Split deals the chains and virtual hosts out to their shards, and leaves out the rest.
func (e Frontage) Split() (shards [EdgeShards]Frontage) {
	var chains [EdgeShards][]EdgeChain
	var hosts [EdgeShards][]VirtualHost
	for _, chain := range e.Chains.Items() {
		shard := chain.Host().Shard()
		chains[shard] = append(chains[shard], chain)
	}
	for _, host := range e.Hosts.Items() {
		shard := Host(strings.Trim(host.Domains.Items()[0], "[]")).Shard()
		hosts[shard] = append(hosts[shard], host)
	}
	for i := range shards {
		shards[i] = Frontage{Chains: ListOf(chains[i]...), Hosts: ListOf(hosts[i]...)}
	}
	return shards
}

// MergeFrontages joins parts, of which the earlier takes precedence. Clusters and secrets of one name are equal.
// Overruled is told the position of each part that does not get all that it asks for, and why.
func MergeFrontages(parts []Frontage, overruled func(part int, reason string)) Frontage {
	type chainKey struct {
		port  EdgePort
		match ChainMatch
	}
	type hostKey struct {
		table   string
		domains List[string]
	}
	var (
		chains   keyed[chainKey, EdgeChain]
		hosts    keyed[hostKey, VirtualHost]
		clusters keyed[string, Cluster]
		secrets  keyed[string, Secret]
		loading  bool
	)
	for i, part := range parts {
		for _, chain := range part.Chains.Items() {
			if first := chains.add(chainKey{chain.Port, chain.Match}, chain); first != nil && *first != chain {
				overruled(i, fmt.Sprintf("port %d already serves %s otherwise", chain.Port.Number, chain.Host()))
			}
		}
		for _, host := range part.Hosts.Items() {
			if first := hosts.add(hostKey{host.Table, host.Domains}, host); first != nil {
				if !first.Routes.Empty() && !host.Routes.Empty() {
					overruled(i, fmt.Sprintf("%s already has routes, which come first", host.Name))
				}
				first.Routes, first.RequireTLS = MergeRoutes(first.Routes, host.Routes), first.RequireTLS || host.RequireTLS
			}
		}
		for _, cluster := range part.Clusters.Items() {
			clusters.add(cluster.Name, cluster)
		}
		for _, secret := range part.Secrets.Items() {
			secrets.add(secret.Name, secret)
		}
		loading = loading || part.Loading
	}
	return Frontage{ListOf(chains.values...), ListOf(hosts.values...), ListOf(clusters.values...), ListOf(secrets.values...), loading}
}

// MergeRoutes has lists of routes follow each other, with the first route that takes every request moved last.
func MergeRoutes(parts ...List[Route]) List[Route] {
	if len(parts) == 1 {
		return parts[0]
	}
	var specific, catchAll []Route
	for _, part := range parts {
		for _, route := range part.Items() {
			if !route.Match.TakesAll() {
				specific = append(specific, route)
			} else if catchAll == nil {
				catchAll = append(catchAll, route)
			}
		}
	}
	return ListOf(append(specific, catchAll...)...)
}

// Misdirected returns the route that tells a client to open another connection for its request.
func Misdirected() Route {
	return Route{Name: "misdirected", Respond: Some(Response{Status: http.StatusMisdirectedRequest})}
}

// keyed keeps the first value of each key, in the order of arrival.
type keyed[K comparable, V any] struct {
	values    []V
	positions map[K]int
}

// add returns the value that already has the key, if any.
func (k *keyed[K, V]) add(key K, value V) (first *V) {
	if i, taken := k.positions[key]; taken {
		return &k.values[i]
	}
	if k.positions == nil {
		k.positions = map[K]int{}
	}
	k.positions[key], k.values = len(k.values), append(k.values, value)
	return nil
}
