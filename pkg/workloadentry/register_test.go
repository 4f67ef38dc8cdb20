package workloadentry

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	api "istio.io/api/networking/v1alpha3"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/test/rig"
)

func TestEntryIsMadeFromGroupAndProxy(t *testing.T) {
	inWorld(t, func(w *world) {
		kiln := group("kiln", "potter")
		kiln.Spec.Template.Labels = map[string]string{"a": "template", "b": "template", "c": "template"}
		kiln.Spec.Template.Ports = map[string]uint32{"http": 8080}
		kiln.Spec.Template.Network, kiln.Spec.Template.Locality = "west", "us/1"
		kiln.Spec.Metadata = &api.WorkloadGroup_ObjectMeta{
			Labels:      map[string]string{"b": "group", "c": "group"},
			Annotations: map[string]string{"team": "clay"},
		}
		w.store.Put(object.WorkloadGroup, kiln)
		proxy := probed(vm("kiln", "fd00::7"))
		proxy.Network, proxy.Locality, proxy.Labels = "east", new(""), map[string]string{"c": "node", "istio-locality": "eu.2"}
		a := w.start("a")
		entry := a.connect(proxy).Entry()

		labels := map[string]string{"a": "template", "b": "group", "c": "node"}
		spec := &api.WorkloadEntry{Address: "fd00::7", Network: "east", ServiceAccount: "potter", Labels: labels, Ports: kiln.Spec.Template.Ports}
		if entry.Name != "kiln-fd00--7-east" || !proto.Equal(&entry.Spec, spec) || !maps.Equal(entry.Labels, labels) {
			w.Errorf("entry %s has labels %v and spec %v", entry.Name, entry.Labels, &entry.Spec)
		}
		if diff := cmp.Diff(map[string]string{
			"team":                                 "clay",
			"istio.io/autoRegistrationGroup":       "kiln",
			"istio.io/workloadController":          "a",
			"istio.io/connectedAt":                 "2000-01-01T00:00:00Z",
			"proxy.istio.io/health-checks-enabled": "true",
			"fairlead.io/connectedSince":           "2000-01-01T00:00:00Z",
			"fairlead.io/holder":                   a.roster.signature,
			"fairlead.io/serviceAccount":           "potter",
		}, entry.Annotations); diff != "" {
			w.Error(diff)
		}
		if !meta.IsControlledBy(entry, w.store.Object(proxy.groupRef())) {
			w.Errorf("owners = %v, want the group", entry.OwnerReferences)
		}
	})
}

func TestAwkwardNamesAreValid(t *testing.T) {
	for want, proxy := range map[string]Proxy{
		"kiln-10.0.0.1":                        vm("kiln", "::ffff:10.0.0.1"),
		"kiln-fd00--0":                         vm("kiln", "fd00::"),
		strings.Repeat("k", 244) + "-10.0.0.1": vm(strings.Repeat("k", 253), "10.0.0.1"),
		strings.Repeat("k", 243) + "-10.0.0.1": vm("a-"+strings.Repeat("k", 243), "10.0.0.1"),
	} {
		if ref, err := proxy.entryRef(); ref.Name != want || err != nil {
			t.Errorf("name = %q, %v; want %q", ref.Name, err, want)
		}
	}
}

func TestLifeOfAnEntry(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.start("a"), w.start("b", skew(time.Hour))
		a.connect(vm("kiln", "10.0.0.1")).Close()
		conn := a.connect(vm("kiln", "10.0.0.1"))
		w.expectServed(conn.Ref(), true, a, b)
		b.setIntercept(func(context.Context, managertest.Verb, model.Ref, func() error) error { return errors.New("down") })
		conn.Close()
		pass(grace - time.Millisecond)
		w.expectServed(conn.Ref(), true, a, b)
		if entry := w.entry(conn.Ref()); connected(entry) || annotation(entry, disconnectedAtKey) == "" || annotation(entry, replicaKey) != "a" {
			w.Errorf("annotations in the grace period = %v", entry.Annotations)
		}
		pass(time.Millisecond)
		w.expectServed(conn.Ref(), false, a, b)
		w.expectEntries(0)

		families, err := a.metrics.Gather()
		rig.Check(w, err)
		for _, family := range families {
			name, got := family.GetName(), family.GetMetric()[0].GetCounter().GetValue()
			if (got == 0) != (name == "auto_registration_errors_total") || len(families) != 5 {
				w.Errorf("%s = %v, among %d counters", name, got, len(families))
			}
		}
	})
}

func TestLateDisconnectLeavesTheEntry(t *testing.T) {
	for _, same := range []bool{true, false} {
		inWorld(t, func(w *world) {
			a, b := w.start("a"), w.start("b", skew(-time.Hour))
			if same {
				b = a
			}
			old := a.connect(vm("kiln", "10.0.0.1"))
			pass(time.Second)
			b.connect(vm("kiln", "10.0.0.1"))
			pass(5 * time.Minute)
			version := w.entry(old.Ref()).ResourceVersion
			old.Close()
			pass(3 * grace)
			w.expectSame(old, b)
			if w.entry(old.Ref()).ResourceVersion != version {
				w.Error("the old connection wrote the entry")
			}
		})
	}
}

func TestEntryIsTakenBackFromADeadStream(t *testing.T) {
	for _, end := range []func(*replica, *Connection){
		func(_ *replica, conn *Connection) { conn.Close() },
		func(r *replica, _ *Connection) { r.kill() },
	} {
		inWorld(t, func(w *world) {
			a, b := w.start("a"), w.start("b")
			live := b.connect(vm("kiln", "10.0.0.1"))
			end(a, a.connect(vm("kiln", "10.0.0.1"))) // An earlier stream, which was slow to be handled.
			for range 2 * orphanBound / time.Second {
				pass(time.Second)
				w.expectServed(live.Ref(), true, b)
			}
			w.expectSame(live, b)
		})
	}
}

func TestWritesAreRememberedUntilTheCacheShowsThem(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.start("a")
		a.lag.Store(int64(7 * time.Second))
		conn := a.connect(probed(vm("kiln", "10.0.0.1")))
		if _, cached := a.entries.Get(conn.Ref()); cached || conn.Entry().Spec.Address != "10.0.0.1" {
			w.Fatal("Connect must give the entry before the cache has it")
		}
		conn.ReportHealth(true, "")
		pass(time.Second)
		conn.Close()
		pass(14 * time.Second)
		if n := a.writes.Load(); n != 3 {
			w.Errorf("%d writes, want one each to create, report and disconnect", n)
		}
		pass(2 * grace)
		w.expectEntries(0)
	})
}

func TestFailedWriteEndsTheStreamAndLeaksNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.start("a")
		a.setIntercept(func(_ context.Context, verb managertest.Verb, ref model.Ref, send func() error) error {
			if err := send(); verb != managertest.Create || ref.Kind != object.WorkloadEntry.Name {
				return err
			}
			return errors.New("the answer was lost")
		})
		if _, err := a.Connect(w.Context(), vm("kiln", "10.0.0.1")); status.Code(err) != codes.Unavailable {
			w.Errorf("Connect = %v, want Unavailable", err)
		}
		w.expectEntries(1)
		pass(grace)
		w.expectEntries(0)
	})
}

func TestReconnectAndGroupEditRefreshTheSpec(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.start("a"), w.start("b")
		proxy := vm("kiln", "10.0.0.1")
		proxy.Labels = map[string]string{"old": "yes"}
		a.connect(proxy).Close()
		proxy.Labels, proxy.Locality = map[string]string{"new": "yes"}, new("eu/2")
		ref := b.connect(proxy).Ref()
		kiln := group("kiln", "potter")
		kiln.Spec.Template.Weight = 5
		w.store.Put(object.WorkloadGroup, kiln)
		pass(0)
		want := &api.WorkloadEntry{Address: "10.0.0.1", ServiceAccount: "potter", Labels: proxy.Labels, Locality: "eu/2", Weight: 5}
		if got := &w.entry(ref).Spec; !proto.Equal(got, want) {
			w.Errorf("spec = %v, want %v", got, want)
		}
	})
}

func TestEntriesReturnWithTheirGroup(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.start("a"), w.start("b")
		first, second := a.connect(vm("kiln", "10.0.0.1")), b.connect(probed(vm("kiln", "10.0.0.2")))
		second.ReportHealth(true, "")
		w.store.Remove(first.proxy.groupRef())
		pass(0)
		w.store.Remove(first.Ref()) // As the garbage collector would, were one made from a stale cache.
		w.store.Remove(second.Ref())
		pass(time.Minute)
		w.expectEntries(0)
		a.refuses(vm("kiln", "10.0.0.3"), codes.FailedPrecondition)

		w.store.Put(object.WorkloadGroup, group("kiln", "potter"))
		w.expectServed(first.Ref(), true, a, b)
		w.expectServed(second.Ref(), true, a, b)
	})
}

func TestBrokenGroupKeepsItsVMs(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.start("a")
		conn := a.connect(vm("kiln", "10.0.0.1"))
		broken := group("kiln", "")
		broken.Spec.Template = nil
		w.store.Put(object.WorkloadGroup, broken)
		conn.Close()
		pass(time.Second)
		a.connect(vm("kiln", "10.0.0.1"))
		a.refuses(vm("kiln", "10.0.0.2"), codes.FailedPrecondition)
		pass(time.Minute)
		w.expectSame(conn, a)
	})
}

func TestConnectedAtStaysFreshCheaply(t *testing.T) {
	inWorld(t, func(w *world) {
		a := w.start("a")
		conn := a.connect(vm("kiln", "10.0.0.1"))
		for range 120 {
			pass(time.Minute)
			stamped, err := time.Parse(time.RFC3339Nano, annotation(w.entry(conn.Ref()), connectedAtKey))
			if age := time.Since(stamped); age > 20*time.Minute || err != nil {
				w.Fatalf("connectedAt is %s old (%v)", age, err)
			}
		}
		since := annotation(w.entry(conn.Ref()), connectedSinceKey)
		if n := a.writes.Load(); n > 13 || since != annotation(conn.Entry(), connectedSinceKey) {
			w.Errorf("%d writes in two hours; connected since %s", n, since)
		}
	})
}
