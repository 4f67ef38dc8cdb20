// Package traffic sends real requests through Envoy and gRPC's xDS client, and checks where they arrive.
package traffic

import (
	"testing"

	"fairlead/test/rig"
	"fairlead/test/rig/kube"
	"fairlead/test/site"
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestDirectory(t *testing.T) {
	t.Parallel()
	runScenarios(t, startMesh(t, site.Directory(t)))
}

func TestKubernetes(t *testing.T) {
	t.Parallel()
	cluster := kube.Run(t, kube.Options{WithoutIstioCRDs: true})
	m := startMesh(t, site.Kubernetes(t, cluster))

	// Services work without Istio's CRDs. All that follows uses CRDs that came after the server had started.
	m.put(t, "early", service("shop/early", freshVIP(), m.v1))
	expect(t, m.sidecars, probe{host: "early", want: "v1"})
	rig.Check(t, cluster.InstallIstioCRDs())
	runScenarios(t, m)
}

// runScenarios runs them in turn, since starting proxies is what costs. Each takes away its own objects.
func runScenarios(t *testing.T, m *mesh) {
	m.put(t, "front", front)
	for _, scenario := range []struct {
		name string
		run  func(*testing.T, *mesh)
	}{
		{"Matches", testMatches},
		{"Actions", testActions},
		{"Balancing", testBalancing},
		{"APIVersions", testAPIVersions},
		{"Endpoints", testEndpoints},
		{"ServiceKinds", testServiceKinds},
		{"ServiceEntries", testServiceEntries},
		{"Streams", testStreams},
		{"GatewayPorts", testGatewayPorts},
		{"ExportTo", testExportTo},
		{"SidecarScope", testSidecarScope},
		{"RuleLookup", testRuleLookup},
		{"DuplicateDomains", testDuplicateDomains},
		{"SeveralOwners", testSeveralOwners},
		{"RegistryOnly", testRegistryOnly},
		{"Inbound", testInbound},
		{"NoInterception", testNoInterception},
		{"GRPCRoutes", testGRPCRoutes},
		{"GRPCServerThatDials", testGRPCServerThatDials},
		{"MovesFailNoRequest", testMovesFailNoRequest},
	} {
		t.Run(scenario.name, func(t *testing.T) { scenario.run(t, m) })
	}
	m.RequireNoNACK(t)
}
