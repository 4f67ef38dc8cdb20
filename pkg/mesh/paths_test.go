package mesh

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"fairlead/pkg/model"
)

func holds(c model.Condition, value string) bool {
	part := func(c model.Condition) bool { return holds(c, value) }
	switch p := c.Pattern; {
	case c.Test == model.AllOf:
		return !slices.ContainsFunc(c.Of.Items(), func(c model.Condition) bool { return !part(c) })
	case c.Test == model.AnyOf || c.Test == model.NoneOf:
		return slices.ContainsFunc(c.Of.Items(), part) == (c.Test == model.AnyOf)
	case p.By == model.Regex:
		return regexp.MustCompile("^(?:" + p.Text + ")$").MatchString(value)
	case p.By == model.Exact:
		return value == p.Text
	case p.AtEnd:
		return strings.HasSuffix(value, p.Text)
	default:
		return strings.HasPrefix(value, p.Text)
	}
}

// serverSteps are what a server may do to a path, in any order.
var serverSteps = []func(string) string{
	strings.NewReplacer("%2f", "/", "%5C", "/").Replace,
	func(p string) string { return regexp.MustCompile(`;[^/]*`).ReplaceAllString(p, "") },
	func(p string) string { return regexp.MustCompile(`/+`).ReplaceAllString(p, "/") },
	func(p string) string {
		if strings.HasSuffix(p, "/") || strings.HasSuffix(p, "/.") || strings.HasSuffix(p, "/..") {
			return strings.TrimSuffix(path.Clean(p), "/") + "/"
		}
		return path.Clean(p)
	},
}

func TestNoReadingOfAPathGetsPastARule(t *testing.T) {
	meanings := map[string]string{
		"/a": `/a`, "/a/b": `/a/b`, "/a/*": `/a/.*`, "/a*": `/a.*`, "*/b": `.*/b`, "*.c": `.*\.c`, "/*": `/.*`,
		"/{*}/b": `/[^/]+/b`, "/a/{**}": `/a/.*`, "/a/{**}/b": `/a/.*/b`, "/{*}/a/{**}": `/[^/]+/a/.*`,
	}
	pieces := rapid.SliceOfN(rapid.SampledFrom([]string{"/a", "/a", "/b", "/b", "/", "a", "b", ".c", "%2f", "%5C", ";", "..", "/.."}), 0, 5)
	rapid.Check(t, func(t *rapid.T) {
		request := "/" + strings.TrimPrefix(strings.Join(pieces.Draw(t, "pieces"), ""), "/")
		if slices.Contains(strings.Split(request, "/"), "..") {
			request = path.Clean(request) // The proxy has done that much.
		}
		served := request
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, len(serverSteps)-1), 0, 4).Draw(t, "steps") {
			served = serverSteps[step](served)
		}
		for value, meaning := range meanings {
			meant := regexp.MustCompile("^" + meaning + "$").MatchString(served)
			denied, allowed := holds(pathCondition(reading{broad: true}, value), request), holds(pathCondition(reading{}, value), request)
			plain := !strings.ContainsAny(request, "%;") && !strings.Contains(request, "//")
			if meant && !denied || allowed && !meant || plain && denied != allowed {
				t.Fatalf("%s is served as %s, and %s denies it: %t, allows it: %t", request, served, value, denied, allowed)
			}
		}
	})
}
