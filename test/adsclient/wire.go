package adsclient

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
)

// Response is a message from the server.
type Response struct {
	Type    Type
	Removed []string // delta only
	Size    int      // of the encoded message, in bytes
	At      time.Time

	version, nonce string
	resources      []*resource
}

// Names returns the names of the resources in the response, wanted or not.
func (r Response) Names() []string {
	names := make([]string, len(r.resources))
	for i, resource := range r.resources {
		names[i] = resource.name.text
	}
	return names
}

func (r Response) String() string {
	return fmt.Sprintf("%s %q, removing %q", r.Type, r.Names(), r.Removed)
}

// Field numbers, which DiscoveryResponse and DeltaDiscoveryResponse share but for the last.
const (
	versionField   protowire.Number = 1
	resourcesField protowire.Number = 2
	typeURLField   protowire.Number = 4
	nonceField     protowire.Number = 5
	removedField   protowire.Number = 6
)

// codec writes requests as protobuf and reads responses through the cache, so known resources cost one hash.
type codec struct {
	encoding.CodecV2
	cache *Cache
	delta bool
}

func newCodec(cache *Cache, delta bool) codec {
	return codec{encoding.GetCodecV2(grpcproto.Name), cache, delta}
}

// gRPC's own pool clears each buffer that it hands out.
var scratchBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (c codec) Unmarshal(data mem.BufferSlice, into any) error {
	response := into.(*Response)
	response.At, response.Size = time.Now(), data.Len()
	if len(data) == 1 {
		return c.parse(data[0].ReadOnlyData(), response)
	}
	scratch := scratchBuffers.Get().(*[]byte)
	defer scratchBuffers.Put(scratch)
	*scratch = slices.Grow((*scratch)[:0], response.Size)[:response.Size]
	data.CopyTo(*scratch)
	return c.parse(*scratch, response)
}

func (c codec) parse(data []byte, response *Response) error {
	// The type may come after the resources, so they wait for a second pass.
	var url string
	count := 0
	err := scan(data, func(f field) error {
		switch f.number {
		case versionField:
			response.version = string(f.value)
		case resourcesField:
			count++
		case typeURLField:
			url = string(f.value)
		case nonceField:
			response.nonce = string(f.value)
		case removedField:
			if c.delta {
				response.Removed = append(response.Removed, string(f.value))
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if response.Type = Type(slices.Index(typeURLs[:], url)); response.Type < 0 {
		return fmt.Errorf("a response has the type %q", url)
	}
	envelope := inAny
	if c.delta {
		envelope = inDeltaResource
	}
	response.resources = make([]*resource, 0, count)
	return scan(data, func(f field) error {
		if f.number != resourcesField {
			return nil
		}
		r, err := c.cache.resource(response.Type, envelope, f.value)
		response.resources = append(response.resources, r)
		return err
	})
}

type field struct {
	number  protowire.Number
	encoded []byte // with its tag
	value   []byte // if it is length-delimited
}

// scan visits the top-level fields of a message without copying them.
func scan(data []byte, visit func(field) error) error {
	for len(data) > 0 {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return protowire.ParseError(size)
		}
		f := field{number: number, encoded: data[:size]}
		if kind == protowire.BytesType {
			f.value, _ = protowire.ConsumeBytes(data[protowire.SizeTag(number):])
		}
		if err := visit(f); err != nil {
			return err
		}
		data = data[size:]
	}
	return nil
}
