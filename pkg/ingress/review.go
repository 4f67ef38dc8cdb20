package ingress

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	networking "k8s.io/api/networking/v1"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/registry"
	"fairlead/pkg/source"
	"fairlead/pkg/store"
)

// Report says what carries over of one Ingress.
type Report struct {
	Ingress model.Ref `json:"ingress"`
	// Outcome is Honoured if it has no problem, Refused if one is an error, and otherwise Differs.
	Outcome     Outcome   `json:"outcome"`
	Annotations []Finding `json:"annotations,omitempty"`
}

// String gives a line for the Ingress, and one for each annotation.
func (r Report) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s: %s\n", r.Ingress, r.Outcome)
	for _, finding := range r.Annotations {
		fmt.Fprintf(&text, "  %-8s  %s\n", finding.Outcome, finding.Annotation)
	}
	return text.String()
}

// Review converts the Ingresses among some objects, as a server would. A class that is not among them as one of ours
// is taken to have a gateway of its own, with nginx's defaults. Secrets are not read, and Services need not be there.
func Review(objects []source.Change) (reports []Report, problems []model.Problem) {
	const domain, unnamed = "cluster.local", "(default)"
	var graph incremental.Graph
	found, services := incremental.NewTally[model.Problem](), registry.New(&graph, domain)
	c := New(&graph, store.New(&graph, model.Ref{}), services, Options{
		Domain: domain, Discovered: func(incremental.Reader, string) bool { return true }, Problems: found,
	})
	c.partial = true

	var specs []*spec
	classes := map[string]*classSpec{}
	for _, change := range objects {
		switch o := change.Object.(type) {
		case *networking.Ingress:
			s := parse(store.OriginOf(change), o, false)
			s.className, s.legacyClass = cmp.Or(s.legacyClass, s.className, unnamed), ""
			specs = append(specs, s)
		case *networking.IngressClass:
			classes[o.Name] = parseClass(store.OriginOf(change), o)
		default:
			if change.Ref.Kind == object.Service.Name {
				services.Apply(change)
			}
		}
	}
	for _, s := range specs {
		c.specs.Set(s.Ref, s)
		if name := s.className; classes[name] == nil || !classes[name].ours {
			classes[name] = &classSpec{Origin: model.Origin{Ref: object.IngressClass.Ref("", name)}, ours: true, class: class{
				name: name, selector: model.LabelsOf(map[string]string{"class": name}), nginxDefaults: true, sslRedirect: true,
			}}
		}
	}
	for _, class := range classes {
		c.classSpecs.Set(class.Ref, class)
	}
	audit := c.Audit(&graph)
	incremental.NewWatch(&graph, func(r incremental.Reader) bool { audit(r); return true }, func(_ bool, failure *incremental.Failure) {
		if failure != nil {
			panic(failure)
		}
	})

	outcomes := map[model.Ref]Outcome{}
	found.Drain(func(problem model.Problem, _ bool) {
		if problems = append(problems, problem); problem.Severity == model.Error {
			outcomes[problem.Object] = Refused
		}
		outcomes[problem.Object] = cmp.Or(outcomes[problem.Object], Differs)
	})
	for _, s := range specs {
		reports = append(reports, Report{Ingress: s.Ref, Outcome: cmp.Or(outcomes[s.Ref], Honoured), Annotations: s.findings.Items()})
	}
	slices.SortFunc(problems, func(a, b model.Problem) int { return cmp.Compare(a.String(), b.String()) })
	return reports, problems
}
