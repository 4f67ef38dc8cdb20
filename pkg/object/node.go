package object

import (
	"encoding/json"
	"strconv"
)

type nodeType uint8

const (
	nullNode nodeType = iota
	boolNode
	numberNode
	stringNode
	listNode
	mapNode
)

// node is a JSON value that remembers its line. YAML and JSON are both read into it.
type node struct {
	typ  nodeType
	line int
	// key is set on the children of a map. A repeated key is kept, for the decoder to report.
	key string
	// text is a string's value, or the JSON spelling of another scalar.
	text     string
	children []node
}

// nodeOverhead stands for the quotes and separators around a value in JSON.
const nodeOverhead = 4

// size is about the length of the value as JSON.
func (n *node) size() int {
	size := len(n.key) + len(n.text) + nodeOverhead
	for i := range n.children {
		size += n.children[i].size()
	}
	return size
}

// child gives the value of a key, or a null.
func (n *node) child(key string) *node {
	for i := range n.children {
		if n.children[i].key == key {
			return &n.children[i]
		}
	}
	return &node{}
}

// describe names the value in a message. It shows no string, which may be a secret.
func (n *node) describe() string {
	switch n.typ {
	case boolNode:
		return "the boolean " + n.text
	case numberNode:
		return "the number " + n.text
	case stringNode:
		return "a string"
	case listNode:
		return "a list"
	case mapNode:
		return "a map"
	default:
		return "nothing"
	}
}

// json encodes the value for the types that decode themselves.
func (n *node) json() ([]byte, error) { return json.Marshal(n.plain()) }

func (n *node) plain() any {
	switch n.typ {
	case boolNode, numberNode:
		return json.RawMessage(n.text)
	case stringNode:
		return n.text
	case listNode:
		list := make([]any, len(n.children))
		for i := range n.children {
			list[i] = n.children[i].plain()
		}
		return list
	case mapNode:
		members := make(map[string]any, len(n.children))
		for i := range n.children {
			members[n.children[i].key] = n.children[i].plain()
		}
		return members
	default:
		return nil
	}
}

// appendContent appends an unambiguous encoding of the value, without its lines.
func (n *node) appendContent(b []byte) []byte {
	b = append(b, byte(n.typ))
	for _, length := range [...]int{len(n.key), len(n.text), len(n.children)} {
		b = append(strconv.AppendInt(b, int64(length), 10), ' ')
	}
	b = append(append(b, n.key...), n.text...)
	for i := range n.children {
		b = n.children[i].appendContent(b)
	}
	return b
}

// maxDepth bounds nesting, and so ends an anchor that contains itself.
const maxDepth = 200

// syntaxError is text that cannot be read into nodes.
type syntaxError struct {
	line    int
	message string
}

func tooDeep(line int) *syntaxError {
	return &syntaxError{line, "values are nested more than " + strconv.Itoa(maxDepth) + " levels deep"}
}
