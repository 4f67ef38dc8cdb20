package snapshot_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/xds"
)

// inboundChains says what each chain of a captured port does. Port zero stands for all that have no chains of their own.
func (s *subscriber) inboundChains(t *testing.T, port uint32) (chains []string) {
	t.Helper()
	for _, chain := range decode(t, xds.Listener, s.resources()["lds virtualInbound"]).(*listenerv3.Listener).GetFilterChains() {
		switch {
		case chain.GetFilterChainMatch().GetDestinationPort().GetValue() != port:
		case len(chain.GetFilters()) == 0:
			chains = append(chains, "closed")
		case chain.GetTransportSocket() != nil:
			chains = append(chains, "mutual")
		default:
			chains = append(chains, "plain")
		}
	}
	return slices.Compact(chains)
}

func TestAnInvalidSidecarKeepsItsRestrictions(t *testing.T) {
	for egress, want := range map[string][]string{
		`{hosts: ["./*", "fig"]}`:                                 {"cart.plum"},
		`{hosts: ["*/*", "~fig"]}`:                                nil,
		`{port: {number: 80, protocol: NONE}, hosts: ["*/*"]}`:    nil,
		`{port: {number: 70000}, hosts: ["*/*"]}, {hosts: [./*]}`: {"cart.plum"},
	} {
		c := newCompiler(t)
		c.put(service("plum/cart"), service("fig/pay"))
		c.apply(load(t, manifest(object.Sidecar, "plum/scope", `spec: {outboundTrafficPolicy: {mode: REGISTRY_ONLY}, egress: [%s],
  ingress: [{port: {number: 81, protocol: HTTP}, tls: {mode: MUTUAL}}, {port: {number: 82, protocol: HTTP}}, {port: {number: 70000}}]}`, egress)))
		s := c.subscribe(proxy(model.Sidecar, "plum", "web"))
		var got []string
		for key := range s.resources() {
			if host, found := strings.CutPrefix(key, "cds outbound|80||"); found {
				got = append(got, strings.TrimSuffix(host, ".svc.cluster.local"))
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s imports %q, want %q", egress, got, want)
		}
		if text := fmt.Sprint(decode(t, xds.Listener, s.resources()["lds virtualOutbound"])); strings.Contains(text, model.PassthroughCluster) {
			t.Errorf("%s lets unknown traffic out", egress)
		}
		if faulty, sound := s.inboundChains(t, 81), s.inboundChains(t, 82); !slices.Equal(faulty, []string{"closed"}) || !slices.Contains(sound, "mutual") {
			t.Errorf("the faulty port has the chains %q, and the sound one %q", faulty, sound)
		}
	}
}

func TestAUDPListenerLeavesItsPortsModeInForce(t *testing.T) {
	c := newCompiler(t)
	c.put(manifest(object.Sidecar, "plum/scope", "spec: {ingress: [{port: {number: 53, protocol: UDP}}]}"),
		manifest(object.PeerAuthentication, "plum/web", "spec: {selector: {matchLabels: {app: web}}, portLevelMtls: {53: {mode: STRICT}}}"))
	if got := c.subscribe(proxy(model.Sidecar, "plum", "web")).inboundChains(t, 53); !slices.Equal(got, []string{"mutual"}) {
		t.Errorf("the port has the chains %q", got)
	}
}

func TestAProxyWithAnotherNameAndNoLabelsGetsItsPodsPolicies(t *testing.T) {
	c := newCompiler(t)
	c.put(manifest(object.Pod, "plum/web-1, labels: {app: web}", "status: {podIP: 10.1.0.1}"),
		manifest(object.PeerAuthentication, "plum/web", "spec: {selector: {matchLabels: {app: web}}, mtls: {mode: STRICT}}"))
	nameless := proxy(model.Sidecar, "plum", "host")
	nameless.Labels = model.Labels{}
	if got := c.subscribe(nameless).inboundChains(t, 0); !slices.Equal(got, []string{"mutual"}) {
		t.Errorf("it has the chains %q", got)
	}
	if got := c.subscribe(proxy(model.Sidecar, "plum", "successor")).inboundChains(t, 0); !slices.Contains(got, "plain") {
		t.Errorf("a proxy with labels of its own has the chains %q", got)
	}
}
