package workloadentry

import (
	"net/netip"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

func TestRefusals(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Proxy)
		want   codes.Code
	}{
		"no identity":             {func(p *Proxy) { p.Identity = model.Identity{} }, codes.Unauthenticated},
		"other namespace":         {func(p *Proxy) { p.Identity.Namespace = "bank" }, codes.PermissionDenied},
		"other service account":   {func(p *Proxy) { p.Identity.ServiceAccount = "smith" }, codes.PermissionDenied},
		"no address":              {func(p *Proxy) { p.IPs = nil }, codes.InvalidArgument},
		"link-local address":      {func(p *Proxy) { *p = vm("kiln", "fe80::1") }, codes.InvalidArgument},
		"unspecified address":     {func(p *Proxy) { *p = vm("kiln", "0.0.0.0") }, codes.InvalidArgument},
		"bad network":             {func(p *Proxy) { p.Network = "East/1" }, codes.InvalidArgument},
		"bad label":               {func(p *Proxy) { p.Labels = map[string]string{"a b": "c"} }, codes.InvalidArgument},
		"missing group":           {func(p *Proxy) { p.Group = "mill" }, codes.FailedPrecondition},
		"missing entry":           {func(p *Proxy) { p.Group, p.EntryName = "", "mill" }, codes.FailedPrecondition},
		"name of a written entry": {func(p *Proxy) { *p = vm("kiln", "10.0.0.2") }, codes.FailedPrecondition},
		"other's written entry":   {func(p *Proxy) { *p = as("smith", Proxy{Namespace: "shop", EntryName: "kiln-10.0.0.2"}) }, codes.PermissionDenied},
		"address of that entry":   {func(p *Proxy) { *p = as("smith", vm("open", "10.0.0.2")) }, codes.PermissionDenied},
		"address of a pod":        {func(p *Proxy) { *p = vm("kiln", "10.0.0.3") }, codes.PermissionDenied},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.store.Put(object.WorkloadGroup, group("open", ""))
				w.store.Put(object.WorkloadEntry, handWritten("kiln-10.0.0.2", "10.0.0.2", nil))
				a := w.startWith("a", Options{PodAt: func(ip netip.Addr) (model.Identity, bool) {
					return identity("clerk"), ip.String() == "10.0.0.3"
				}})
				proxy := vm("kiln", "10.0.0.1")
				c.change(&proxy)
				a.refuses(proxy, c.want)
				pass(ages)
				w.expectEntries(1)
			})
		})
	}
}

func TestRefusedCallerDoesNotKeepADeadVMAlive(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.start("a"), w.start("b")
		a.connect(vm("kiln", "10.0.0.1")).Close()
		for range 2 {
			a.refuses(as("smith", vm("kiln", "10.0.0.1")), codes.PermissionDenied)
			b.refuses(as("smith", vm("kiln", "10.0.0.1")), codes.PermissionDenied)
			pass(grace / 2)
		}
		w.expectEntries(0)
	})
}

func TestAddressPassesToAnotherIdentityOnlyOnceFree(t *testing.T) {
	for _, rivalGroup := range []string{"open", "anvil"} {
		inWorld(t, func(w *world) {
			w.store.Put(object.WorkloadGroup, group("open", ""))
			w.store.Put(object.WorkloadGroup, group("anvil", "smith"))
			a, b := w.start("a"), w.start("b")
			rival := as("smith", vm(rivalGroup, "10.0.0.1"))
			a.lag.Store(int64(time.Second))
			conn := a.connect(vm("open", "10.0.0.1"))
			a.refuses(rival, codes.PermissionDenied)
			b.refuses(rival, codes.PermissionDenied)
			if a.Find(rival) != nil || a.Find(conn.proxy) != conn {
				w.Error("Find must give a connection to its own identity alone")
			}
			elsewhere := rival
			elsewhere.Network = "east"
			b.refuses(elsewhere, codes.PermissionDenied)

			conn.Close()
			pass(grace - time.Second)
			b.refuses(rival, codes.PermissionDenied)
			pass(time.Second)
			w.expectServed(b.connect(rival).Ref(), true, b)
		})
	}
}

func TestRaceForAnAddressGoesToTheFirst(t *testing.T) {
	inWorld(t, func(w *world) {
		w.store.Put(object.WorkloadGroup, group("anvil", "smith"))
		a, b := w.start("a"), w.start("b")
		b.lag.Store(int64(2 * time.Second))
		first := a.connect(vm("kiln", "10.0.0.1"))
		pass(time.Second)
		second := b.connect(as("smith", vm("anvil", "10.0.0.1")))
		pass(time.Minute)
		w.expectSame(first, a)
		w.expectEntries(1)

		first.Close()
		pass(time.Minute)
		w.expectServed(second.Ref(), true, a, b)
	})
}

func TestGroupsSharingAnAddressHaveTheirOwnLifecycles(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.start("a"), w.start("b")
		kiln := a.connect(vm("kiln", "10.0.0.1"))
		pass(time.Second)
		forge := b.connect(vm("forge", "10.0.0.1"))
		kiln.Close()
		pass(grace)
		w.expectEntries(1)
		w.expectSame(forge, b)
		forge.Close()
		pass(grace)
		w.expectEntries(0)
	})
}

func TestVMLeavesWhenItsGroupIsGivenToAnotherAccount(t *testing.T) {
	inWorld(t, func(w *world) {
		w.start("a").connect(vm("kiln", "10.0.0.1"))
		w.store.Put(object.WorkloadGroup, group("kiln", "smith"))
		pass(grace)
		w.expectEntries(0)
	})
}
