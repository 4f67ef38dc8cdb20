package validation

import (
	"slices"
	"strings"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// CheckDocument returns the problems of decoding a document and of checking its object, with their lines.
// A kind that is meant for a mesh but that Fairlead does not read gets a warning, and any other kind nothing.
func CheckDocument(doc *object.Document) []model.Problem {
	if warning, ok := doc.Unsupported(); ok {
		return []model.Problem{warning}
	}
	problems := slices.Clone(doc.Problems)
	if doc.Object == nil {
		return problems
	}
	isEcho := echoesOf(doc.Problems)
	for _, problem := range Check(doc.Object) {
		if len(doc.Problems) == 0 || problem.Severity == model.Error && !isEcho(problem) {
			problems = append(problems, doc.Locate(problem))
		}
	}
	return problems
}

// echoesOf recognises the problems that may only follow from a field having failed to decode:
// those at, in or around that field, and a missing field beside it, which it may be a misspelling of.
func echoesOf(undecoded []model.Problem) func(model.Problem) bool {
	broken, around := map[string]bool{}, map[string]bool{}
	for _, problem := range undecoded {
		broken[problem.Field] = true
		for path := problem.Field; path != ""; path = parentPath(path) {
			around[path] = true
		}
	}
	return func(problem model.Problem) bool {
		for path := problem.Field; path != ""; path = parentPath(path) {
			if broken[path] {
				return true
			}
		}
		missing := strings.HasPrefix(problem.Message, "is required")
		return broken[""] || around[problem.Field] || missing && around[parentPath(problem.Field)]
	}
}

func parentPath(path string) string {
	return path[:max(strings.LastIndexAny(path, ".["), 0)]
}
