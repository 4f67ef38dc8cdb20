package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	admission "k8s.io/api/admission/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/validation"
)

const (
	// maxListed bounds the errors, and the warnings, in one answer.
	maxListed = 50
	// lookupTimeout bounds the wait for Secrets, which can only yield warnings.
	lookupTimeout = time.Second
)

// refusal is the reason label of galley_validation_failed.
type refusal string

const (
	undecodable refusal = "yaml_decode_error"
	unknownKind refusal = "unknown_type"
	invalid     refusal = "invalid_resource"
)

// verdict admits an object unless it has a refusal.
type verdict struct {
	kind     *object.Kind
	refusal  refusal
	problems []model.Problem
}

func (h *Handler) review(ctx context.Context, request *admission.AdmissionRequest) verdict {
	switch {
	case request.SubResource != "":
		return verdict{}
	case request.Operation == admission.Create, request.Operation == admission.Update:
		return h.reviewWrite(ctx, request)
	case request.Operation == admission.Delete:
		// The request has no name when a whole collection goes, but each old object does.
		if doc := decode(request, request.OldObject.Raw); doc.Kind != nil {
			return verdict{problems: h.index.DeletionWarnings(doc.Ref)}
		}
	}
	return verdict{}
}

func (h *Handler) reviewWrite(ctx context.Context, request *admission.AdmissionRequest) verdict {
	doc := decode(request, request.Object.Raw)
	v := verdict{kind: doc.Kind, problems: validation.CheckDocument(&doc)}
	switch {
	case doc.Kind == nil && len(doc.Problems) > 0:
		v.refusal = undecodable
	case doc.Kind == nil && len(v.problems) == 0:
		v.refuse(unknownKind, "kind", fmt.Sprintf("%s of %s is not known to this webhook", doc.Ref.Kind, doc.APIVersion))
	case doc.Kind == nil:
		if judgedPartsOf(request.Object.Raw).alwaysRejected() {
			v.refuse(invalid, "metadata.annotations."+validation.AlwaysRejectAnnotation, "is reserved")
		}
	case !model.HasError(v.problems):
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		v.problems = append(v.problems, h.index.Warnings(ctx, doc.Object)...)
	case !changesNothingJudged(request):
		v.refusal = invalid
	}
	return v
}

func decode(request *admission.AdmissionRequest, raw []byte) object.Document {
	doc := object.Decode(raw)
	if doc.Kind != nil && !doc.Kind.ClusterScoped && request.Namespace != "" {
		doc.Ref.Namespace = request.Namespace
		doc.Object.SetNamespace(request.Namespace)
	}
	return doc
}

func (v *verdict) refuse(reason refusal, field, message string) {
	v.refusal, v.problems = reason, []model.Problem{{Severity: model.Error, Field: field, Message: message}}
}

// judgedParts are the parts of an object whose change calls for a new verdict.
type judgedParts struct {
	Metadata struct {
		Annotations map[string]*string `json:"annotations"`
	} `json:"metadata"`
	Spec any `json:"spec"`
}

// judgedPartsOf returns nil for text that is no object.
func judgedPartsOf(raw []byte) *judgedParts {
	var parts *judgedParts
	if json.Unmarshal(raw, &parts) != nil {
		return nil
	}
	return parts
}

func (p *judgedParts) alwaysRejected() bool {
	return p != nil && p.Metadata.Annotations[validation.AlwaysRejectAnnotation] != nil
}

// changesNothingJudged finds the updates that even an invalid object must allow, such as the removal of a finalizer.
func changesNothingJudged(request *admission.AdmissionRequest) bool {
	if request.Operation != admission.Update {
		return false
	}
	before, after := judgedPartsOf(request.OldObject.Raw), judgedPartsOf(request.Object.Raw)
	if before == nil || after == nil || after.alwaysRejected() {
		return false
	}
	return reflect.DeepEqual(before.Spec, after.Spec) && !slices.ContainsFunc(validation.JudgedAnnotations, func(name string) bool {
		return !reflect.DeepEqual(before.Metadata.Annotations[name], after.Metadata.Annotations[name])
	})
}

func (v verdict) response(uid types.UID) *admission.AdmissionResponse {
	if v.refusal == "" {
		return &admission.AdmissionResponse{UID: uid, Allowed: true, Warnings: describe(v.problems)}
	}
	faults := slices.DeleteFunc(v.problems, func(p model.Problem) bool { return p.Severity != model.Error })
	return &admission.AdmissionResponse{UID: uid, Result: &meta.Status{
		Status:  meta.StatusFailure,
		Code:    http.StatusBadRequest,
		Message: "configuration is invalid: " + strings.Join(describe(faults), "; "),
	}}
}

// describe names the object only in warnings, which kubectl prints with nothing to say what they are about.
func describe(problems []model.Problem) []string {
	var lines []string
	for _, problem := range problems[:min(len(problems), maxListed)] {
		problem.File, problem.Line = "", 0
		if problem.Severity == model.Error {
			problem.Object = model.Ref{}
		}
		lines = append(lines, problem.String())
	}
	if more := len(problems) - maxListed; more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return lines
}
