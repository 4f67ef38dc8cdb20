package xds

import (
	"cmp"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"unsafe"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Field numbers of the messages that are written by hand. Both forms of response agree on them.
const (
	responseVersion   protowire.Number = 1
	responseResources protowire.Number = 2
	responseTypeURL   protowire.Number = 4
	responseNonce     protowire.Number = 5
	responseRemoved   protowire.Number = 6

	resourceVersion protowire.Number = 1
	resourceName    protowire.Number = 3

	anyTypeURL protowire.Number = 1
	anyValue   protowire.Number = 2

	statusMessage protowire.Number = 2

	mapKey   protowire.Number = 1
	mapValue protowire.Number = 2
)

// requestLayout gives the field numbers of one form of request. Zero stands for a field that it lacks.
type requestLayout struct {
	version, node, typeURL, subscribe, unsubscribe, held, nonce, errorDetail protowire.Number
}

var (
	wholeLayout = requestLayout{version: 1, node: 2, subscribe: 3, typeURL: 4, nonce: 5, errorDetail: 6}
	deltaLayout = requestLayout{node: 1, typeURL: 2, subscribe: 3, unsubscribe: 4, held: 5, nonce: 6, errorDetail: 7}
)

// request is a discovery request of either form.
type request struct {
	delta bool
	// wantNode asks for the node to be decoded. Some clients repeat it in every request.
	wantNode bool

	node    *corev3.Node
	typeURL string
	// subscribe is the whole list for state of the world, and the additions for delta.
	subscribe, unsubscribe *names
	// held is what a delta client got on earlier streams.
	held []*Resource
	// hasVersion says that a state-of-the-world client has accepted a response, on this stream or another.
	hasVersion  bool
	nonce       uint64
	errorDetail *statuspb.Status
	// err refuses the request. gRPC would turn an error from a codec into an opaque INTERNAL.
	err error
}

// codec passes responses through as shared buffers, and reads requests without copying the names that
// state-of-the-world clients repeat in every ACK. Other services on the server get the usual codec.
type codec struct {
	encoding.CodecV2
}

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	if r, ok := v.(*response); ok {
		return r.buffers, nil
	}
	return c.CodecV2.Marshal(v)
}

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	r, ok := v.(*request)
	if !ok {
		return c.CodecV2.Unmarshal(data, v)
	}
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	r.err = r.decode(buffer.ReadOnlyData())
	return nil
}

func (r *request) decode(data []byte) error {
	layout := &wholeLayout
	if r.delta {
		layout = &deltaLayout
	}
	var err error
	var subscribed, unsubscribed int
	var subscribeSum, unsubscribeSum uint64
	for field, value := range fields(data, &err) {
		switch field {
		case layout.subscribe:
			subscribed, subscribeSum = subscribed+1, subscribeSum+hashName(view(value))
		case layout.unsubscribe:
			unsubscribed, unsubscribeSum = unsubscribed+1, unsubscribeSum+hashName(view(value))
		case layout.held:
			r.held = append(r.held, decodeHeld(value, &err))
		case layout.version:
			r.hasVersion = len(value) > 0
		case layout.typeURL:
			if t, served := typeOf(view(value)); served {
				r.typeURL = t.URL()
			} else {
				r.typeURL = string(value)
			}
		case layout.nonce:
			// A nonce that is not a number is none of ours, and reads as zero, which is never sent.
			r.nonce, _ = strconv.ParseUint(view(value), 10, 64)
		case layout.errorDetail:
			r.errorDetail = decodeErrorDetail(value, &err)
		case layout.node:
			if r.wantNode {
				r.node = cmp.Or(r.node, &corev3.Node{})
				err = proto.UnmarshalOptions{Merge: true}.Unmarshal(value, r.node)
			}
		}
		if max(subscribed, unsubscribed, len(r.held)) > MaxNames {
			return errTooManyNames
		}
	}
	if err != nil {
		return status.Errorf(codes.InvalidArgument, "malformed discovery request: %v", err)
	}
	r.subscribe = intern(subscribeSum, repeatedStrings(data, layout.subscribe))
	r.unsubscribe = intern(unsubscribeSum, repeatedStrings(data, layout.unsubscribe))
	return nil
}

var errTooManyNames = status.Errorf(codes.ResourceExhausted,
	"a subscription may hold %d names, of %d MiB in all", MaxNames, MaxRequestBytes>>20)

func decodeHeld(entry []byte, err *error) *Resource {
	held := &Resource{}
	for field, value := range fields(entry, err) {
		switch field {
		case mapKey:
			held.name = text(string(value))
		case mapValue:
			held.version = string(value)
		}
	}
	return held
}

// decodeErrorDetail keeps only the message. Envoy cuts a long one at a byte, which may leave half a character.
func decodeErrorDetail(data []byte, err *error) *statuspb.Status {
	detail := &statuspb.Status{}
	for field, value := range fields(data, err) {
		if field == statusMessage {
			detail.Message = text(string(value))
		}
	}
	return detail
}

// text makes a client's string fit to be echoed in a message, where it must be UTF-8.
func text(s string) string { return strings.ToValidUTF8(s, "?") }

// fields yields the length-delimited fields of a message, until it ends or *err is set.
func fields(data []byte, err *error) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for rest := data; len(rest) > 0 && *err == nil; {
			field, kind, n := protowire.ConsumeTag(rest)
			var value []byte
			if n >= 0 {
				rest = rest[n:]
				if kind == protowire.BytesType {
					value, n = protowire.ConsumeBytes(rest)
				} else {
					n = protowire.ConsumeFieldValue(field, kind, rest)
				}
			}
			if n < 0 {
				*err = protowire.ParseError(n)
				return
			}
			if rest = rest[n:]; kind == protowire.BytesType && !yield(field, value) {
				return
			}
		}
	}
}

// repeatedStrings yields views of one field of a message that is known to be well formed.
func repeatedStrings(data []byte, wanted protowire.Number) iter.Seq[string] {
	return func(yield func(string) bool) {
		var err error
		for field, value := range fields(data, &err) {
			if field == wanted && !yield(text(view(value))) {
				return
			}
		}
	}
}

// view reads bytes as a string without copying them. It must not outlive the request's buffer.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// response is an encoded response: a small header of the stream's own, then shared records.
type response struct {
	typ     Type
	buffers mem.BufferSlice
}

func encodeResponse(t Type, delta bool, nonce, version uint64, shared []mem.Buffer, resources []*Resource, removed []string) *response {
	var digits [20]byte
	header := appendString(make([]byte, 0, 128), responseTypeURL, t.URL())
	header = appendString(header, responseNonce, string(strconv.AppendUint(digits[:0], nonce, 10)))
	if delta {
		for _, name := range removed {
			header = appendString(header, responseRemoved, name)
		}
	} else {
		header = appendString(header, responseVersion, fmt.Sprintf("%016x", version))
	}
	buffers := append(make(mem.BufferSlice, 0, 1+len(shared)+2*len(resources)), mem.SliceBuffer(header))
	return &response{typ: t, buffers: appendRecords(append(buffers, shared...), delta, resources)}
}
