package validation

import (
	"slices"
	"strings"

	core "k8s.io/api/core/v1"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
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
	for _, problem := range CheckLoaded(DefaultMeshConfigName)(doc.Object, doc.Problems) {
		problems = append(problems, doc.Locate(problem))
	}
	return problems
}

// CheckLoaded returns the check that a source runs on each object: [Check], and for a ConfigMap of the given name,
// the checks of the mesh's settings. Of an object that did not decode whole, it gives only the further errors.
func CheckLoaded(meshConfigName string) source.Check {
	return func(o object.Object, undecoded []model.Problem) []model.Problem {
		problems := Check(o)
		if settings, ok := o.(*core.ConfigMap); ok && settings.Name == meshConfigName {
			problems = append(problems, checkMeshConfig(settings)...)
		}
		if len(undecoded) == 0 {
			return problems
		}
		isEcho := echoesOf(undecoded)
		return slices.DeleteFunc(problems, func(p model.Problem) bool { return p.Severity != model.Error || isEcho(p) })
	}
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
