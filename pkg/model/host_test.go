package model

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestHostNames(t *testing.T) {
	const domain Domain = "cluster.local"
	split := func(host Host) string {
		if namespace, name, ok := domain.Split(host); ok {
			return namespace + "/" + name
		}
		return "outside"
	}
	for _, test := range []struct {
		got  any
		want string
	}{
		{HostOf("API.Example.test."), "api.example.test"},
		{domain.Expand("plum", "Cart"), "cart.plum.svc.cluster.local"},
		{domain.Expand("plum", "cart.fig"), "cart.fig"},
		{domain.Expand("plum", "*"), "*"},
		{domain.Expand("plum", "fd00::1"), "fd00::1"},
		{split("cart.plum.svc.cluster.local"), "plum/cart"},
		{split("*.plum.svc.cluster.local"), "plum/*"},
		{split("pod.cart.plum.svc.cluster.local"), "outside"},
		{split("plum.svc.cluster.local"), "outside"},
		{split("cart.plum"), "outside"},
		{Host("a.b.test").Wildcards(), "[a.b.test *.b.test *.test *]"},
		{Host("*.b.test").Wildcards(), "[*.b.test *.test *]"},
		{Host("*").Wildcards(), "[*]"},
		{Prefixes([]string{"10.0.0.9/24", "text", "fd00::1"}), "[10.0.0.0/24 fd00::1/128]"},
	} {
		if got := fmt.Sprint(test.got); got != test.want {
			t.Errorf("got %s, want %s", got, test.want)
		}
	}
}

func TestAHostIsCoveredByExactlyItsWildcards(t *testing.T) {
	hosts := rapid.Custom(func(t *rapid.T) Host {
		labels := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "ab"}), 1, 3).Draw(t, "labels")
		if rapid.Bool().Draw(t, "wildcard") {
			labels[0] = "*"
		}
		return Host(strings.Join(labels, "."))
	})
	rapid.Check(t, func(t *rapid.T) {
		a, b := hosts.Draw(t, "a"), hosts.Draw(t, "b")
		if a.Covers(b) != slices.Contains(b.Wildcards(), a) {
			t.Fatalf("%s covers %s: %t, but its wildcards are %v", a, b, a.Covers(b), b.Wildcards())
		}
		if both, meet := a.Intersect(b); meet != (a.Covers(b) || b.Covers(a)) || meet && (!a.Covers(both) || !b.Covers(both)) {
			t.Fatalf("%s and %s meet in %s: %t", a, b, both, meet)
		}
	})
}
