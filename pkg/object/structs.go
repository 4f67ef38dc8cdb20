package object

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"
)

// value decodes into one of Kubernetes' Go types, which are described by their JSON tags.
func (d *decoder) value(n *node, v reflect.Value) {
	if n.typ == nullNode {
		return
	}
	switch target := v.Addr().Interface().(type) {
	case proto.Message:
		d.message(n, target.ProtoReflect())
		return
	case json.Unmarshaler:
		d.delegate(n, target.UnmarshalJSON)
		return
	case *[]byte:
		*target, _ = d.bytes(n)
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.value(n, v.Elem())
	case reflect.Struct:
		for member := range d.members(n) {
			d.structField(member, v)
		}
	case reflect.Map:
		v.Set(reflect.MakeMapWithSize(v.Type(), len(n.children)))
		for member := range d.members(n) {
			element := reflect.New(v.Type().Elem()).Elem()
			d.value(member, element)
			v.SetMapIndex(reflect.ValueOf(member.key).Convert(v.Type().Key()), element)
		}
	case reflect.Slice:
		if n.typ == listNode {
			v.Set(reflect.MakeSlice(v.Type(), len(n.children), len(n.children)))
		}
		for i, item := range d.items(n) {
			d.value(item, v.Index(i))
		}
	case reflect.String:
		text, _ := d.string(n)
		v.SetString(text)
	case reflect.Bool:
		truth, _ := d.bool(n)
		v.SetBool(truth)
	case reflect.Int32, reflect.Int64:
		number, _ := d.int(n, v.Type().Bits())
		v.SetInt(number)
	default:
		d.delegate(n, func(data []byte) error { return json.Unmarshal(data, v.Addr().Interface()) })
	}
}

func (d *decoder) structField(member *node, v reflect.Value) {
	fields := jsonFields(v.Type())
	if index, ok := fields[member.key]; ok {
		d.value(member, v.FieldByIndex(index))
	} else {
		d.unknownField(member, slices.Sorted(maps.Keys(fields)))
	}
}

// fieldIndexes maps the JSON names of a struct's fields, inlined ones too, to their indexes.
type fieldIndexes map[string][]int

var fieldsByType sync.Map

func jsonFields(t reflect.Type) fieldIndexes {
	cached, _ := fieldsByType.Load(t)
	if fields, ok := cached.(fieldIndexes); ok {
		return fields
	}
	fields := make(fieldIndexes)
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && field.Anonymous {
			for name, index := range jsonFields(field.Type) {
				fields[name] = slices.Concat(field.Index, index)
			}
		} else if name != "" && name != "-" {
			fields[name] = field.Index
		}
	}
	fieldsByType.Store(t, fields)
	return fields
}
