package object

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strconv"
)

// jsonReader reads nodes from JSON, whose escapes and indentation a YAML parser does not all accept.
type jsonReader struct {
	data    []byte
	decoder *json.Decoder
	offset  int64
	line    int
}

// readJSON reads a sequence of JSON values.
func readJSON(data []byte) ([]node, *syntaxError) {
	r := jsonReader{data: data, decoder: json.NewDecoder(bytes.NewReader(data)), line: 1}
	r.decoder.UseNumber()
	var values []node
	for len(bytes.TrimSpace(data[r.offset:])) > 0 {
		value, err := r.value(0)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

func (r *jsonReader) token() (json.Token, *syntaxError) {
	token, err := r.decoder.Token()
	offset := r.decoder.InputOffset()
	r.line += bytes.Count(r.data[r.offset:offset], []byte("\n"))
	r.offset = offset
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, &syntaxError{r.line, "invalid JSON: " + err.Error()}
	}
	return token, nil
}

func (r *jsonReader) value(depth int) (node, *syntaxError) {
	if depth > maxDepth {
		return node{}, tooDeep(r.line)
	}
	token, err := r.token()
	n := node{line: r.line}
	switch token := token.(type) {
	case string:
		n.typ, n.text = stringNode, token
	case json.Number:
		n.typ, n.text = numberNode, token.String()
		if f, err := token.Float64(); err == nil && bytes.ContainsAny([]byte(token), ".eE") {
			n.text = formatFloat(f)
		}
	case bool:
		n.typ, n.text = boolNode, strconv.FormatBool(token)
	case json.Delim:
		n.typ = listNode
		if token == '{' {
			n.typ = mapNode
		}
		err = r.children(&n, depth)
	}
	return n, err
}

func (r *jsonReader) children(parent *node, depth int) *syntaxError {
	for r.decoder.More() {
		var key node
		if parent.typ == mapNode {
			var err *syntaxError
			if key, err = r.value(depth); err != nil {
				return err
			}
		}
		child, err := r.value(depth + 1)
		if err != nil {
			return err
		}
		if parent.typ == mapNode {
			child.key, child.line = key.text, key.line
		}
		parent.children = append(parent.children, child)
	}
	_, err := r.token()
	return err
}

// formatFloat spells 80.0 as 80, so that it fits an integer field as it does after passing through kubectl.
func formatFloat(f float64) string { return strconv.FormatFloat(f, 'f', -1, 64) }
