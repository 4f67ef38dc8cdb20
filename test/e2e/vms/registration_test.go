package vms_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"fairlead/test/rig"
	"fairlead/test/site"
)

// testRegistration holds on either source.
func testRegistration(t *testing.T, s *site.Site) {
	for name, test := range map[string]func(*shop){
		"envoy":          envoyComesAndGoes,
		"agent":          agentReportsHealth,
		"hand-written":   handWrittenEntryGetsHealthAndStays,
		"shared-address": groupsOnOneAddressAreServedOnce,
		"taken-address":  addressOfAnotherIdentityIsRefused,
		"group-deleted":  entriesGoAndReturnWithTheirGroup,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(openShop(t, s, name))
		})
	}
}

func envoyComesAndGoes(sh *shop) {
	door, vm := sh.openGateway(), sh.onboard(sh.site.SecureXDS)
	door.awaitNoUpstream()
	vm.boot()
	booted := time.Now()
	awaitLog(sh, sh.site, "VM connected", vm.IP)
	connected := time.Now()
	rig.Eventually(sh, door.call)
	sh.Logf("Envoy took %s to start and register, and had its first call %s later", connected.Sub(booted), time.Since(connected))
	vm.awaitAdmin("/clusters", "inbound|8080||")

	vm.sick.Store(true)
	door.awaitNoUpstream()
	hits := vm.app.Hits()
	if err := door.call(); err == nil || vm.app.Hits() != hits {
		sh.Errorf("an unhealthy VM had a call: %v", err)
	}
	vm.sick.Store(false)
	rig.Eventually(sh, door.call)
	// ADS and HDS have had one stream each, on one connection.
	vm.awaitAdmin("/stats?filter=xds-grpc", "upstream_rq_total: 2\n")
	vm.awaitAdmin("/stats?filter=xds-grpc", "upstream_cx_total: 1\n")

	vm.envoy.Stop(syscall.SIGTERM)
	door.awaitNoUpstream()
	awaitLog(sh, sh.site, deleted, vm.IP)
	sh.site.RequireNoNACK(sh.T)
}

func agentReportsHealth(sh *shop) {
	const quiet = "fd00::" // Its entry's name needs care to be valid.
	potter, ip := sh.account("potter"), rig.FreshIP()
	rig.Eventually(sh, func() error {
		_, err := potter.open(sh.site, potter.node(quiet, inGroup, "kiln"))
		return err
	})
	vm := potter.join(sh.site, potter.node(ip, inGroup, "kiln"))
	sh.awaitServed(ip) // And not the VM that has yet to report.
	vm.report(cracked)
	sh.awaitServed()
	vm.report(nil)
	sh.awaitServed(ip)
}

func handWrittenEntryGetsHealthAndStays(sh *shop) {
	potter, ip := sh.account("potter"), rig.FreshIP()
	sh.put("entry", fmt.Sprintf(`
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata: {name: oven, namespace: NS, annotations: {proxy.istio.io/health-checks-enabled: "true"}}
spec: {address: %s, serviceAccount: potter, labels: {app: kiln}}
`, ip))
	node := potter.node(ip, asEntry, "oven")
	vm := potter.join(sh.site, node)
	sh.awaitServed(ip)
	vm.report(cracked)
	sh.awaitServed()
	vm.report(nil)
	sh.awaitServed(ip)
	sh.account("smith").awaitRefusal(node, codes.PermissionDenied, "another identity")

	vm.leave()
	sh.awaitServed()
	potter.join(sh.site, node) // It would be refused if the entry were gone.
	sh.awaitServed(ip)
}

func groupsOnOneAddressAreServedOnce(sh *shop) {
	potter, ip := sh.account("potter"), rig.FreshIP()
	sh.put("forge", groupYAML("forge", "serviceAccount: potter, weight: 7"))
	awaitWeight := func(want uint32) {
		sh.Helper()
		rig.Eventually(sh, func() error {
			zones := sh.observer.Endpoints(sh.cluster()).GetEndpoints()
			if len(zones) != 1 || len(zones[0].GetLbEndpoints()) != 1 || max(zones[0].GetLbEndpoints()[0].GetLoadBalancingWeight().GetValue(), 1) != want {
				return fmt.Errorf("the endpoints are %v, want one of weight %d", zones, want)
			}
			return nil
		})
	}
	kiln := potter.join(sh.site, potter.node(ip, inGroup, "kiln"))
	awaitWeight(1)
	forge := potter.join(sh.site, potter.node(ip, inGroup, "forge"))
	awaitWeight(7)
	forge.leave()
	awaitWeight(1)
	kiln.leave()
	awaitLog(sh, sh.site, deleted, "forge-"+ip)
	awaitLog(sh, sh.site, deleted, "kiln-"+ip)
}

func addressOfAnotherIdentityIsRefused(sh *shop) {
	potter, smith, podIP, ip := sh.account("potter"), sh.account("smith"), rig.FreshIP(), rig.FreshIP()
	sh.put("anvil", groupYAML("anvil", "serviceAccount: smith"))
	sh.put("pod", fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: potter, namespace: NS}
spec: {serviceAccountName: potter, containers: [{name: app, image: app}]}
status: {phase: Running, podIP: %[1]s, podIPs: [{ip: %[1]s}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: kiln, namespace: NS, labels: {kubernetes.io/service-name: kiln}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints: [{addresses: [%[1]s], targetRef: {kind: Pod, name: potter, namespace: NS}}]
`, podIP))
	potter.join(sh.site, potter.node(ip, inGroup, "kiln"))
	sh.awaitServed(podIP, ip)

	const inUse = "in use by a workload with another identity"
	smith.awaitRefusal(smith.node(podIP, inGroup, "anvil"), codes.PermissionDenied, inUse)
	smith.awaitRefusal(smith.node(ip, inGroup, "anvil"), codes.PermissionDenied, inUse)
	smith.awaitRefusal(smith.node(ip, inGroup, "anvil", "NETWORK", "east"), codes.PermissionDenied, inUse)
	smith.awaitRefusal(smith.node(rig.FreshIP(), inGroup, "kiln"), codes.PermissionDenied, `service account "potter"`)
	if logged(sh.site, "VM connected", sh.namespace, "smith") {
		sh.Error("a refused VM was registered")
	}
}

func entriesGoAndReturnWithTheirGroup(sh *shop) {
	potter, ip, group := sh.account("potter"), rig.FreshIP(), groupYAML("kiln", "serviceAccount: potter")
	potter.join(sh.site, potter.node(ip, inGroup, "kiln"))
	sh.awaitServed(ip)
	if sh.site.Cluster != nil {
		sh.site.Cluster.MustDelete(sh, strings.ReplaceAll(group, "NS", sh.namespace))
	} else {
		rig.Check(sh, os.Remove(filepath.Join(sh.site.ConfigDir, sh.namespace+"-group.yaml")))
	}
	sh.awaitServed()
	potter.awaitRefusal(potter.node(rig.FreshIP(), inGroup, "kiln"), codes.FailedPrecondition, "does not exist")
	sh.put("group", group)
	sh.awaitServed(ip) // The scripted agent never reconnects.
}
