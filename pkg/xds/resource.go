package xds

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Chunk is part of an encoded message. Protobuf merges concatenated messages, so a large resource
// can be made of chunks that it shares with others.
type Chunk struct {
	data []byte
	sum  [sha256.Size]byte
}

// Encode marshals a message. Equal messages give equal bytes, so replicas agree on versions.
func Encode(message proto.Message) *Chunk {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if err != nil {
		// Only invalid UTF-8 fails, and every input was decoded from text.
		panic(fmt.Errorf("encoding %T: %w", message, err))
	}
	return &Chunk{data: data, sum: sha256.Sum256(data)}
}

// Resource is a named, immutable resource, ready to be written to any number of streams.
type Resource struct {
	name, version string
	// delta and whole are the resource as a record of either form of response. They share their bytes.
	// Both are nil when only the version is known, from a client that reconnected.
	delta, whole []mem.Buffer
	body         []*Chunk
	// needsEndpoints marks a cluster that stays warming until it is sent its endpoints.
	needsEndpoints bool
}

// NewResource makes a resource of the message that the chunks add up to. Its version is their hash.
func NewResource(t Type, name string, chunks ...*Chunk) *Resource {
	return newResource(t, name, versionOf("", chunks...), chunks...)
}

// NewEndpointCluster makes a cluster whose endpoints are the [Endpoint] resource of the same name.
func NewEndpointCluster(name string, cluster *Chunk) *Resource {
	r := NewResource(Cluster, name, cluster)
	r.needsEndpoints = true
	return r
}

// hostlessPrefix starts the version of a hostless table, so that a client which reconnects shows that it has one.
const hostlessPrefix = "vhds-"

// NewHostlessTable makes a route table whose hosts are [VirtualHost] resources.
func NewHostlessTable(name string, table *Chunk) *Resource {
	return newResource(Route, name, hostlessPrefix+versionOf("", table), table)
}

func (r *Resource) hostless() bool { return strings.HasPrefix(r.version, hostlessPrefix) }

// NewEndpoints makes the endpoints of a cluster. Their version covers the cluster's, so a client that
// lost its stream between a changed cluster and its endpoints gets them when it reconnects.
func NewEndpoints(cluster *Resource, assignment *Chunk) *Resource {
	return newResource(Endpoint, cluster.name, versionOf(cluster.version, assignment), assignment)
}

func versionOf(salt string, chunks ...*Chunk) string {
	hash := sha256.New()
	hash.Write([]byte(salt))
	for _, chunk := range chunks {
		hash.Write(chunk.sum[:])
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}

func newResource(t Type, name, version string, chunks ...*Chunk) *Resource {
	size := 0
	for _, chunk := range chunks {
		size += len(chunk.data)
	}
	r := &Resource{name: name, version: version, body: chunks}

	// Field 2 holds the Any both in a DiscoveryResponse and in a delta Resource. Written last,
	// it makes the state-of-the-world record a suffix of the delta record.
	anyHead := appendLength(appendString(nil, anyTypeURL, t.URL()), anyValue, size)
	wholeHead := append(appendLength(nil, responseResources, len(anyHead)+size), anyHead...)
	labels := appendString(appendString(nil, resourceName, name), resourceVersion, r.version)
	head := appendLength(nil, responseResources, len(labels)+len(wholeHead)+size)
	head = append(append(head, labels...), wholeHead...)

	r.delta = append(make([]mem.Buffer, 0, 1+len(chunks)), mem.SliceBuffer(head))
	r.whole = append(make([]mem.Buffer, 0, 1+len(chunks)), mem.SliceBuffer(head[len(head)-len(wholeHead):]))
	for _, chunk := range chunks {
		var data mem.Buffer = mem.SliceBuffer(chunk.data)
		r.delta, r.whole = append(r.delta, data), append(r.whole, data)
	}
	return r
}

// Name returns the name by which clients subscribe to the resource.
func (r *Resource) Name() string { return r.name }

// Version returns the hash of the resource's content.
func (r *Resource) Version() string { return r.version }

// Bytes returns a copy of the encoded message.
func (r *Resource) Bytes() []byte {
	var data []byte
	for _, chunk := range r.body {
		data = append(data, chunk.data...)
	}
	return data
}

// table returns the route table of a virtual host, which Envoy takes from its name.
func (r *Resource) table() string {
	return r.name[:max(strings.LastIndexByte(r.name, '/'), 0)]
}

func appendString(b []byte, field protowire.Number, value string) []byte {
	return append(appendLength(b, field, len(value)), value...)
}

func appendLength(b []byte, field protowire.Number, length int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.BytesType), uint64(length))
}
