package object

import (
	"encoding/base64"
	"fmt"
	"iter"
	"math"
	"strconv"
	"strings"

	"fairlead/pkg/model"
)

// maxProblems bounds the findings about one object.
const maxProblems = 100

// decoder fills typed values from nodes. It notes each fault under its field path, and carries on.
type decoder struct {
	path     []byte
	problems []model.Problem
	// allowUnknown passes over unknown fields.
	allowUnknown bool
	// allowQuotedNumbers accepts "80" for 80, as protobuf's JSON mapping does and a CRD's schema does not.
	allowQuotedNumbers bool
}

func (d *decoder) fail(n *node, format string, args ...any) {
	if len(d.problems) < maxProblems {
		d.problems = append(d.problems, model.Problem{
			Severity: model.Error, Field: string(d.path), Line: n.line, Message: fmt.Sprintf(format, args...),
		})
	}
}

// failAt notes a fault under a path that is not being visited.
func (d *decoder) failAt(path string, n *node, format string, args ...any) {
	visiting := d.path
	d.path = []byte(path)
	d.fail(n, format, args...)
	d.path = visiting
}

func (d *decoder) expect(n *node, typ nodeType, want string) bool {
	if n.typ != typ {
		d.fail(n, "must be %s, not %s", want, n.describe())
	}
	return n.typ == typ
}

func (d *decoder) unknownField(n *node, known []string) {
	if !d.allowUnknown && len(d.problems) < maxProblems {
		d.fail(n, "unknown field %q%s", n.key, suggestion(n.key, known))
	}
}

// members yields the values of a map, each while the path names it. Of a repeated key it yields the first.
func (d *decoder) members(n *node) iter.Seq[*node] {
	return func(yield func(*node) bool) {
		if !d.expect(n, mapNode, "a map") {
			return
		}
		parent := len(d.path)
		lines := make(map[string]int)
		for i := range n.children {
			member := &n.children[i]
			if parent > 0 {
				d.path = append(d.path, '.')
			}
			d.path = append(d.path, member.key...)
			more := true
			if line, repeated := lines[member.key]; repeated {
				d.fail(member, "duplicate key %q, first set on line %d", member.key, line)
			} else {
				lines[member.key] = member.line
				more = yield(member)
			}
			if d.path = d.path[:parent]; !more {
				return
			}
		}
	}
}

// items yields the values of a list, each while the path names it.
func (d *decoder) items(n *node) iter.Seq2[int, *node] {
	return func(yield func(int, *node) bool) {
		if !d.expect(n, listNode, "a list") {
			return
		}
		parent := len(d.path)
		for i := range n.children {
			d.path = append(strconv.AppendInt(append(d.path, '['), int64(i), 10), ']')
			more := yield(i, &n.children[i])
			if d.path = d.path[:parent]; !more {
				return
			}
		}
	}
}

func (d *decoder) string(n *node) (string, bool) {
	if n.typ == boolNode || n.typ == numberNode {
		d.fail(n, "must be a string, not %s; put it in quotes", n.describe())
		return "", false
	}
	if !d.expect(n, stringNode, "a string") {
		return "", false
	}
	return n.text, true
}

func (d *decoder) bytes(n *node) ([]byte, bool) {
	text, ok := d.string(n)
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		d.fail(n, "must be base64: %v", err)
		return nil, false
	}
	return data, ok
}

func (d *decoder) bool(n *node) (value, ok bool) {
	ok = d.expect(n, boolNode, "true or false")
	return ok && n.text == "true", ok
}

// isNumber also accepts a quoted 64-bit integer, which is how protobuf writes one.
func (d *decoder) isNumber(n *node, wide bool) bool {
	return n.typ == stringNode && (wide || d.allowQuotedNumbers) || d.expect(n, numberNode, "a number")
}

func (d *decoder) int(n *node, bits int) (int64, bool) {
	if !d.isNumber(n, bits == 64) {
		return 0, false
	}
	value, err := strconv.ParseInt(n.text, 10, bits)
	if err != nil {
		limit := int64(math.MaxInt64) >> (64 - bits)
		d.fail(n, "must be a whole number from %d to %d, not %s", -limit-1, limit, n.text)
		return 0, false
	}
	return value, true
}

func (d *decoder) uint(n *node, bits int) (uint64, bool) {
	if !d.isNumber(n, bits == 64) {
		return 0, false
	}
	value, err := strconv.ParseUint(n.text, 10, bits)
	if err != nil {
		d.fail(n, "must be a whole number from 0 to %d, not %s", uint64(math.MaxUint64)>>(64-bits), n.text)
		return 0, false
	}
	return value, true
}

func (d *decoder) float(n *node, bits int) (float64, bool) {
	if !d.isNumber(n, false) {
		return 0, false
	}
	value, err := strconv.ParseFloat(n.text, bits)
	if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
		d.fail(n, "must be a finite number, not %s", n.text)
		return 0, false
	}
	return value, true
}

// delegate hands the value, as JSON, to a type that decodes itself.
func (d *decoder) delegate(n *node, unmarshal func([]byte) error) bool {
	data, err := n.json()
	if err == nil {
		err = unmarshal(data)
	}
	if err != nil {
		d.fail(n, "invalid value: %s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return err == nil
}
