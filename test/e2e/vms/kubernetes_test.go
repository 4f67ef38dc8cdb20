package vms_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"fairlead/test/rig"
	"fairlead/test/rig/kube"
	"fairlead/test/site"
)

// acquired is in the line that client-go logs for a new leader.
const acquired = "acquired lease"

func TestKubernetes(t *testing.T) {
	t.Parallel()
	cluster := kube.Run(t, kube.Options{Controllers: []string{"garbagecollector"}})
	leader := site.Kubernetes(t, cluster, hurried...)
	awaitLog(t, leader, acquired)
	follower := site.Kubernetes(t, cluster, hurried...)

	t.Run("leading", func(t *testing.T) {
		testRegistration(t, leader)
		t.Run("replicas", func(t *testing.T) {
			t.Parallel()
			vmMovesAndOrphansAreSwept(openShop(t, leader, "replicas"), follower)
		})
		t.Run("status", func(t *testing.T) {
			t.Parallel()
			problemsBecomeConditionsAndEvents(openShop(t, leader, "status"))
		})
	})
	t.Run("lease lost", func(t *testing.T) { onlyLeadersControllersStop(openShop(t, leader, "lease")) })
}

func (sh *shop) get(resource, name string) (*unstructured.Unstructured, error) {
	kind := schema.GroupVersionResource{Group: "networking.istio.io", Version: "v1", Resource: resource}
	return sh.site.Cluster.Dynamic.Resource(kind).Namespace(sh.namespace).Get(sh.Context(), name, meta.GetOptions{})
}

func (sh *shop) entry(ip string) *unstructured.Unstructured {
	sh.Helper()
	entry, err := sh.get("workloadentries", "kiln-"+ip)
	rig.Check(sh, err)
	return entry
}

func vmMovesAndOrphansAreSwept(sh *shop, follower *site.Site) {
	leader := sh.site
	balancer := runBalancer(sh.T, leader.SecureXDS)
	door, vm := sh.openGateway(), sh.onboard(balancer.address)
	vm.boot()
	rig.Eventually(sh, door.call)
	potter, orphan := sh.account("potter"), rig.FreshIP()
	uid := sh.entry(vm.IP).GetUID()
	callUntil := func(done func() bool) {
		sh.Helper()
		rig.Eventually(sh, func() error {
			rig.Check(sh, door.call())
			if !done() {
				return fmt.Errorf("the VM's entry is %v", sh.entry(vm.IP))
			}
			return nil
		})
	}

	balancer.moveTo(follower.SecureXDS)
	callUntil(func() bool { return logged(follower, "VM connected", vm.IP) })
	// This VM never reports, so the gateway does not pick it.
	_, err := potter.open(follower, potter.node(orphan, inGroup, "kiln"))
	rig.Check(sh, err)
	if logged(follower, acquired) {
		sh.Error("two replicas on one machine both lead")
	}

	follower.Stop(os.Kill)
	killed := time.Now()
	balancer.moveTo(leader.SecureXDS)
	callUntil(func() bool { return logged(leader, deleted, orphan, "orphan=true") })
	sh.Logf("with an orphan period of 6 s, the orphan was deleted after %s", time.Since(killed))
	if now := sh.entry(vm.IP).GetUID(); now != uid {
		sh.Errorf("the entry of the VM that moved was made again: UID %s, then %s", uid, now)
	}
	vm.sick.Store(true) // Its health has followed it.
	sh.awaitServed()
}

func problemsBecomeConditionsAndEvents(sh *shop) {
	page, err := rig.Get("http://" + sh.site.Health + "/healthz?verbose")
	rig.Check(sh, err)
	for _, check := range []string{"caches", "election", "controller/status", "controller/root-cert", "controller/workloadentry"} {
		if !strings.Contains(page, "[+]"+check+" ok\n") {
			sh.Errorf("no check %s in:\n%s", check, page)
		}
	}

	const route = `
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: kiln, namespace: NS}
spec: {hosts: [kiln], http: [{match: [{uri: {regex: %q}}], route: [{destination: {host: kiln}}]}]}
`
	awaitConditions := func(want ...string) {
		sh.Helper()
		rig.Eventually(sh, func() error {
			stored, err := sh.get("virtualservices", "kiln")
			rig.Check(sh, err)
			conditions, _, _ := unstructured.NestedSlice(stored.Object, "status", "conditions")
			var got []string
			for _, condition := range conditions {
				got = append(got, fmt.Sprint(condition.(map[string]any)["type"]))
			}
			if !slices.Equal(got, want) {
				return fmt.Errorf("the conditions are %v, want %q", conditions, want)
			}
			return nil
		})
	}
	sh.put("route", fmt.Sprintf(route, "/")+`status: {conditions: [{type: Other, status: "True"}]}`)
	sh.put("route", fmt.Sprintf(route, "("))
	awaitConditions("Other", "fairlead.io/Problems")
	rig.Eventually(sh, func() error {
		events, err := sh.site.Cluster.Client.CoreV1().Events(sh.namespace).List(sh.Context(), meta.ListOptions{
			FieldSelector: "source=fairlead-status,involvedObject.kind=VirtualService,reason=Invalid",
		})
		if err == nil && len(events.Items) != 1 {
			return fmt.Errorf("the events are %v", events.Items)
		}
		return err
	})
	sh.put("route", fmt.Sprintf(route, "/"))
	awaitConditions("Other")
}

func onlyLeadersControllersStop(sh *shop) {
	leases := sh.site.Cluster.Client.CoordinationV1().Leases("istio-system")
	giveLease := func(holder string) {
		patch := fmt.Appendf(nil, `{"spec": {"holderIdentity": %q, "leaseDurationSeconds": 3600}}`, holder)
		_, err := leases.Patch(sh.Context(), "fairlead-leader", types.MergePatchType, patch, meta.PatchOptions{})
		rig.Check(sh, err)
	}
	giveLease("another")
	potter, ip := sh.account("potter"), rig.FreshIP()
	awaitLog(sh, sh.site, "lost the lease")

	vm := potter.join(sh.site, potter.node(ip, inGroup, "kiln"))
	sh.awaitServed(ip)
	if manager := sh.entry(ip).GetManagedFields()[0].Manager; manager != "fairlead-workloadentry" {
		sh.Errorf("the entry was written by %q", manager)
	}
	vm.leave()
	sh.awaitServed()
	handWrittenEntryGetsHealthAndStays(sh)
	_, err := rig.Get("http://" + sh.site.Health + "/healthz")
	rig.Check(sh, err)
	sh.entry(ip) // It is out of service, but only a leader deletes it.
	if streams := sh.observer.Streams(); streams != 1 {
		sh.Errorf("the sidecar needed %d streams", streams)
	}

	giveLease("")
	awaitLog(sh, sh.site, deleted, ip)

	sh.site.Stop(syscall.SIGTERM)
	lease, err := leases.Get(sh.Context(), "fairlead-leader", meta.GetOptions{})
	rig.Check(sh, err)
	if holder := *lease.Spec.HolderIdentity; holder != "" {
		sh.Errorf("after shutdown the lease is held by %q", holder)
	}
}
