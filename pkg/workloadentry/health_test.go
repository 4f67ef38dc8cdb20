package workloadentry

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	api "istio.io/api/networking/v1alpha3"

	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

func (r *replica) failFor(d time.Duration, failing managertest.Verb) {
	until := time.Now().Add(d)
	r.setIntercept(func(_ context.Context, verb managertest.Verb, _ model.Ref, send func() error) error {
		if verb == failing && time.Now().Before(until) {
			return errors.New("down")
		}
		return send()
	})
}

func (w *world) handWrittenVM() Proxy {
	w.store.Put(object.WorkloadEntry, handWritten("oven", "10.0.0.9", map[string]string{healthChecksKey: "true"}))
	return as("potter", Proxy{Namespace: "shop", EntryName: "oven"})
}

func TestNewestHealthIsRetriedUntilStored(t *testing.T) {
	for _, written := range []bool{false, true} {
		inWorld(t, func(w *world) {
			proxy := probed(vm("kiln", "10.0.0.1"))
			if written {
				proxy = w.handWrittenVM()
			}
			a, b := w.start("a"), w.start("b")
			conn := a.connect(proxy)
			w.expectServed(conn.Ref(), false, a, b)
			conn.ReportHealth(true, "")
			w.expectServed(conn.Ref(), true, a, b)

			a.failFor(time.Minute, managertest.UpdateStatus)
			conn.ReportHealth(false, "older")
			pass(time.Second)
			conn.ReportHealth(false, strings.Repeat("é", 2000))
			pass(2 * time.Minute)
			w.expectServed(conn.Ref(), false, a, b)
			if got := healthOf(w.entry(conn.Ref())).GetMessage(); got != strings.Repeat("é", maxMessageRunes) {
				w.Errorf("message = %q", got)
			}
		})
	}
}

func TestOldConnectionDoesNotOverwriteHealth(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.start("a"), w.start("b")
		proxy := probed(vm("kiln", "10.0.0.1"))
		oldest, old := b.connect(proxy), a.connect(proxy)
		old.ReportHealth(true, "")
		pass(time.Second)
		conn := b.connect(proxy)
		w.expectServed(conn.Ref(), true, a, b) // A move between replicas costs no traffic.
		conn.ReportHealth(false, "cracked")
		oldest.ReportHealth(true, "")
		w.expectServed(conn.Ref(), false, a, b)

		oldest.Close()
		conn.Close()
		w.expectSame(old, a)
		w.expectServed(conn.Ref(), false, a, b)
	})
}

func TestHandWrittenEntryLosesOnlyItsHealth(t *testing.T) {
	for _, replicaDies := range []bool{false, true} {
		inWorld(t, func(w *world) {
			proxy := w.handWrittenVM()
			a, b := w.start("a"), w.start("b")
			conn := a.connect(proxy)
			conn.ReportHealth(true, "")
			pass(0)
			if replicaDies {
				a.kill()
			}
			conn.Close()
			pass(orphanBound + grace + time.Second)
			w.expectServed(conn.Ref(), false, b)
			entry := w.entry(conn.Ref())
			if healthOf(entry) != nil || connected(entry) || !proto.Equal(&entry.Spec, &handWritten("", "10.0.0.9", nil).Spec) {
				w.Errorf("entry = %v", entry)
			}
			b.connect(proxy).ReportHealth(true, "")
			w.expectServed(conn.Ref(), true, b)
		})
	}
}

func TestHandWrittenEntryWithoutHealthChecksIsLeftAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.store.Put(object.WorkloadEntry, handWritten("oven", "10.0.0.9", nil))
		a := w.start("a")
		conn := a.connect(as("potter", Proxy{Namespace: "shop", EntryName: "oven"}))
		conn.ReportHealth(false, "")
		pass(time.Second)
		conn.Close()
		pass(ages)
		w.expectServed(conn.Ref(), true, a)
		if n := a.writes.Load(); n != 0 || conn.Entry().Spec.Address != "10.0.0.9" {
			w.Errorf("%d writes; entry = %v", n, conn.Entry())
		}
	})
}

func TestExpiredVMMustReportAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.start("a")
		a.failFor(time.Hour, managertest.Delete)
		conn := a.connect(probed(vm("kiln", "10.0.0.1")))
		conn.ReportHealth(true, "")
		pass(0)
		conn.Close()
		pass(grace)
		conn = a.connect(conn.proxy)
		w.expectServed(conn.Ref(), false, a)
		conn.ReportHealth(true, "")
		w.expectServed(conn.Ref(), true, a)
	})
}

func TestProbeAddedToAGroupCountsFromItsFirstResult(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.start("a")
		proxy := vm("kiln", "10.0.0.1")
		proxy.RunsGroupProbe = true
		conn := a.connect(proxy)
		kiln := group("kiln", "potter")
		kiln.Spec.Probe = &api.ReadinessProbe{PeriodSeconds: 3}
		w.store.Put(object.WorkloadGroup, kiln)
		w.expectServed(conn.Ref(), true, a)
		if conn.Probe().GetPeriodSeconds() != 3 {
			w.Errorf("probe = %v", conn.Probe())
		}
		conn.ReportHealth(false, "")
		w.expectServed(conn.Ref(), false, a)

		w.store.Put(object.WorkloadGroup, group("kiln", "potter"))
		w.expectServed(conn.Ref(), true, a)
		if health := healthOf(w.entry(conn.Ref())); health != nil || conn.Probe() != nil {
			w.Errorf("with no probe, health = %v", health)
		}
	})
}
