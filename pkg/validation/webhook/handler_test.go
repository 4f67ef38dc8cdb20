package webhook

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	admission "k8s.io/api/admission/v1"

	"fairlead/pkg/object"
	"fairlead/pkg/source"
	"fairlead/pkg/validation"
	"fairlead/test/rig"
)

const (
	soundSpec  = `{"hosts": ["cart"], "http": [{"directResponse": {"status": 204}}]}`
	brokenSpec = `{"hosts": ["cart"], "http": [{"timeout": "0s"}]}`
	rejectMe   = `, "annotations": {"` + validation.AlwaysRejectAnnotation + `": "true"}`
)

// istioObject is in the namespace plum. Its metadata follows the name.
func istioObject(kind, name, metadata, spec string) string {
	return fmt.Sprintf(`{"apiVersion": "networking.istio.io/v1", "kind": %q, "metadata": {"namespace": "plum", "name": %q%s}, "spec": %s}`,
		kind, name, metadata, spec)
}

func route(metadata, spec string) string {
	return istioObject("VirtualService", "cart", metadata, spec)
}

func reviewOf(operation admission.Operation, after, before string) string {
	return fmt.Sprintf(`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "7", "namespace": "plum",
		"kind": {"version": "v1"}, "operation": %q, "object": %s, "oldObject": %s}}`, operation, after, before)
}

func newHandler(metrics prometheus.Registerer, stored ...string) *Handler {
	index := validation.NewIndex(validation.IndexOptions{})
	for _, text := range stored {
		doc := object.Decode([]byte(text))
		index.Apply([]source.Change{{Ref: doc.Ref, Object: doc.Object}})
	}
	return NewHandler(index, metrics)
}

func send(h http.Handler, method, contentType, body string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(method, "/validate", strings.NewReader(body))
	request.Header.Set("Content-Type", contentType)
	response := httptest.NewRecorder()
	h.ServeHTTP(response, request)
	return response
}

func answer(t testing.TB, h http.Handler, body string) (review admission.AdmissionReview) {
	t.Helper()
	response := send(h, http.MethodPost, "application/json; charset=utf-8", body)
	if err := json.Unmarshal(response.Body.Bytes(), &review); err != nil || review.Response == nil || review.Response.UID != "7" {
		t.Fatalf("answered %d: %s", response.Code, response.Body)
	}
	return review
}

func TestVerdicts(t *testing.T) {
	rule := istioObject("DestinationRule", "pay", "", `{"host": "pay", "subsets": [{"name": "old"}]}`)
	h := newHandler(nil, rule, istioObject("VirtualService", "pay", "",
		`{"hosts": ["pay"], "tcp": [{"route": [{"destination": {"host": "pay", "subset": "old"}}]}]}`))
	create := func(o string) string { return reviewOf(admission.Create, o, "null") }
	update := func(after, before string) string { return reviewOf(admission.Update, after, before) }
	for name, c := range map[string]struct {
		review, denial, warning string
	}{
		"valid": {review: create(route("", soundSpec))},
		"every error at once": {
			review: create(route("", brokenSpec)),
			denial: "configuration is invalid: spec.http[0].route: is required, unless the rule has a redirect or directResponse; spec.http[0].timeout",
		},
		"misspelt field":     {review: create(route("", `{"hots": []}`)), denial: `did you mean "hosts"?`},
		"unknown top level":  {review: create(route("", soundSpec+`, "extra": 1`)), denial: "extra"},
		"no object":          {review: create("null"), denial: "configuration is invalid"},
		"always rejected":    {review: create(route(rejectMe, soundSpec)), denial: validation.AlwaysRejectAnnotation},
		"rejected in update": {review: update(route(rejectMe, soundSpec), route(rejectMe, soundSpec)), denial: validation.AlwaysRejectAnnotation},
		"rejected, any kind": {review: create(istioObject("EnvoyFilter", "a", rejectMe, "{}")), denial: validation.AlwaysRejectAnnotation},
		"other Istio kind":   {review: create(istioObject("EnvoyFilter", "a", "", "{}")), warning: "has no effect"},
		"foreign kind":       {review: create(`{"apiVersion": "apps/v1", "kind": "Deployment"}`), denial: "not known"},
		"finalizer of an invalid object": {
			review:  update(route(`, "annotations": {"note": "a"}`, brokenSpec), route(`, "finalizers": ["a/b"]`, brokenSpec)),
			warning: "spec.http[0].route: is required",
		},
		"edit that stays invalid": {review: update(route("", brokenSpec), route("", "{}")), denial: "spec.http[0].route"},
		"judged annotation": {
			review: update(route(`, "annotations": {"istio.io/dry-run": "true"}`, soundSpec), route("", soundSpec)),
			denial: "istio.io/dry-run",
		},
		"deletion of a subset in use": {review: reviewOf(admission.Delete, "null", rule), warning: "still used by VirtualService plum/pay"},
		"deletion of an invalid one":  {review: reviewOf(admission.Delete, "null", route("", brokenSpec))},
		"other operation":             {review: reviewOf(admission.Connect, "null", "null")},
	} {
		t.Run(name, func(t *testing.T) {
			response := answer(t, h, c.review).Response
			if response.Allowed != (c.denial == "") || !response.Allowed && !strings.Contains(response.Result.Message, c.denial) {
				t.Errorf("want the denial %q, got %v", c.denial, response)
			}
			if warnings := strings.Join(response.Warnings, "\n"); (warnings == "") != (c.warning == "") || !strings.Contains(warnings, c.warning) {
				t.Errorf("want the warning %q, got %q", c.warning, warnings)
			}
		})
	}
}

func TestAnswerHasTheRequestsVersion(t *testing.T) {
	for _, version := range []string{"admission.k8s.io/v1", "admission.k8s.io/v1beta1"} {
		body := strings.Replace(reviewOf(admission.Create, route("", soundSpec), "null"), "admission.k8s.io/v1", version, 1)
		if review := answer(t, newHandler(nil), body); review.APIVersion != version || review.Kind != "AdmissionReview" {
			t.Errorf("answered %s with %v", version, review.TypeMeta)
		}
	}
}

func TestBadRequests(t *testing.T) {
	sound := reviewOf(admission.Create, route("", soundSpec), "null")
	for _, c := range []struct {
		method, contentType, body string
		status                    int
	}{
		{"GET", "", "", 405},
		{"POST", "application/json", "", 400},
		{"POST", "application/yaml", sound, 415},
		{"POST", "application/json", sound[:len(sound)/2], 400},
		{"POST", "application/json", `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}`, 400},
		{"POST", "application/json", strings.Replace(sound, "k8s.io/v1", "k8s.io/v2", 1), 400},
		{"POST", "application/json", sound + strings.Repeat(" ", maxReviewSize), 413},
	} {
		if got := send(newHandler(nil), c.method, c.contentType, c.body).Code; got != c.status {
			t.Errorf("%s %s %.40q: got %d, want %d", c.method, c.contentType, c.body, got, c.status)
		}
	}
}

func TestMetrics(t *testing.T) {
	registry := prometheus.NewRegistry()
	h := newHandler(registry)
	for _, o := range []string{route("", soundSpec), route("", soundSpec), route("", brokenSpec), `{"apiVersion": "a.b/v1", "kind": "C"}`} {
		answer(t, h, reviewOf(admission.Create, o, "null"))
	}
	send(h, http.MethodPost, "application/json", "")
	families, err := registry.Gather()
	rig.Check(t, err)
	var got []string
	for _, family := range families {
		for _, metric := range family.Metric {
			words := []string{family.GetName()}
			for _, label := range metric.Label {
				words = append(words, label.GetValue())
			}
			got = append(got, fmt.Sprint(strings.Join(words, " "), " = ", metric.Counter.GetValue()))
		}
	}
	if want := []string{
		"galley_validation_failed networking.istio.io invalid_resource virtualservices v1 = 1",
		"galley_validation_failed other unknown_type other other = 1",
		"galley_validation_http_error 400 = 1",
		"galley_validation_passed networking.istio.io virtualservices v1 = 2",
	}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

// crowdedHandler stores routes that all share one gateway, host and subset with the reviewed one.
func crowdedHandler(routes int) (h *Handler, review string) {
	const spec = `{"hosts": ["cart"], "gateways": ["mesh", "door"], "http": [{"route": [{"destination": {"host": "cart", "subset": "old"}}]}]}`
	stored := make([]string, routes)
	for i := range stored {
		stored[i] = istioObject("VirtualService", fmt.Sprintf("route-%04d", i), "", spec)
	}
	return newHandler(nil, stored...), reviewOf(admission.Create, route("", spec), "null")
}

func TestWorkDoesNotGrowWithStoredObjects(t *testing.T) {
	allocations := func(routes int) float64 {
		h, review := crowdedHandler(routes)
		return testing.AllocsPerRun(20, func() { answer(t, h, review) })
	}
	if few, many := allocations(5), allocations(5000); many > few*1.2 {
		t.Errorf("a review allocates %v times among 5 routes, and %v times among 5,000", few, many)
	}
}

func BenchmarkReview(b *testing.B) {
	for _, routes := range []int{5, 5000} {
		b.Run(fmt.Sprint(routes, " routes"), func(b *testing.B) {
			h, review := crowdedHandler(routes)
			var took []time.Duration
			for b.Loop() {
				start := time.Now()
				send(h, http.MethodPost, "application/json", review)
				took = append(took, time.Since(start))
			}
			slices.Sort(took)
			b.ReportMetric(float64(took[len(took)*99/100].Microseconds()), "p99-µs")
		})
	}
}

func FuzzHandler(f *testing.F) {
	var stored []string
	for kind, spec := range map[string]string{
		"VirtualService": `{"hosts": ["*.a.test"], "gateways": ["a/b"], "http": [{"match": [{"uri": {"regex": "\\pL{2}"}}],
			"headers": {"request": {"set": {"a": "%REQ(b)%"}}}, "route": [{"destination": {"host": "a", "subset": "b"}}]}, null],
			"tls": [{"match": [{"sniHosts": ["b.a.test"]}]}]}`,
		"DestinationRule": `{"host": "a", "subsets": [{"name": "b"}], "trafficPolicy": {"tls": {"credentialName": "c"},
			"loadBalancer": {"localityLbSetting": {"distribute": [{"from": "a/*", "to": {"b/c": 100}}]}}}}`,
		"Gateway": `{"servers": [{"hosts": ["./a.test"], "port": {"number": 1, "name": "a", "protocol": "TLS"},
			"tls": {"mode": "SIMPLE", "credentialName": "c", "cipherSuites": ["[AES128-SHA|AES]", "ALL"]}}]}`,
		"ServiceEntry": `{"hosts": ["a.test"], "resolution": "STATIC", "ports": [{"number": 1, "name": "a"}], "endpoints": [{"address": "unix:///a"}]}`,
		"Sidecar":      `{"egress": [{"hosts": ["~a/*"]}], "ingress": [{"port": {"number": 1}, "defaultEndpoint": ":2"}]}`,
		"RequestAuthentication": `{"jwtRules": [{"issuer": "a",
			"jwks": "{\"keys\": [{\"kty\": \"EC\", \"crv\": \"P-256\", \"x\": \"AQ\", \"y\": \"AQ\"}]}"}]}`,
		"AuthorizationPolicy": `{"action": "DENY", "rules": [{"to": [{"operation": {"paths": ["/{*}"]}}],
			"when": [{"key": "request.headers[a]", "values": ["b"]}]}]}`,
	} {
		o := istioObject(kind, "a", "", spec)
		if strings.Contains(kind, "Auth") {
			o = strings.Replace(o, "networking", "security", 1)
		}
		stored = append(stored, o)
		f.Add(reviewOf(admission.Update, o, route("", soundSpec)))
		f.Add(reviewOf(admission.Delete, "null", o))
	}
	h := newHandler(nil, stored...)
	f.Fuzz(func(t *testing.T, body string) {
		response := send(h, http.MethodPost, "application/json", body)
		if response.Code >= 400 && response.Code < 500 {
			return
		}
		var review admission.AdmissionReview
		if err := json.Unmarshal(response.Body.Bytes(), &review); err != nil || review.Response == nil ||
			!review.Response.Allowed && !strings.HasPrefix(review.Response.Result.Message, "configuration is invalid: ") {
			t.Errorf("answered %d: %s", response.Code, response.Body)
		}
	})
}
