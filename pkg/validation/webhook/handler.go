// Package webhook is the validating admission webhook, and the controller that keeps its configuration in force.
package webhook

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	admission "k8s.io/api/admission/v1"

	"fairlead/pkg/object"
	"fairlead/pkg/validation"
)

// maxReviewSize leaves room for an object, its old version and the envelope.
const maxReviewSize = 2*object.MaxObjectSize + 1<<20

// Handler answers AdmissionReviews. It changes nothing, so a dry run is treated like any other request.
type Handler struct {
	index                      *validation.Index
	passed, failed, httpErrors *prometheus.CounterVec
}

// NewHandler returns the handler for /validate and /validate/. Its metrics have Istio's names.
func NewHandler(index *validation.Index, metrics prometheus.Registerer) *Handler {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &Handler{
		index:      index,
		passed:     counter("galley_validation_passed", "Objects admitted.", "group", "version", "resource"),
		failed:     counter("galley_validation_failed", "Objects refused.", "group", "version", "resource", "reason"),
		httpErrors: counter("galley_validation_http_error", "Requests that held no review.", "status"),
	}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	review, status, err := readReview(w, r)
	if err != nil {
		h.httpErrors.WithLabelValues(strconv.Itoa(status)).Inc()
		http.Error(w, err.Error(), status)
		return
	}
	v := h.review(r.Context(), review.Request)
	h.count(review.Request, v)
	w.Header().Set("Content-Type", "application/json")
	// If this fails, the caller has gone.
	_ = json.NewEncoder(w).Encode(admission.AdmissionReview{TypeMeta: review.TypeMeta, Response: v.response(review.Request.UID)})
}

// readReview reads either version into the types of v1, since they have the same fields.
func readReview(w http.ResponseWriter, r *http.Request) (review admission.AdmissionReview, status int, err error) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return review, http.StatusMethodNotAllowed, errors.New("use POST")
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxReviewSize))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return review, http.StatusRequestEntityTooLarge, fmt.Errorf("the body is larger than %d MiB", maxReviewSize>>20)
	}
	if err != nil || len(body) == 0 {
		return review, http.StatusBadRequest, errors.New("the body is empty or was cut short")
	}
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != "application/json" {
		return review, http.StatusUnsupportedMediaType, errors.New("the content type must be application/json")
	}
	if err := json.Unmarshal(body, &review); err != nil {
		return review, http.StatusBadRequest, fmt.Errorf("the body is not an AdmissionReview: %w", err)
	}
	knownVersion := review.APIVersion == "admission.k8s.io/v1" || review.APIVersion == "admission.k8s.io/v1beta1"
	if !knownVersion || review.Kind != "AdmissionReview" || review.Request == nil {
		return review, http.StatusBadRequest, errors.New("the body must be an AdmissionReview of admission.k8s.io/v1 or v1beta1, with a request")
	}
	return review, http.StatusOK, nil
}

// count takes labels only from our own table of kinds, since any caller could otherwise add series without end.
func (h *Handler) count(request *admission.AdmissionRequest, v verdict) {
	if request.Operation != admission.Create && request.Operation != admission.Update {
		return
	}
	group, version, resource := "other", "other", "other"
	if kind := v.kind; kind != nil {
		group, resource = kind.Group, kind.Resource
		if slices.Contains(kind.Versions, request.Kind.Version) {
			version = request.Kind.Version
		}
	}
	if v.refusal == "" {
		h.passed.WithLabelValues(group, version, resource).Inc()
	} else {
		h.failed.WithLabelValues(group, version, resource, string(v.refusal)).Inc()
	}
}
