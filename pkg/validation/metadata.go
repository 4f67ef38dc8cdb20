package validation

import (
	"strconv"

	api "istio.io/api/security/v1beta1"
	security "istio.io/client-go/pkg/apis/security/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"fairlead/pkg/object"
)

const (
	// AlwaysRejectAnnotation makes any object invalid. A denied dry run with it proves that the webhook is reached.
	AlwaysRejectAnnotation = "internal.istio.io/webhook-always-reject"
	dryRunAnnotation       = "istio.io/dry-run"
)

// reservedAnnotations are refused on Istio's kinds. Istio trusts the last two to name an object's true owner.
var reservedAnnotations = []string{AlwaysRejectAnnotation, "internal.istio.io/parents", "internal.istio.io/parent-namespace"}

// JudgedAnnotations lists the annotations that bear on the verdict of [Check].
var JudgedAnnotations = append([]string{dryRunAnnotation}, reservedAnnotations...)

// checkMetadata stands in for the API server, which objects in files never meet.
func checkMetadata(f *field, o object.Object) {
	if name := f.child("name"); name.require(o.GetName() != "") {
		checkSyntax(name, o.GetName(), validation.IsDNS1123Subdomain)
	}
	if o.GetNamespace() != "" {
		checkSyntax(f.child("namespace"), o.GetNamespace(), validation.IsDNS1123Label)
	}
	checkKubernetesLabels(f.child("labels"), o.GetLabels())
}

func checkKubernetesLabels(f *field, labels map[string]string) {
	for key, value := range sorted(labels) {
		checkSyntax(f.key(key), key, validation.IsQualifiedName)
		checkSyntax(f.key(key), value, validation.IsValidLabelValue)
	}
}

// checkSyntax applies one of the API server's own rules.
func checkSyntax(f *field, value string, faults func(string) []string) {
	if found := faults(value); len(found) > 0 {
		f.errorf("%q: %s", value, found[0])
	}
}

func checkIstioAnnotations(f *field, o object.Object) {
	annotations := o.GetAnnotations()
	for _, name := range reservedAnnotations {
		if _, ok := annotations[name]; ok {
			f.key(name).errorf("is reserved, and an object that has it is always refused")
		}
	}
	value, ok := annotations[dryRunAnnotation]
	if !ok {
		return
	}
	policy, ok := o.(*security.AuthorizationPolicy)
	if !ok || policy.Spec.Action != api.AuthorizationPolicy_ALLOW && policy.Spec.Action != api.AuthorizationPolicy_DENY {
		f.key(dryRunAnnotation).errorf("applies only to an AuthorizationPolicy with the action ALLOW or DENY")
	} else if _, err := strconv.ParseBool(value); err != nil {
		f.key(dryRunAnnotation).errorf("must be true or false, not %q", value)
	}
}
