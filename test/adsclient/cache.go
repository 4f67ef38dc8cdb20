package adsclient

import (
	"fmt"
	"hash/maphash"
	"slices"
	"sync"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// Cache lets many clients decode each distinct resource once and hold it by reference. It never forgets one.
type Cache struct {
	seed maphash.Seed

	mu        sync.RWMutex
	resources map[contentKey]*resource
	names     [typeCount]map[string]*name
	hostNames map[string][]*name // by domain: the virtual hosts that have ever had it
}

// contentKey stands for a resource's bytes. At 64 bits, a collision is too unlikely to be worth keeping them.
type contentKey struct {
	hash     uint64
	typ      Type
	envelope envelope
}

// envelope is what a resource's bytes are wrapped in.
type envelope int

const (
	inAny envelope = iota
	inDeltaResource
	inRouteTable
)

// NewCache returns an empty cache.
func NewCache() *Cache {
	c := &Cache{seed: maphash.MakeSeed(), resources: map[contentKey]*resource{}, hostNames: map[string][]*name{}}
	for t := range typeCount {
		c.names[t] = map[string]*name{}
	}
	return c
}

// lookup returns nil for a name that no client has met.
func (c *Cache) lookup(t Type, text string) *name {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.names[t][text]
}

func (c *Cache) intern(t Type, text string) *name {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.names[t][text]
	if n == nil {
		n = &name{text: text, slot: len(c.names[t])}
		c.names[t][text] = n
	}
	return n
}

func (c *Cache) hostsWithDomain(domain string) []*name {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.hostNames[domain]
}

// resource decodes data unless it has been seen before. It keeps no reference to data.
func (c *Cache) resource(t Type, e envelope, data []byte) (*resource, error) {
	key := contentKey{maphash.Bytes(c.seed, data), t, e}
	c.mu.RLock()
	r := c.resources[key]
	c.mu.RUnlock()
	if r != nil {
		return r, nil
	}
	r, err := c.decode(t, e, data)
	if err != nil {
		return nil, fmt.Errorf("%s resource: %w", t, err)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if first := c.resources[key]; first != nil {
		return first, nil // clients compare resources by address
	}
	c.resources[key] = r
	if host, ok := r.message.(*routev3.VirtualHost); ok {
		for _, domain := range host.GetDomains() {
			if !slices.Contains(c.hostNames[domain], r.name) {
				c.hostNames[domain] = append(c.hostNames[domain], r.name)
			}
		}
	}
	return r, nil
}

func (c *Cache) decode(t Type, e envelope, data []byte) (*resource, error) {
	wrapper, err := unwrap(t, e, data)
	if err != nil {
		return nil, err
	}
	r := &resource{version: wrapper.GetVersion()}
	data = wrapper.GetResource().GetValue()
	if t == RDS {
		if data, err = c.takeHosts(r, data); err != nil {
			return nil, err
		}
	}
	message, text, needs, err := decodeMessage(t, data)
	if err != nil {
		return nil, err
	}
	if e == inDeltaResource && wrapper.GetName() != text {
		return nil, fmt.Errorf("%q was sent under the name %q", text, wrapper.GetName())
	}
	r.message, r.name = message, c.intern(t, text)
	for _, need := range needs {
		r.needs = append(r.needs, c.intern(t.needed(), need))
	}
	if t == CDS {
		canonical, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
		if err != nil {
			return nil, err
		}
		r.digest = maphash.Bytes(c.seed, canonical)
	}
	if table, ok := message.(*routev3.RouteConfiguration); ok {
		r.usesVHDS = table.GetVhds() != nil
	}
	if t == VHDS && e == inDeltaResource {
		r.table = c.intern(RDS, tableOf(text))
	}
	return r, nil
}

func unwrap(t Type, e envelope, data []byte) (*discoveryv3.Resource, error) {
	wrapper := &discoveryv3.Resource{Resource: new(anypb.Any)}
	var err error
	switch e {
	case inRouteTable:
		wrapper.Resource.Value = data
		return wrapper, nil
	case inDeltaResource:
		err = proto.Unmarshal(data, wrapper)
	case inAny:
		err = proto.Unmarshal(data, wrapper.GetResource())
	}
	if url := wrapper.GetResource().GetTypeUrl(); err == nil && url != typeURLs[t] {
		err = fmt.Errorf("its type is %q", url)
	}
	return wrapper, err
}

// takeHosts moves the virtual hosts of an encoded route table into table, and returns the other fields.
func (c *Cache) takeHosts(table *resource, data []byte) (rest []byte, err error) {
	const virtualHosts protowire.Number = 2
	table.hostByName = map[*name]*resource{}
	err = scan(data, func(f field) error {
		if f.number != virtualHosts {
			rest = append(rest, f.encoded...)
			return nil
		}
		host, err := c.resource(VHDS, inRouteTable, f.value)
		if err != nil {
			return err
		}
		table.hosts = append(table.hosts, host)
		table.hostByName[host.name] = host
		return nil
	})
	return rest, err
}
