package xds

import (
	"sync"

	"google.golang.org/grpc/mem"
)

// gRPC pays for each buffer of a message, and a first response has thousands of small resources.
// So each leaf of a set keeps its resources side by side too, from the first time that a stream wants them all.

// maxPackedBytes leaves out large resources, which gain nothing and share their chunks with others.
const maxPackedBytes = 16 << 10

// packedForms holds records in the state-of-the-world form, and in the delta form.
type packedForms [2]struct {
	once    sync.Once
	records []mem.Buffer
}

func (p *packedForms) get(delta bool, build func() []mem.Buffer) []mem.Buffer {
	form := &p[0]
	if delta {
		form = &p[1]
	}
	form.once.Do(func() { form.records = build() })
	return form.records
}

func (r *Resource) records(delta bool) []mem.Buffer {
	if delta {
		return r.delta
	}
	return r.whole
}

func appendRecords(records []mem.Buffer, delta bool, resources []*Resource) []mem.Buffer {
	for _, r := range resources {
		records = append(records, r.records(delta)...)
	}
	return records
}

// records returns the resources that were found, in as few buffers as can be shared.
func (s selection) records(delta bool) []mem.Buffer {
	if s.packed == nil {
		return nil
	}
	return s.packed.get(delta, func() []mem.Buffer {
		records := appendRecords(nil, delta, s.loose)
		for _, leaf := range s.leaves {
			records = append(records, leaf.packed.get(delta, func() []mem.Buffer { return pack(leaf.resources, delta) })...)
		}
		return records
	})
}

func pack(resources []*Resource, delta bool) (records []mem.Buffer) {
	var small mem.BufferSlice
	for _, r := range resources {
		if own := mem.BufferSlice(r.records(delta)); own.Len() > maxPackedBytes {
			records = append(records, own...)
		} else {
			small = append(small, own...)
		}
	}
	return append(records, mem.SliceBuffer(small.Materialize()))
}
