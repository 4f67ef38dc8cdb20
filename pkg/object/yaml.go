package object

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"
)

// splitYAML yields each document with the count of lines before it. Documents are parsed one by one,
// as kubectl does, so that a syntax error in one hides nothing in the others.
func splitYAML(data []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		var start, end, linesBefore, lines int
		afterDirective := false
		for line := range bytes.Lines(data) {
			if rest, ok := bytes.CutPrefix(line, []byte("---")); ok && (len(rest) == 0 || rest[0] <= ' ') {
				if !afterDirective {
					if !yield(linesBefore, data[start:end]) {
						return
					}
					start, linesBefore = end, lines
				}
				afterDirective = false
			}
			afterDirective = afterDirective || line[0] == '%'
			end += len(line)
			lines++
		}
		yield(linesBefore, data[start:])
	}
}

// yamlReader turns the YAML parser's trees into nodes, expanding aliases and merge keys.
type yamlReader struct {
	linesBefore int
	// budget is how many more bytes the text may expand to.
	budget int
}

func readYAML(data []byte, linesBefore int) ([]node, *syntaxError) {
	// Ample for shared fragments, while a few lines of nested aliases cannot become millions of values.
	const expansionFactor, expansionFloor = 50, 16 << 10
	r := yamlReader{linesBefore, min(expansionFloor+expansionFactor*len(data), 2*MaxFileSize)}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	var values []node
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return values, nil
		} else if err != nil {
			return nil, r.parserError(data, err)
		}
		value, err := r.value(document.Content[0], 0)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
}

// The parser gives the line of an error only inside its message.
var parserMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

func splitMessage(err error) (line int, message string) {
	parts := parserMessage.FindStringSubmatch(err.Error())
	line, _ = strconv.Atoi(parts[1])
	return line, parts[2]
}

// parserError places an error. Of faults in structure, both parsers count lines from 0.
func (r *yamlReader) parserError(data []byte, err error) *syntaxError {
	line, message := splitMessage(err)
	switch message {
	case "did not find expected key", "did not find expected '-' indicator":
		// This parser names the start of the enclosing block. kubectl's names the stray line.
		if _, err := kubeyaml.YAMLToJSON(data); err != nil {
			line, _ = splitMessage(err)
		}
		line, message = line+1, message+"; check the indentation"
	case "did not find expected node content", "did not find expected ',' or ']'", "did not find expected ',' or '}'":
		line++
	case "found character that cannot start any token":
		message += ", such as a tab in the indentation"
	}
	return &syntaxError{r.linesBefore + max(line, 1), "invalid YAML: " + message}
}

func (r *yamlReader) value(y *yaml.Node, depth int) (node, *syntaxError) {
	n := node{line: r.linesBefore + y.Line}
	if depth > maxDepth {
		return n, tooDeep(n.line)
	}
	if r.budget -= len(y.Value) + nodeOverhead; r.budget < 0 {
		return n, &syntaxError{n.line, "aliases expand to too much text"}
	}
	var err *syntaxError
	switch y.Kind {
	case yaml.AliasNode:
		return r.value(y.Alias, depth+1)
	case yaml.MappingNode:
		n.typ = mapNode
		n.children, err = r.members(y.Content, depth+1)
	case yaml.SequenceNode:
		n.typ, n.children = listNode, make([]node, len(y.Content))
		for i := 0; i < len(y.Content) && err == nil; i++ {
			n.children[i], err = r.value(y.Content[i], depth+1)
		}
	default:
		var invalid error
		if n.typ, n.text, invalid = scalar(y); invalid != nil {
			err = &syntaxError{n.line, "invalid YAML: " + strings.TrimPrefix(invalid.Error(), "yaml: ")}
		}
	}
	return n, err
}

func (r *yamlReader) members(pairs []*yaml.Node, depth int) ([]node, *syntaxError) {
	members := make([]node, 0, len(pairs)/2)
	var merged []node
	for i := 0; i < len(pairs); i += 2 {
		key, err := r.value(pairs[i], depth)
		if err != nil {
			return nil, err
		}
		value, err := r.value(pairs[i+1], depth)
		switch {
		case err != nil:
			return nil, err
		case key.typ == listNode || key.typ == mapNode || key.typ == nullNode:
			return nil, &syntaxError{key.line, "a key must be a string, not " + key.describe()}
		case pairs[i].Tag != "!!merge":
			value.key, value.line = key.text, key.line
			members = append(members, value)
		case value.typ == listNode:
			merged = append(merged, value.children...)
		default:
			merged = append(merged, value)
		}
	}
	if merged == nil {
		return members, nil
	}
	return merge(members, merged)
}

// merge adds to members the keys that it lacks, taking each from the first map that has it.
func merge(members, maps []node) ([]node, *syntaxError) {
	present := make(map[string]bool)
	for _, member := range members {
		present[member.key] = true
	}
	for _, from := range maps {
		if from.typ != mapNode {
			return nil, &syntaxError{from.line, `"<<" merges maps, not ` + from.describe()}
		}
		for _, member := range from.children {
			if !present[member.key] {
				present[member.key] = true
				members = append(members, member)
			}
		}
	}
	return members, nil
}

// scalar gives a scalar the meaning that it has to kubectl, which reads YAML 1.1 and leaves dates as text.
func scalar(y *yaml.Node) (nodeType, string, error) {
	if y.Style == 0 {
		switch y.Value {
		case "y", "Y", "yes", "Yes", "YES", "on", "On", "ON":
			return boolNode, "true", nil
		case "n", "N", "no", "No", "NO", "off", "Off", "OFF":
			return boolNode, "false", nil
		}
	}
	if y.Tag == "!!str" || y.Tag == "!!timestamp" {
		return stringNode, y.Value, nil
	}
	var value any
	if err := y.Decode(&value); err != nil {
		return nullNode, "", err
	}
	switch value := value.(type) {
	case nil:
		return nullNode, "", nil
	case bool:
		return boolNode, strconv.FormatBool(value), nil
	case int, int64, uint64:
		return numberNode, fmt.Sprint(value), nil
	case float64:
		if math.IsInf(value, 0) || math.IsNaN(value) {
			return nullNode, "", fmt.Errorf("%s is not a finite number", y.Value)
		}
		return numberNode, formatFloat(value), nil
	default:
		return stringNode, fmt.Sprint(value), nil
	}
}
