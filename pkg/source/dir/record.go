package dir

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/types"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// record is what has been written under one name. It is never modified.
type record struct {
	kind   *object.Kind
	object object.Object
	// overlay marks a record that holds only annotations and status, for an object that a file defines.
	overlay bool
	// hasStatus says that an overlay's status replaces the file's.
	hasStatus bool
	// problems are those of decoding a stored object.
	problems []model.Problem
}

// newOverlay keeps the annotations in which o departs from its definition.
func newOverlay(defined *definition, o object.Object, hasStatus bool) *record {
	r := &record{kind: defined.Kind, object: defined.Kind.New(), overlay: true, hasStatus: hasStatus}
	r.object.SetNamespace(o.GetNamespace())
	r.object.SetName(o.GetName())
	annotations := maps.Clone(o.GetAnnotations())
	maps.DeleteFunc(annotations, func(key, value string) bool {
		inFile, ok := defined.Object.GetAnnotations()[key]
		return ok && inFile == value
	})
	r.object.SetAnnotations(annotations)
	if hasStatus {
		copyStatus(r.object, o)
	}
	return r
}

func (r *record) layOver(o object.Object) {
	if len(r.object.GetAnnotations()) > 0 {
		annotations := make(map[string]string)
		maps.Copy(annotations, o.GetAnnotations())
		maps.Copy(annotations, r.object.GetAnnotations())
		o.SetAnnotations(annotations)
	}
	if r.hasStatus {
		copyStatus(o, r.object)
	}
}

// definedUID depends on the name alone, so that owner references outlast edits, moves and restarts.
func definedUID(ref model.Ref) types.UID {
	return types.UID(uuid.NewSHA1(uuid.NameSpaceURL, []byte(ref.String())).String())
}

// shallowCopy gives an object whose top-level fields and metadata may be set. All else is shared.
// It is not for objects that readers hold, whose protobuf caches they may be filling.
func shallowCopy(o object.Object) object.Object {
	original := reflect.ValueOf(o).Elem()
	duplicate := reflect.New(original.Type())
	duplicate.Elem().Set(original)
	o, _ = reflect.TypeAssert[object.Object](duplicate)
	return o
}

func deepCopy(o object.Object) object.Object {
	o, _ = o.DeepCopyObject().(object.Object)
	return o
}

// status gives an object's Status field, which is invalid for a kind that has none.
func status(o object.Object) reflect.Value {
	return reflect.ValueOf(o).Elem().FieldByName("Status")
}

func copyStatus(to, from object.Object) {
	if field := status(to); field.IsValid() {
		field.Set(status(from))
	}
}

// sameSpec compares all of two objects but their metadata and status.
// It compares JSON, in which an empty list equals an absent one and protobuf's caches do not show.
func sameSpec(a, b object.Object) bool {
	encode := func(o object.Object) ([]byte, error) {
		o = shallowCopy(o)
		for _, name := range []string{"TypeMeta", "ObjectMeta", "Status"} {
			if field := reflect.ValueOf(o).Elem().FieldByName(name); field.IsValid() {
				field.SetZero()
			}
		}
		return json.Marshal(o)
	}
	first, errFirst := encode(a)
	second, errSecond := encode(b)
	return errFirst == nil && errSecond == nil && bytes.Equal(first, second)
}
