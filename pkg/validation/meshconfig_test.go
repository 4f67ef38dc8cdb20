package validation

import (
	"slices"
	"testing"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestMeshSettingsThatWouldBreakEveryProxy(t *testing.T) {
	for text, want := range map[string][]string{
		"": nil,
		"{trustDomain: a.example, connectTimeout: 1s, protocolDetectionTimeout: 0s, defaultServiceExportTo: [.]}": nil,
		"{connectTimeout: -1s, proxyListenPort: 70000}":                                                           {"data.mesh.proxyListenPort", "data.mesh.connectTimeout"},
		"{dnsRefreshRate: 1ms}":                   {"data.mesh.dnsRefreshRate"},
		"{tcpKeepalive: {probes: 500}}":           {"data.mesh.tcpKeepalive.probes"},
		`{trustDomainAliases: [ok, "a/ns/root"]}`: {"data.mesh.trustDomainAliases[1]"},
		"{trustDomian: a.example}":                {"data.mesh.trustDomian"},
	} {
		settings := &core.ConfigMap{ObjectMeta: meta.ObjectMeta{Name: "istio", Namespace: "istio-system"}, Data: map[string]string{"mesh": text}}
		var got []string
		for _, problem := range CheckLoaded("istio")(settings, nil) {
			got = append(got, problem.Field)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: problems at %q, want %q", text, got, want)
		}
		if problems := CheckLoaded("istio-canary")(settings, nil); len(problems) > 0 {
			t.Errorf("%s: another revision's server finds %v", text, problems)
		}
	}
}
