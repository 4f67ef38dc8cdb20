package validation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

func routeTo(name, header, destination string) string {
	return manifest(object.VirtualService, name, header+", http: [{route: [{destination: {"+destination+"}}]}]")
}

func tlsGateway(name, host, secret string) string {
	return manifest(object.Gateway, name, fmt.Sprintf(`selector: {app: edge}, servers: [{hosts: [%s],
  port: {number: 443, name: a, protocol: HTTPS}, tls: {mode: SIMPLE, credentialName: %s}}]`, host, secret))
}

func storedIndex(t *testing.T) *Index {
	index := NewIndex(IndexOptions{SecretExists: func(_ context.Context, namespace, name string) (bool, error) {
		if name == "unreadable" {
			return false, errors.New("forbidden")
		}
		return namespace == "istio-system" && name == "shop", nil
	}})
	for _, doc := range parse(t, manifest(object.Service, "plum/cart", "")+manifest(object.Service, "fig/pay", "")+
		manifest(object.ServiceEntry, "fig/partner", "hosts: ['*.partner.test', bank.test]")+
		manifest(object.DestinationRule, "plum/cart", "host: cart, trafficPolicy: {tls: {}}, subsets: [{name: old}, {name: spare}]")+
		manifest(object.DestinationRule, "fig/all", "host: '*.fig.svc.cluster.local', subsets: [{name: any}]")+
		tlsGateway("edge/door", "shop.test", "shop")+
		routeTo("plum/cart", "hosts: [cart]", "host: cart, subset: old")+
		routeTo("fig/shop", "hosts: [shop.test], gateways: [edge/door]", "host: pay, subset: any")) {
		index.Apply([]source.Change{{Ref: doc.Ref, Object: doc.Object}})
	}
	return index
}

func expectWarning(t *testing.T, input string, got []model.Problem, want string) {
	t.Helper()
	if len(got) != countTrue(want != "") || want != "" && (got[0].Severity != model.Warning || !strings.Contains(got[0].String(), want)) {
		t.Errorf("%s\nwant the warning %q, got %v", input, want, got)
	}
}

func TestWarningsAcrossObjects(t *testing.T) {
	index := storedIndex(t)
	const onDoor = "hosts: [shop.test], gateways: [edge/door]"
	for text, want := range map[string]string{
		routeTo("plum/cart", "hosts: [cart]", "host: cart, subset: spare"):                   "",
		routeTo("plum/new", onDoor, "host: api.partner.test"):                                "",
		routeTo("plum/new", onDoor, "host: PAY.fig.svc.cluster.local., subset: any"):         "",
		routeTo("plum/new", onDoor, "host: pay.fig"):                                         "destination.host: no Service or ServiceEntry has the host pay.fig",
		routeTo("plum/new", onDoor, "host: cart, subset: new"):                               `destination.subset: no DestinationRule defines the subset "new"`,
		routeTo("plum/new", "hosts: [a.test], gateways: [door]", "host: cart"):               "spec.gateways[0]: Gateway plum/door does not exist",
		routeTo("plum/new", "hosts: [cart]", "host: cart"):                                   "also claimed by VirtualService plum/cart",
		routeTo("plum/new", "hosts: [cart], exportTo: [.]", "host: cart"):                    "",
		tlsGateway("edge/door", "shop.test", "unreadable"):                                   "",
		tlsGateway("edge/new", "fig/shop.test", "shop"):                                      "also claimed by Gateway edge/door",
		tlsGateway("edge/new", "other.test", "lost"):                                         `tls.credentialName: there is no Secret "lost"`,
		manifest(object.ServiceEntry, "fig/new", "hosts: [bank.test]"):                       "",
		manifest(object.ServiceEntry, "plum/new", "hosts: [bank.test]"):                      "also claimed by ServiceEntry fig/partner",
		manifest(object.ServiceEntry, "fig/new", "hosts: [pay.fig.svc.cluster.local]"):       "the host of Service fig/pay",
		manifest(object.DestinationRule, "plum/new", "host: cart, trafficPolicy: {tls: {}}"): "also claimed by DestinationRule plum/cart",
	} {
		expectWarning(t, text, index.Warnings(t.Context(), parse(t, text)[0].Object), want)
	}
}

func TestCaptureOfAnotherNamespacesHostIsWarnedOf(t *testing.T) {
	index := storedIndex(t)
	const pay, cart = "hosts: [pay.fig.svc.cluster.local]", "host: cart.plum.svc.cluster.local"
	for text, want := range map[string]string{
		routeTo("plum/new", pay, cart):                                                  "belongs to the namespace fig",
		routeTo("plum/new", "hosts: [bank.test]", cart):                                 "belongs to the namespace fig",
		routeTo("plum/new", "hosts: ['*.local']", cart):                                 "every namespace",
		manifest(object.ServiceEntry, "plum/new", "hosts: ['*.fig.svc.cluster.local']"): "belongs to the namespace fig",
		routeTo("plum/new", pay+", exportTo: [.]", cart):                                "",
		routeTo("plum/new", pay+", gateways: [edge/door]", cart):                        "",
		routeTo("fig/new", pay, cart):                                                   "",
		routeTo("istio-system/new", pay, cart):                                          "",
	} {
		expectWarning(t, text, index.Warnings(t.Context(), parse(t, text)[0].Object), want)
	}
}

func TestRemovingWhatIsInUseIsWarnedOf(t *testing.T) {
	index := storedIndex(t)
	for spec, want := range map[string]string{
		"host: cart, subsets: [{name: old}]":      "",
		"host: '*.local', subsets: [{name: old}]": "",
		"host: cart, subsets: [{name: spare}]":    "still used by VirtualService plum/cart",
		"host: somewhere, subsets: [{name: old}]": `the subset "old" of cart.plum.svc.cluster.local`,
	} {
		edit := parse(t, manifest(object.DestinationRule, "plum/cart", spec))[0]
		expectWarning(t, spec, index.Warnings(t.Context(), edit.Object), want)
	}
	wildcard := object.DestinationRule.Ref("fig", "all")
	expectWarning(t, "gateway", index.DeletionWarnings(object.Gateway.Ref("edge", "door")), "VirtualService fig/shop")
	expectWarning(t, "wildcard", index.DeletionWarnings(wildcard), "VirtualService fig/shop")

	exact := parse(t, manifest(object.DestinationRule, "fig/pay", "host: pay, subsets: [{name: any}]"))[0]
	index.Apply([]source.Change{{Ref: exact.Ref, Object: exact.Object}})
	expectWarning(t, "replaced wildcard", index.DeletionWarnings(wildcard), "")
	index.Apply([]source.Change{{Ref: object.VirtualService.Ref("fig", "shop")}})
	expectWarning(t, "unused gateway", index.DeletionWarnings(object.Gateway.Ref("edge", "door")), "")
}

func TestIndexDoesNotDependOnHistory(t *testing.T) {
	var versions []object.Document
	for _, name := range []string{"plum/a", "plum/b", "fig/a"} {
		versions = append(versions, parse(t, manifest(object.Service, name, "")+tlsGateway(name, "a.test", "s")+
			manifest(object.DestinationRule, name, "host: a, subsets: [{name: x}]")+
			manifest(object.DestinationRule, name, "host: '*', subsets: [{name: x}, {name: x}]")+
			routeTo(name, "hosts: [a, a]", "host: a, subset: x")+routeTo(name, "hosts: [a.test], gateways: [b]", "host: b"))...)
	}
	ctx := t.Context()
	rapid.Check(t, func(t *rapid.T) {
		edited, stored := NewIndex(IndexOptions{}), map[model.Ref]source.Change{}
		for _, i := range rapid.SliceOf(rapid.IntRange(0, len(versions)-1)).Draw(t, "edits") {
			change := source.Change{Ref: versions[i].Ref, Object: versions[i].Object}
			if rapid.Bool().Draw(t, "delete") {
				change.Object = nil
			}
			stored[change.Ref] = change
			edited.Apply([]source.Change{change})
		}
		fresh := NewIndex(IndexOptions{})
		fresh.Apply(slices.Collect(maps.Values(stored)))
		if len(edited.holders) != len(fresh.holders) || len(edited.entries) != len(fresh.entries) {
			t.Fatalf("the index keeps %d facts, and a fresh one %d", len(edited.holders), len(fresh.holders))
		}
		for _, doc := range versions {
			if got, want := edited.Warnings(ctx, doc.Object), fresh.Warnings(ctx, doc.Object); !slices.Equal(got, want) {
				t.Fatalf("got %v, but a fresh index gives %v", got, want)
			}
		}
	})
}
