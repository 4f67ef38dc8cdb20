package workloadentry

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

func TestOrphansLeaveAtOnceAndAreDeletedAtTheRate(t *testing.T) {
	inWorld(t, func(w *world) {
		const vms, returning = 1000, 50
		a, b := w.start("a", skew(time.Hour)), w.start("b")
		var conns []*Connection
		for i := range vms {
			conns = append(conns, a.connect(vm("kiln", numberedIP(i))))
		}
		var lastDelete atomic.Int64
		b.setIntercept(func(_ context.Context, verb managertest.Verb, ref model.Ref, send func() error) error {
			if now := time.Now().UnixMilli(); verb == managertest.Delete && ref.Kind == object.WorkloadEntry.Name {
				if gap := now - lastDelete.Swap(now); gap < 1000/DefaultDeleteRate-1 {
					w.Errorf("two deletes came %d ms apart", gap)
				}
			}
			return send()
		})
		pass(5 * time.Minute)
		a.kill()
		pass(DefaultOrphanPeriod - 10*time.Second)
		w.expectServed(conns[0].Ref(), true, b)
		pass(orphanBound - DefaultOrphanPeriod + 10*time.Second)

		var back []*Connection
		for _, conn := range conns {
			w.expectServed(conn.Ref(), false, b)
			if w.entry(conn.Ref()) != nil && len(back) < returning {
				back = append(back, conn)
				b.connect(conn.proxy)
			}
		}
		if left := len(w.store.Refs(object.WorkloadEntry)); left < vms*3/4 {
			w.Errorf("only %d entries are left", left)
		}
		pass(vms / DefaultDeleteRate * time.Second)
		w.expectEntries(returning)
		for _, conn := range back {
			w.expectSame(conn, b)
			w.expectServed(conn.Ref(), true, b)
		}
		if leases := w.store.Refs(leaseKind); len(leases) != 1 {
			w.Errorf("leases = %v, want only the survivor's", leases)
		}
	})
}

func TestVMThatReturnsWhileItsDeleteWaitsIsKept(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.startWith("a", Options{DeleteRate: 0.01})
		a.connect(vm("kiln", "10.0.0.1")).Close() // Its delete takes the only token for 100 seconds.
		pass(time.Second)
		conn := a.connect(vm("kiln", "10.0.0.2"))
		conn.Close()
		pass(grace)
		w.expectServed(conn.Ref(), false, a)
		a.connect(conn.proxy)
		w.expectServed(conn.Ref(), true, a)
		pass(ages)
		w.expectSame(conn, a)
	})
}

func TestEachDisconnectHasItsOwnGracePeriod(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.start("a"), w.start("b")
		conn := a.connect(vm("kiln", "10.0.0.1"))
		conn.Close()
		pass(grace / 2)
		// While b's watch is busy with another VM, the reconnect and the second disconnect merge.
		b.lag.Store(int64(time.Second))
		a.connect(vm("kiln", "10.0.0.2"))
		a.connect(conn.proxy).Close()
		pass(grace - time.Second)
		w.expectServed(conn.Ref(), true, a, b)
	})
}

func TestOutageOfTheAPIServerExpiresNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.start("a"), w.start("b")
		conn := a.connect(vm("kiln", "10.0.0.1"))
		a.failFor(ages, managertest.Update)
		b.failFor(ages-20*time.Second, managertest.Update)
		for range 2 * ages / grace {
			pass(grace)
			w.expectServed(conn.Ref(), true, a, b)
		}
		w.expectSame(conn, a)
	})
}

func TestStaleWatchExpiresNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.start("a"), w.start("b")
		conn := a.connect(vm("kiln", "10.0.0.1"))
		b.lag.Store(int64(2 * orphanBound))
		pass(ages)
		w.expectServed(conn.Ref(), true, a, b)
		w.expectSame(conn, a)
	})
}

func TestCutOffReplicaRestoresItsEntries(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.start("a"), w.start("b")
		conn := a.connect(vm("kiln", "10.0.0.1"))
		a.setIntercept(func(context.Context, managertest.Verb, model.Ref, func() error) error { return errors.New("no route") })
		pass(2 * orphanBound)
		w.expectEntries(0)
		a.intercept.Store(nil)
		pass(time.Minute)
		w.expectServed(conn.Ref(), true, a, b)
	})
}

func TestStandAloneRestartGivesVMsTimeToReturn(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.startWith("host", Options{})
		live, dead := first.connect(vm("kiln", "10.0.0.1")), first.connect(vm("kiln", "10.0.0.2"))
		first.kill()
		pass(ages)
		second := w.startWith("host", Options{})
		pass(45 * time.Second)
		w.expectServed(dead.Ref(), true, second)
		second.connect(live.proxy)
		pass(15 * time.Second)
		w.expectEntries(1)
		w.expectSame(live, second)
	})
}

func TestEntriesOfAnIstiodAreSweptOnlyOnceDisconnected(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.start("a"), w.start("b")
		conn := a.connect(vm("kiln", "10.0.0.1"))
		// The VM moves to an istiod, which sets its own annotations and leaves ours.
		entry := w.entry(conn.Ref()).DeepCopy()
		entry.Annotations[replicaKey] = "istiod-1"
		w.store.Put(object.WorkloadEntry, entry)
		conn.Close()
		pass(0)
		a.kill()
		pass(ages)
		w.expectServed(conn.Ref(), true, b)

		delete(entry.Annotations, connectedAtKey)
		entry.Annotations[disconnectedAtKey] = timestamp(time.Now())
		w.store.Put(object.WorkloadEntry, entry)
		pass(grace)
		w.expectEntries(0)
	})
}

func TestChurnLeavesNothingBehind(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	inWorld(t, func(w *world) {
		replicas := []*replica{w.start("a"), w.start("b")}
		pass(0)
		goroutines := runtime.NumGoroutine()
		for i := range 10_000 {
			replicas[i%2].connect(vm("kiln", numberedIP(i/5))).Close()
			pass(100 * time.Millisecond)
		}
		pass(time.Minute)
		w.expectEntries(0)
		for _, r := range replicas {
			r.expectNoState()
		}
		if now := runtime.NumGoroutine(); now > goroutines+5 {
			w.Errorf("%d goroutines, from %d", now, goroutines)
		}
	})
}

// expectNoState stops the replica, and checks that it remembered nothing of any entry.
func (r *replica) expectNoState() {
	r.world.Helper()
	r.kill()
	if sizes := [...]int{len(r.workloads), len(r.claims), len(r.expiry.absences), len(r.expiry.withdrawn)}; sizes != [4]int{} {
		r.world.Errorf("replica %s still has %v workloads, claims, absences and withdrawals", r.replica, sizes)
	}
}
