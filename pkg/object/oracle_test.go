package object_test

import (
	"encoding/json"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	meshconfig "istio.io/api/mesh/v1alpha1"
	core "k8s.io/api/core/v1"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"fairlead/pkg/object"
	"fairlead/test/rig"
)

func TestScalarsMeanWhatTheyMeanToKubectl(t *testing.T) {
	for _, scalar := range []string{
		"yes", "No", "on", "y", "True", "'no'", "~", "null", "1", "1.0", "1e3", "017", "08", "0o17", "0x1f", "0b11", "1_000", "+1",
		"1:30", "1.2.3", "2020-01-02", "2020-01-02T03:04:05Z", "!!str 1", "!!binary YQ==", "v1", "10.0.0.1", "5s", "=", ".5",
	} {
		for _, spec := range []string{"{externalName: " + scalar + " }", "{healthCheckNodePort: " + scalar + " }", "{publishNotReadyAddresses: " + scalar + " }"} {
			text := serviceHead + "spec: " + spec
			var want core.Service
			wantErr := json.Unmarshal([]byte(toJSON(t, text)), &want)
			object.SetDefaults(&want)
			docs, problems := parse(text)
			if (wantErr != nil) != (len(problems) > 0) || docs[0].Object.(*core.Service).Spec.String() != want.Spec.String() {
				t.Errorf("%s: got %v, %v; kubectl's reading gives %v", spec, docs[0].Object, problems, wantErr)
			}
		}
	}
}

// fill sets a random choice of the message's fields, nested to the given depth.
func fill(t *rapid.T, m protoreflect.Message, depth int) {
	if m.Descriptor().ParentFile().Package() == "google.protobuf" && m.Descriptor().Fields().Len() != 1 || m.Descriptor().Name() == "Struct" {
		return
	}
	value := func(field protoreflect.FieldDescriptor, blank protoreflect.Value) protoreflect.Value {
		switch blank.Interface().(type) {
		case protoreflect.Message:
			fill(t, blank.Message(), depth-1)
		case protoreflect.EnumNumber:
			values := field.Enum().Values()
			return protoreflect.ValueOfEnum(values.Get(rapid.IntRange(0, values.Len()-1).Draw(t, "enum")).Number())
		case string:
			return protoreflect.ValueOf(rapid.StringMatching(`[ -~]{0,8}`).Draw(t, "string"))
		case bool:
			return protoreflect.ValueOf(rapid.Bool().Draw(t, "bool"))
		case int32:
			return protoreflect.ValueOf(rapid.Int32().Draw(t, "int32"))
		case uint32:
			return protoreflect.ValueOf(rapid.Uint32().Draw(t, "uint32"))
		case int64:
			return protoreflect.ValueOf(rapid.Int64().Draw(t, "int64"))
		case uint64:
			return protoreflect.ValueOf(rapid.Uint64().Draw(t, "uint64"))
		case float64:
			return protoreflect.ValueOf(rapid.Float64Range(0, 100).Draw(t, "float"))
		}
		return blank
	}
	for i := range m.Descriptor().Fields().Len() {
		switch field := m.Descriptor().Fields().Get(i); {
		case depth == 0 || rapid.Bool().Draw(t, "omit"):
		case field.IsMap():
			entries := m.Mutable(field).Map()
			entries.Set(protoreflect.ValueOf("key").MapKey(), value(field.MapValue(), entries.NewValue()))
		case field.IsList():
			list := m.Mutable(field).List()
			list.Append(value(field, list.NewElement()))
		default:
			m.Set(field, value(field, m.NewField(field)))
		}
	}
}

// MeshConfig is the largest of Istio's messages, and holds much of the networking API.
func TestWhatProtobufWritesIsReadBack(t *testing.T) {
	messages := rapid.Custom(func(t *rapid.T) *meshconfig.MeshConfig {
		config := new(meshconfig.MeshConfig)
		fill(t, config.ProtoReflect(), 5)
		return config
	})
	for seed := range 50 {
		want := messages.Example(seed)
		text, err := protojson.MarshalOptions{UseProtoNames: seed%2 == 0}.Marshal(want)
		rig.Check(t, err)
		text, err = yaml.JSONToYAML(text)
		rig.Check(t, err)
		if got, problems := object.MeshConfig(string(text)); len(problems) > 0 || !proto.Equal(got, want) {
			t.Fatalf("seed %d: got %v and %v from\n%s", seed, problems, got, text)
		}
	}
}
