package object

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/model"
)

// Document is one object as its author wrote it.
type Document struct {
	// Kind is nil for a kind that Fairlead does not read. APIVersion and Ref still say what it is.
	Kind       *Kind
	APIVersion string
	Ref        model.Ref
	// Object holds all that could be decoded. It is nil exactly when Kind is.
	Object Object
	// Problems are the errors of decoding.
	Problems []model.Problem

	// File and Line say where the document starts. Like Digest, they are set only by [Parse].
	File string
	Line int
	// Digest is equal for documents that differ only in comments, layout and position.
	Digest [sha256.Size]byte

	lines lineIndex
	// text identifies the YAML that gave this document and nothing else, and textLine is Line counted within it.
	text     [sha256.Size]byte
	textLine int
}

// Locate fills in the problem's file, and the line of its field or else of that field's nearest ancestor.
func (d *Document) Locate(problem model.Problem) model.Problem {
	problem.File, problem.Line = d.File, d.Line+d.lines.find(problem.Field)
	return problem
}

// Unsupported gives a warning if the document is meant for a mesh or gateway but is of a kind that Fairlead
// does not read. Unrelated kinds, such as Deployment, get none.
func (d *Document) Unsupported() (model.Problem, bool) {
	group, _ := splitAPIVersion(d.APIVersion)
	related := strings.HasSuffix(group, ".istio.io") || strings.HasPrefix(group, "gateway.networking.") ||
		d.Ref.Kind == "Ingress" || d.Ref.Kind == "Endpoints"
	if d.Kind != nil || !related || len(d.Problems) > 0 {
		return model.Problem{}, false
	}
	return d.Locate(model.Problem{
		Severity: model.Warning, Object: d.Ref, Field: "kind",
		Message: fmt.Sprintf("%s of %s is not supported, so this object has no effect", d.Ref.Kind, d.APIVersion),
	}), true
}

func splitAPIVersion(apiVersion string) (group, version string) {
	if group, version, ok := strings.Cut(apiVersion, "/"); ok {
		return group, version
	}
	return "", apiVersion
}

// origin says who wrote a document's text.
type origin bool

const (
	fromFile origin = false
	// An API server may be newer than our types, and has checked the built-in ones itself.
	fromServer origin = true
)

// decodeDocument decodes one object. Items of a typed list may leave out the type that the list implies.
func decodeDocument(root *node, implied meta.TypeMeta, from origin) Document {
	var d decoder
	metadata := root.child("metadata")
	doc := Document{
		APIVersion: cmp.Or(root.child("apiVersion").text, implied.APIVersion),
		Ref: model.Ref{
			Kind:      model.Kind(cmp.Or(root.child("kind").text, implied.Kind)),
			Namespace: metadata.child("namespace").text,
			Name:      metadata.child("name").text,
		},
	}
	if d.expect(root, mapNode, "an object with apiVersion and kind") {
		doc.Kind = d.kind(root, doc.APIVersion, doc.Ref.Kind)
	}
	if doc.Kind != nil {
		doc.Ref.Namespace = cmp.Or(doc.Ref.Namespace, meta.NamespaceDefault)
		if doc.Kind.ClusterScoped {
			doc.Ref.Namespace = ""
		}
		doc.Object = d.object(root, doc.Kind, from)
		doc.Object.SetNamespace(doc.Ref.Namespace)
		doc.Object.SetManagedFields(nil)
		if doc.Ref.Name == "" && from == fromFile {
			d.failAt("metadata.name", cmp.Or(present(metadata), root), "is required")
		}
		SetDefaults(doc.Object)
	}
	doc.Problems = d.problems
	for i := range doc.Problems {
		doc.Problems[i].Object = doc.Ref
	}
	return doc
}

func present(n *node) *node {
	if n.typ == nullNode {
		return nil
	}
	return n
}

// kind finds a document's kind. A near miss is an error, lest a typo make an object vanish.
func (d *decoder) kind(root *node, apiVersion string, name model.Kind) *Kind {
	if apiVersion == "" {
		d.failAt("apiVersion", root, "is required")
	}
	if name == "" {
		d.failAt("kind", root, "is required")
	}
	if apiVersion == "" || name == "" {
		return nil
	}
	group, version := splitAPIVersion(apiVersion)
	versionNode := cmp.Or(present(root.child("apiVersion")), root)
	var siblings []string
	for _, kind := range Kinds {
		if kind.Name == name && (kind.Group == group || mistakenGroup(group, kind.Group)) {
			if kind.Group != group || !slices.Contains(kind.Versions, version) {
				d.failAt("apiVersion", versionNode, "%s does not exist in %q; use %q",
					name, apiVersion, kind.APIVersion(kind.Versions[0]))
			}
			return kind
		}
		if kind.Group == group {
			siblings = append(siblings, string(kind.Name))
		}
	}
	if hint := suggestion(string(name), siblings); hint != "" || !kindSyntax.MatchString(string(name)) {
		d.failAt("kind", cmp.Or(present(root.child("kind")), root), "unknown kind %+q%s", name, hint)
	}
	return nil
}

var kindSyntax = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]*$`)

// mistakenGroup tells a slip from another project's kind of the same name, such as Gateway API's Gateway.
func mistakenGroup(written, right string) bool {
	return !strings.Contains(written, ".") || strings.HasSuffix(written, "istio.io") ||
		nearest(written, []string{right}) != ""
}

func (d *decoder) object(root *node, kind *Kind, from origin) Object {
	o := kind.New()
	oversized := root.size() > MaxObjectSize
	if oversized {
		d.fail(root, "%v", errObjectTooLarge)
	}
	target := reflect.ValueOf(o).Elem()
	for member := range d.members(root) {
		switch {
		case oversized && member.key != "metadata":
		case member.key == "status" && kind.Custom:
			// Controllers write this, and nothing that they write may put the spec out of force.
			new(decoder).structField(member, target)
		default:
			d.allowUnknown = member.key == "status" || from == fromServer && (!kind.Custom || member.key == "metadata")
			d.structField(member, target)
		}
	}
	return o
}
