package status

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"
	istiometa "istio.io/api/meta/v1alpha1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// ConditionType is the one condition that Fairlead keeps. It is True, or absent.
const ConditionType = "fairlead.io/Problems"

// The reasons of the condition and of Events.
const (
	ReasonInvalid = "Invalid"
	ReasonWarning = "Warning"
)

// These bound a message, so that a status cannot push its object over the size limit.
const (
	maxLines     = 10
	maxLineRunes = 500
)

// summary is what matters of our condition.
type summary struct {
	reason     string
	message    string // A line for each problem.
	generation int64
}

func (s summary) empty() bool { return s.reason == "" && s.message == "" }

// summarize gives the same text in whatever order the problems come. Errors are first.
func summarize(problems []model.Problem) summary {
	if len(problems) == 0 {
		return summary{}
	}
	lines := make([]string, len(problems))
	for i, p := range problems {
		lines[i] = fmt.Sprintf("%s: %.*s", p.Severity, maxLineRunes, model.Problem{Field: p.Field, Message: p.Message})
	}
	slices.Sort(lines)
	lines = slices.Compact(lines)
	if rest := len(lines) - maxLines; rest > 0 {
		lines = append(lines[:maxLines], fmt.Sprintf("and %d more", rest))
	}
	s := summary{reason: ReasonWarning, message: strings.Join(lines, "\n")}
	if model.HasError(problems) {
		s.reason = ReasonInvalid
	}
	return s
}

// addedTo returns the lines that before lacks.
func (s summary) addedTo(before summary) string {
	known := strings.Split(before.message, "\n")
	added := slices.DeleteFunc(strings.Split(s.message, "\n"), func(line string) bool { return slices.Contains(known, line) })
	return strings.Join(added, "\n")
}

// conditionsOf returns nil for a kind that is not Istio's. Those have a field in common, but no method.
func conditionsOf(o object.Object) *[]*istiometa.IstioCondition {
	status := reflect.ValueOf(o).Elem().FieldByName("Status")
	if status.Kind() != reflect.Struct {
		return nil
	}
	field := status.FieldByName("Conditions")
	if !field.IsValid() {
		return nil
	}
	conditions, _ := reflect.TypeAssert[*[]*istiometa.IstioCondition](field.Addr())
	return conditions
}

func ours(condition *istiometa.IstioCondition) bool { return condition.GetType() == ConditionType }

func find(conditions []*istiometa.IstioCondition) summary {
	i := slices.IndexFunc(conditions, ours)
	if i < 0 {
		return summary{}
	}
	return summary{conditions[i].GetReason(), conditions[i].GetMessage(), conditions[i].GetObservedGeneration()}
}

// replace makes our condition say s, and leaves the others alone.
func replace(conditions *[]*istiometa.IstioCondition, s summary) {
	since := timestamppb.Now()
	if i := slices.IndexFunc(*conditions, ours); i >= 0 {
		since = (*conditions)[i].GetLastTransitionTime()
	}
	*conditions = slices.DeleteFunc(*conditions, ours)
	if !s.empty() {
		*conditions = append(*conditions, &istiometa.IstioCondition{
			Type:               ConditionType,
			Status:             string(meta.ConditionTrue),
			Reason:             s.reason,
			Message:            s.message,
			ObservedGeneration: s.generation,
			LastTransitionTime: since,
		})
	}
}
