package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Kind is the name of an input kind as users write it, such as "VirtualService".
type Kind string

// Ref identifies an input object. Namespace is empty for cluster-scoped kinds.
type Ref struct {
	Kind      Kind   `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
}

func (r Ref) String() string {
	if r.Namespace == "" {
		return string(r.Kind) + " " + r.Name
	}
	return string(r.Kind) + " " + r.Namespace + "/" + r.Name
}

// Compare orders references by namespace, name and kind.
func (r Ref) Compare(other Ref) int {
	return cmp.Or(
		cmp.Compare(r.Namespace, other.Namespace),
		cmp.Compare(r.Name, other.Name),
		cmp.Compare(r.Kind, other.Kind),
	)
}

// Severity says whether a problem keeps its subject out of force.
type Severity string

const (
	// Error marks input that is refused.
	Error Severity = "error"
	// Warning marks input that is accepted but may not do what its author expects.
	Warning Severity = "warning"
)

// Problem is one thing wrong with one input.
type Problem struct {
	Severity Severity `json:"severity"`
	// Object is zero when the fault lies in a file that could not be parsed.
	Object Ref `json:"object,omitzero"`
	// Field is a path from the object's root, such as "spec.http[0].route[1].weight".
	Field   string `json:"field,omitempty"`
	Message string `json:"message"`
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
}

// String gives the problem as "file:line: Kind namespace/name: field: message", less the unknown parts.
func (p Problem) String() string {
	var parts []string
	switch {
	case p.File != "" && p.Line > 0:
		parts = append(parts, fmt.Sprintf("%s:%d", p.File, p.Line))
	case p.File != "":
		parts = append(parts, p.File)
	}
	if p.Object != (Ref{}) {
		parts = append(parts, p.Object.String())
	}
	if p.Field != "" {
		parts = append(parts, p.Field)
	}
	return strings.Join(append(parts, p.Message), ": ")
}

// HasError reports whether any of the problems is an error.
func HasError(problems []Problem) bool {
	return slices.ContainsFunc(problems, func(p Problem) bool { return p.Severity == Error })
}
