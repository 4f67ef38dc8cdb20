package object

import (
	"slices"
	"strconv"
)

// lineIndex gives the line of each field, counted from the start of its document. It lives
// as long as the object does, so it holds eight bytes a field rather than paths or the syntax tree.
type lineIndex []fieldLine

type fieldLine struct {
	path pathHash
	line int32
}

// pathHash is the FNV-1a hash of a field path. A collision costs no more than a wrong line in a message.
type pathHash uint32

const rootPath pathHash = 2166136261

// extend hashes `a.b`, `a[b]` and `a["b"]` alike, and so too `max_retries` and `maxRetries`.
func (h pathHash) extend(text string) pathHash {
	for _, c := range []byte(text) {
		switch {
		case c == ']' || c == '"' || c == '_':
			continue
		case c == '[':
			c = '.'
		case 'A' <= c && c <= 'Z':
			c += 'a' - 'A'
		}
		h = (h ^ pathHash(c)) * 16777619
	}
	return h
}

func indexLines(root *node) lineIndex {
	index := slices.Clone(make(lineIndex, 0, 128).add(root, rootPath))
	for i := range index {
		index[i].line -= int32(root.line)
	}
	return index
}

func (index lineIndex) add(n *node, path pathHash) lineIndex {
	index = append(index, fieldLine{path, int32(n.line)})
	for i := range n.children {
		step := n.children[i].key
		if n.typ == listNode {
			step = strconv.Itoa(i)
		}
		index = index.add(&n.children[i], path.extend(".").extend(step))
	}
	return index
}

// find gives the line of a field or else of its nearest ancestor, and 0 if the index is empty.
func (index lineIndex) find(field string) int {
	path := "." + field
	for end := len(path); end >= 0; end-- {
		if end < len(path) && path[end] != '.' && path[end] != '[' {
			continue
		}
		hash := rootPath.extend(path[:end])
		if i := slices.IndexFunc(index, func(f fieldLine) bool { return f.path == hash }); i >= 0 {
			return int(index[i].line)
		}
	}
	return 0
}
