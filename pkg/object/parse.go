package object

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/model"
)

// The limits on input, in bytes.
const (
	MaxObjectSize = 3 << 20
	MaxFileSize   = 64 << 20
)

var (
	errObjectTooLarge = fmt.Errorf("the object is larger than the limit of %d MiB", MaxObjectSize>>20)
	errFileTooLarge   = fmt.Errorf("the file is larger than the limit of %d MiB", MaxFileSize>>20)
)

// Parse reads the objects in a YAML or JSON file, those inside lists too. The problems that it returns
// are about text that is no object at all; each document carries its own. All have a file and line.
func Parse(file string, data []byte) ([]Document, []model.Problem) {
	return Reparse(file, data, nil)
}

// Reparse is [Parse] for a file that has been edited. Where the text of a YAML document is that of
// a previous one, it shares that one's Object, so an edit costs little more than the document it touches.
func Reparse(file string, data []byte, previous []*Document) ([]Document, []model.Problem) {
	p := parser{file: file, previous: make(map[[sha256.Size]byte]*Document, len(previous))}
	for _, doc := range previous {
		p.previous[doc.text] = doc
	}
	p.documents = make([]Document, 0, len(previous))
	if len(data) > MaxFileSize {
		p.fail(&syntaxError{message: errFileTooLarge.Error()})
		return nil, p.problems
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		p.fail(&syntaxError{message: err.Error()})
		return nil, p.problems
	}
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		// YAML in flow style starts with a brace too.
		if values, err := readJSON(data); err == nil || strings.HasSuffix(file, ".json") {
			p.addAll(values, err)
			return p.documents, p.problems
		}
	}
	for linesBefore, text := range splitYAML(data) {
		p.addYAML(text, linesBefore)
	}
	return p.documents, p.problems
}

// Decode reads one object in JSON, as an API server sends it. Text that is no object gives
// a document without a Kind, and an error among its Problems.
func Decode(json []byte) Document {
	values, err := readJSON(json)
	if err == nil && len(values) != 1 {
		err = &syntaxError{message: fmt.Sprintf("expected one JSON object, found %d", len(values))}
	}
	if err != nil {
		return Document{Problems: []model.Problem{{Severity: model.Error, Message: err.message}}}
	}
	doc := decodeDocument(&values[0], meta.TypeMeta{}, fromServer)
	for i := range doc.Problems {
		doc.Problems[i].Line = 0
	}
	return doc
}

type parser struct {
	file      string
	previous  map[[sha256.Size]byte]*Document
	documents []Document
	problems  []model.Problem
	scratch   []byte
}

func (p *parser) fail(err *syntaxError) {
	p.problems = append(p.problems, model.Problem{Severity: model.Error, File: p.file, Line: err.line, Message: err.message})
}

func (p *parser) addYAML(text []byte, linesBefore int) {
	// The parser needs many times a text's size in memory. Only a list has reason to be this long.
	if len(text) > 2*MaxObjectSize && !bytes.Contains(text, []byte("items")) {
		p.fail(&syntaxError{linesBefore + 1, errObjectTooLarge.Error()})
		return
	}
	digest := sha256.Sum256(text)
	if known := p.previous[digest]; known != nil {
		doc := *known
		doc.File, doc.Line, doc.Problems = p.file, linesBefore+doc.textLine, nil
		p.documents = append(p.documents, doc)
		return
	}
	documents, problems := len(p.documents), len(p.problems)
	p.addAll(readYAML(text, linesBefore))
	if added := p.documents[documents:]; len(added) == 1 && len(added[0].Problems) == 0 && len(p.problems) == problems {
		added[0].text, added[0].textLine = digest, added[0].Line-linesBefore
	}
}

func (p *parser) addAll(values []node, err *syntaxError) {
	if err != nil {
		p.fail(err)
	}
	for i := range values {
		p.add(&values[i], meta.TypeMeta{})
	}
}

func (p *parser) add(root *node, implied meta.TypeMeta) {
	if root.typ == nullNode {
		return
	}
	// Other projects have kinds such as AccessList, which are no lists.
	itemKind, isList := strings.CutSuffix(root.child("kind").text, "List")
	if isList && (itemKind == "" || root.child("metadata").child("name").text == "") {
		p.addList(root, meta.TypeMeta{APIVersion: root.child("apiVersion").text, Kind: itemKind})
		return
	}
	doc := decodeDocument(root, implied, fromFile)
	p.scratch = root.appendContent(p.scratch[:0])
	doc.File, doc.Line, doc.Digest, doc.lines = p.file, root.line, sha256.Sum256(p.scratch), indexLines(root)
	for i := range doc.Problems {
		doc.Problems[i].File = p.file
	}
	if doc.Ref.Kind == "" {
		for _, problem := range doc.Problems {
			problem.Object = model.Ref{}
			p.problems = append(p.problems, problem)
		}
		return
	}
	p.documents = append(p.documents, doc)
}

func (p *parser) addList(list *node, implied meta.TypeMeta) {
	var d decoder
	for member := range d.members(list) {
		switch member.key {
		case "apiVersion", "kind", "metadata":
		case "items":
			if member.typ != nullNode {
				for _, item := range d.items(member) {
					p.add(item, implied)
				}
			}
		default:
			d.unknownField(member, []string{"apiVersion", "kind", "metadata", "items"})
		}
	}
	for _, problem := range d.problems {
		problem.File = p.file
		p.problems = append(p.problems, problem)
	}
}
