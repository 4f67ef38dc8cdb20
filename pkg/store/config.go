package store

import (
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

// Config is a stored object of one of Istio's kinds.
type Config[Spec proto.Message] struct {
	model.Origin
	Spec Spec
	// DryRun marks a policy that is evaluated, but not enforced.
	DryRun bool
	// faults are the paths of the fields that have errors. An API server stores such objects when admission is off.
	faults model.List[string]
}

// OriginOf returns the origin of what is made from a changed object.
func OriginOf(c source.Change) model.Origin {
	origin := model.Origin{Ref: c.Ref}
	if created := c.Object.GetCreationTimestamp(); !created.IsZero() {
		origin.Created = created.Unix()
	}
	return origin
}

// ByAge orders objects so that the first wins a conflict.
func ByAge[Spec proto.Message](a, b *Config[Spec]) int { return a.Compare(b.Origin) }

// Faulty reports whether the field at a path, or one inside it, has an error.
func (c *Config[Spec]) Faulty(path string) bool {
	return slices.ContainsFunc(c.faults.Items(), func(fault string) bool { return inside(fault, path) })
}

// FaultyOutside reports whether there is an error anywhere but inside the given fields.
// Those are the ones whose parts the caller can set aside one by one.
func (c *Config[Spec]) FaultyOutside(paths ...string) bool {
	return slices.ContainsFunc(c.faults.Items(), func(fault string) bool {
		return !slices.ContainsFunc(paths, func(path string) bool { return fault != path && inside(fault, path) })
	})
}

func inside(field, path string) bool {
	rest, found := strings.CutPrefix(field, path)
	return found && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

func newTable[Spec proto.Message](graph *incremental.Graph) *incremental.Table[model.Ref, Config[Spec]] {
	return incremental.NewTable[model.Ref](graph, func(a, b *Config[Spec]) bool {
		return a.Origin == b.Origin && a.DryRun == b.DryRun && a.faults == b.faults && proto.Equal(a.Spec, b.Spec)
	})
}

func put[O object.Object, Spec proto.Message](table *incremental.Table[model.Ref, Config[Spec]], c source.Change, specOf func(O) Spec) {
	o, exists := c.Object.(O)
	if !exists {
		table.Set(c.Ref, nil)
		return
	}
	var faults []string
	for _, problem := range c.Problems {
		if problem.Severity == model.Error {
			faults = append(faults, problem.Field)
		}
	}
	dryRun, _ := strconv.ParseBool(o.GetAnnotations()["istio.io/dry-run"]) // Validation reports what is neither true nor false.
	table.Set(c.Ref, &Config[Spec]{
		Origin: OriginOf(c),
		Spec:   specOf(o),
		DryRun: dryRun,
		faults: model.ListOf(faults...),
	})
}
