package mesh

import (
	"testing"

	"pgregory.net/rapid"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
)

// interview asks a scope a series of questions, each picked by the answers so far, and returns the answers.
// Inner runs a shorter interview as part of this one.
func interview(v *Viewer, questions model.List[uint8], inner func(*Viewer, model.List[uint8]) int) (answers int) {
	for i, question := range questions.Items() {
		pick := int(question) + answers
		name := [...]string{"plum", "fig", "pear"}[pick/4%3]
		var yes bool
		switch pick % 4 {
		case 0:
			yes = v.in(name)
		case 1:
			yes = v.has(map[string]string{name: "on", [...]string{"plum", "fig"}[i%2]: "on"})
		case 2:
			yes = v.imports(name, uint32(i%2*80), func(pattern model.Host) bool { return pattern.Covers("cart") })
		default:
			answers += inner(v, model.ListOf(questions.Items()[:i/2]...))
		}
		if answers *= 2; yes {
			answers++
		}
	}
	return answers
}

func TestNarrowingAScopeNeverChangesAResult(t *testing.T) {
	names := rapid.SampledFrom([]string{"plum", "fig", "pear"})
	rules := rapid.Custom(func(t *rapid.T) importRule {
		return importRule{
			listener:  rapid.SampledFrom([]uint32{0, 80}).Draw(t, "listener"),
			namespace: rapid.OneOf(names, rapid.Just("*")).Draw(t, "namespace"),
			host:      rapid.SampledFrom([]model.Host{"*", "cart", "shop"}).Draw(t, "host"),
			exclude:   rapid.Bool().Draw(t, "exclude"),
		}
	})
	var direct func(*Viewer, model.List[uint8]) int
	direct = func(v *Viewer, questions model.List[uint8]) int { return interview(v, questions, direct) }

	rapid.Check(t, func(t *rapid.T) {
		var graph incremental.Graph
		var scoped *Scoped[model.List[uint8], int]
		scoped = NewScoped(&graph, func(v *Viewer, questions model.List[uint8]) int { return interview(v, questions, scoped.Get) })
		questions := model.ListOf(rapid.SliceOfN(rapid.Uint8Range(0, 11), 1, 10).Draw(t, "questions")...)
		for range 8 {
			scope := Scope{
				namespace:  names.Draw(t, "namespace"),
				labels:     model.LabelsOf(rapid.MapOfN(names, rapid.SampledFrom([]string{"on", "off"}), 0, 3).Draw(t, "labels")),
				restricted: rapid.Bool().Draw(t, "restricted"),
				imports:    model.ListOf(rapid.SliceOfN(rules, 0, 4).Draw(t, "imports")...),
				listeners:  model.ListOf(egressListener{port: 80}, egressListener{}),
			}
			want := direct(NewViewer(incremental.Reader{}, scope), questions)
			incremental.NewWatch(&graph, func(r incremental.Reader) int { return scoped.Get(NewViewer(r, scope), questions) },
				func(got int, failure *incremental.Failure) {
					if got != want || failure != nil {
						t.Errorf("%+v answered %b, %v; want %b", scope, got, failure, want)
					}
				})
		}
	})
}
