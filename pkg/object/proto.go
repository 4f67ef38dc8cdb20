package object

import (
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
)

// message decodes into one of Istio's types, and reports whether the node had the message's shape.
// Unlike protojson it goes on after a fault, knows the fault's path, and reads durations such as "5m".
func (d *decoder) message(n *node, m protoreflect.Message) bool {
	descriptor := m.Descriptor()
	if descriptor.ParentFile().Package() == "google.protobuf" {
		return d.wellKnown(n, m)
	}
	fields := descriptor.Fields()
	for member := range d.members(n) {
		field := fields.ByJSONName(member.key)
		if field == nil {
			field = fields.ByTextName(member.key)
		}
		if field == nil {
			d.unknownField(member, jsonNames(fields))
		} else if member.typ != nullNode && d.vacant(member, m, field) {
			d.field(member, m, field)
		}
	}
	return n.typ == mapNode
}

func jsonNames(fields protoreflect.FieldDescriptors) []string {
	names := make([]string, fields.Len())
	for i := range names {
		names[i] = fields.Get(i).JSONName()
	}
	return names
}

// vacant reports whether setting the field would overwrite nothing.
func (d *decoder) vacant(n *node, m protoreflect.Message, field protoreflect.FieldDescriptor) bool {
	if m.Has(field) {
		d.fail(n, "set twice, as %q and as %q", field.JSONName(), field.TextName())
		return false
	}
	if oneof := field.ContainingOneof(); oneof != nil {
		if other := m.WhichOneof(oneof); other != nil {
			d.fail(n, "cannot be set together with %q", other.JSONName())
			return false
		}
	}
	return true
}

func (d *decoder) field(n *node, m protoreflect.Message, field protoreflect.FieldDescriptor) bool {
	switch {
	case field.IsMap():
		entries := m.Mutable(field).Map()
		for member := range d.members(n) {
			key, keyOK := d.mapKey(member, field.MapKey())
			if value, ok := d.single(member, field.MapValue(), entries.NewValue()); ok && keyOK {
				entries.Set(key.MapKey(), value)
			}
		}
	case field.IsList():
		list := m.Mutable(field).List()
		for _, item := range d.items(n) {
			// A broken item keeps its place, so that paths still name the items after it.
			value, _ := d.single(item, field, list.NewElement())
			list.Append(value)
		}
	default:
		value, ok := d.single(n, field, m.NewField(field))
		if ok {
			m.Set(field, value)
		}
		return ok
	}
	return true
}

func (d *decoder) mapKey(member *node, field protoreflect.FieldDescriptor) (protoreflect.Value, bool) {
	key := node{typ: numberNode, text: member.key, line: member.line}
	if field.Kind() == protoreflect.StringKind {
		key.typ = stringNode
	}
	return d.single(&key, field, field.Default())
}

// single decodes one value of a field's type. A message is decoded into blank.
func (d *decoder) single(n *node, field protoreflect.FieldDescriptor, blank protoreflect.Value) (protoreflect.Value, bool) {
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return blank, d.message(n, blank.Message())
	case protoreflect.EnumKind:
		number, ok := d.enum(n, field.Enum().Values())
		return protoreflect.ValueOfEnum(number), ok
	case protoreflect.StringKind:
		text, ok := d.string(n)
		return protoreflect.ValueOfString(text), ok
	case protoreflect.BytesKind:
		data, ok := d.bytes(n)
		return protoreflect.ValueOfBytes(data), ok
	case protoreflect.BoolKind:
		truth, ok := d.bool(n)
		return protoreflect.ValueOfBool(truth), ok
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		number, ok := d.int(n, 32)
		return protoreflect.ValueOfInt32(int32(number)), ok
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		number, ok := d.uint(n, 32)
		return protoreflect.ValueOfUint32(uint32(number)), ok
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		number, ok := d.uint(n, 64)
		return protoreflect.ValueOfUint64(number), ok
	case protoreflect.FloatKind:
		number, ok := d.float(n, 32)
		return protoreflect.ValueOfFloat32(float32(number)), ok
	case protoreflect.DoubleKind:
		number, ok := d.float(n, 64)
		return protoreflect.ValueOfFloat64(number), ok
	default:
		number, ok := d.int(n, 64)
		return protoreflect.ValueOfInt64(number), ok
	}
}

func (d *decoder) enum(n *node, values protoreflect.EnumValueDescriptors) (protoreflect.EnumNumber, bool) {
	if value := values.ByName(protoreflect.Name(n.text)); value != nil {
		return value.Number(), true
	}
	names := make([]string, values.Len())
	for i := range names {
		names[i] = string(values.Get(i).Name())
	}
	choices := strings.Join(names, ", ")
	switch n.typ {
	case stringNode:
		d.fail(n, "must be one of %s, not %q%s", choices, n.text, suggestion(n.text, names))
	case boolNode:
		d.fail(n, "must be one of %s, not %s; put it in quotes", choices, n.describe())
	default:
		d.fail(n, "must be one of %s, not %s", choices, n.describe())
	}
	return 0, false
}

// wellKnown decodes the messages that have a JSON form of their own.
func (d *decoder) wellKnown(n *node, m protoreflect.Message) bool {
	if duration, ok := m.Interface().(*durationpb.Duration); ok {
		return d.duration(n, duration)
	}
	if m.Descriptor().ParentFile().Path() == "google/protobuf/wrappers.proto" {
		return d.field(n, m, m.Descriptor().Fields().ByName("value"))
	}
	return d.delegate(n, func(data []byte) error { return protojson.Unmarshal(data, m.Interface()) })
}

func (d *decoder) duration(n *node, into *durationpb.Duration) bool {
	const want = `a duration such as "500ms", "30s" or "1h"`
	if !d.expect(n, stringNode, want) {
		return false
	}
	duration, err := time.ParseDuration(n.text)
	if err != nil {
		d.fail(n, "must be %s, not %q", want, n.text)
		return false
	}
	into.Seconds, into.Nanos = int64(duration/time.Second), int32(duration%time.Second)
	return true
}
