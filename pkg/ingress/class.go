package ingress

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	meshconfig "istio.io/api/mesh/v1alpha1"
	networking "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// An IngressClass is ours if it names either controller.
const (
	controllerName      = "fairlead.io/ingress-controller"
	istioControllerName = "istio.io/ingress-controller"
)

// The annotations of an IngressClass.
const (
	selectorKey      = "fairlead.io/gateway-selector"
	serviceKey       = "fairlead.io/gateway-service"
	nginxDefaultsKey = "fairlead.io/nginx-defaults"
	sslRedirectKey   = "fairlead.io/ssl-redirect"
)

const (
	legacyClassKey = "kubernetes.io/ingress.class"
	istioService   = "istio-ingressgateway"
)

// class says which gateway serves some Ingresses, and how.
type class struct {
	name     string
	selector model.Labels
	// service has the gateway's addresses. Only gateways in its namespace are given Secrets.
	service model.Ref
	// nginxDefaults and sslRedirect apply where an Ingress has no annotation that says otherwise.
	nginxDefaults, sslRedirect bool
}

// classSpec is an IngressClass. What it leaves empty comes from the mesh's settings.
type classSpec struct {
	model.Origin
	class           class
	ours, isDefault bool
	// problems keep the class out of force if one is an error, lest its Ingresses appear on another gateway.
	problems model.List[model.Problem]
}

func parseClass(origin model.Origin, o *networking.IngressClass) *classSpec {
	s := &classSpec{
		Origin: origin, class: class{name: o.Name},
		ours:      o.Spec.Controller == controllerName || o.Spec.Controller == istioControllerName,
		isDefault: o.Annotations[networking.AnnotationIsDefaultIngressClass] == "true",
	}
	if !s.ours {
		return s
	}
	var problems []model.Problem
	if o.Spec.Parameters != nil {
		problems = append(problems, model.Problem{Severity: model.Warning, Object: s.Ref, Field: "spec.parameters", Message: "has no effect"})
	}
	read := func(key, form string, parse func(string) bool) {
		if value, present := o.Annotations[key]; present && !parse(value) {
			problems = append(problems, model.Problem{
				Severity: model.Error, Object: s.Ref, Field: annotationField(key), Message: "must be " + form + "; until then the class is not served",
			})
		}
	}
	flag := func(to *bool) func(string) bool {
		return func(text string) bool {
			value, err := strconv.ParseBool(text)
			*to = value
			return err == nil
		}
	}
	read(selectorKey, "labels such as app=edge,tier=outer", func(text string) bool {
		set, err := labels.ConvertSelectorToLabelsMap(text)
		s.class.selector = model.LabelsOf(set)
		return err == nil && len(set) > 0
	})
	read(serviceKey, "namespace/name", func(text string) bool {
		namespace, name, _ := strings.Cut(text, "/")
		s.class.service = object.Service.Ref(namespace, name)
		return isName(namespace) && isName(name)
	})
	read(nginxDefaultsKey, "true or false", flag(&s.class.nginxDefaults))
	s.class.sslRedirect = s.class.nginxDefaults
	read(sslRedirectKey, "true or false", flag(&s.class.sslRedirect))
	s.problems = model.ListOf(problems...)
	return s
}

// catalog holds the classes that are ours.
type catalog struct {
	classes model.List[class]
	// legacy is what the mesh's settings call legacyName in the annotation. classless takes Ingresses that name none.
	legacyName        string
	legacy, classless model.Optional[class]
}

func (c *Converter) readCatalog(r incremental.Reader, _ struct{}) catalog {
	var config *meshconfig.MeshConfig
	if stored := c.store.MeshConfig(r); stored != nil {
		config = stored.Spec
	}
	if config.GetIngressControllerMode() == meshconfig.MeshConfig_OFF {
		return catalog{}
	}
	service := cmp.Or(config.GetIngressService(), istioService)
	label := service
	if service == istioService {
		label = "ingressgateway"
	}
	base := class{
		name:     cmp.Or(config.GetIngressClass(), "istio"),
		selector: model.LabelsOf(map[string]string{"istio": cmp.Or(config.GetIngressSelector(), label)}),
		service:  object.Service.Ref(c.options.Namespace, service),
	}

	known := catalog{legacyName: base.name, legacy: model.Some(base)}
	if config.GetIngressControllerMode() == meshconfig.MeshConfig_DEFAULT {
		known.classless = known.legacy
	}
	var classes []class
	for _, s := range c.allClasses.Get(r, struct{}{}) {
		for _, problem := range s.problems.Items() {
			c.options.Problems.Add(r, problem)
		}
		var served model.Optional[class]
		if s.ours && !model.HasError(s.problems.Items()) {
			served = model.Some(s.class)
			served.Value.selector, served.Value.service = cmp.Or(s.class.selector, base.selector), cmp.Or(s.class.service, base.service)
			classes = append(classes, served.Value)
		}
		if s.ours && s.Name == base.name {
			known.legacy = served
		}
		if s.isDefault { // Of several, the newest counts, as it does for the API server.
			known.classless = served
		}
	}
	known.classes = model.ListOf(classes...)
	return known
}

// all returns each class once.
func (k catalog) all() []class {
	classes := slices.Clip(k.classes.Items())
	for _, implied := range []model.Optional[class]{k.legacy, k.classless} {
		if implied.Set && !slices.Contains(classes, implied.Value) {
			classes = append(classes, implied.Value)
		}
	}
	return classes
}

func (k catalog) classOf(s *spec) (_ class, ours bool) {
	name := cmp.Or(s.legacyClass, s.className)
	switch {
	case name == "":
		return k.classless.Value, k.classless.Set
	case s.legacyClass == k.legacyName:
		return k.legacy.Value, k.legacy.Set
	}
	for _, class := range k.classes.Items() {
		if class.name == name {
			return class, true
		}
	}
	return class{}, false
}

// Proxy describes a gateway to [Converter.Gateway].
type Proxy struct {
	Namespace string
	// Account is empty unless the proxy proved it.
	Account string
	Matches func(selector model.Labels) bool
	Settings
}

// Settings are how a gateway serves any Ingress.
type Settings struct {
	// HTTPPort and HTTPSPort are where it receives what clients send to 80 and 443, or zero if it cannot.
	HTTPPort, HTTPSPort uint32
	Retry               model.Retry
}

// Gateway is all that the conversion of a host depends on of a proxy, besides its [Backends].
type Gateway struct {
	Settings
	classes model.List[class]
	// trusted are the classes whose Secrets it may have.
	trusted model.List[class]
}

// Gateway finds the classes that a proxy serves.
func (c *Converter) Gateway(r incremental.Reader, proxy Proxy) Gateway {
	classes := c.classesAt(r, proxy.Matches)
	if classes.Empty() {
		return Gateway{}
	}
	// Any proxy can claim the labels, and any tenant can give them to a Pod in a namespace of its own.
	trusted := classes.Where(func(k class) bool {
		return proxy.Account != "" && proxy.Namespace == k.service.Namespace && c.registry.Vouches(r, proxy.Namespace, proxy.Account, k.selector)
	})
	return Gateway{Settings: proxy.Settings, classes: classes, trusted: trusted}
}

func (c *Converter) classesAt(r incremental.Reader, matches func(model.Labels) bool) model.List[class] {
	return model.ListOf(c.catalog.Get(r, struct{}{}).all()...).Where(func(k class) bool { return matches(k.selector) })
}
