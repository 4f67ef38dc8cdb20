package workloadentry

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	api "istio.io/api/networking/v1alpha3"
	networking "istio.io/client-go/pkg/apis/networking/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/test/rig"
)

const (
	grace = DefaultGracePeriod
	// orphanBound is the documented time from a replica's death to the expiry of its entries.
	orphanBound = DefaultOrphanPeriod + DefaultOrphanPeriod/beatsToDie
	// ages is long after every period has run out. Each of its beats costs real time.
	ages = 5 * orphanBound
)

// world is a store with the groups kiln and forge, which are for the service account "potter", and replicas on a fake clock.
type world struct {
	*testing.T
	store *managertest.Store
}

func inWorld(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t, &managertest.Store{}}
		w.store.Put(object.WorkloadGroup, group("kiln", "potter"))
		w.store.Put(object.WorkloadGroup, group("forge", "potter"))
		test(w)
	})
}

func group(name, account string) *networking.WorkloadGroup {
	return &networking.WorkloadGroup{
		ObjectMeta: meta.ObjectMeta{Namespace: "shop", Name: name},
		Spec:       api.WorkloadGroup{Template: &api.WorkloadEntry{ServiceAccount: account}},
	}
}

func handWritten(name, address string, annotations map[string]string) *networking.WorkloadEntry {
	return &networking.WorkloadEntry{
		ObjectMeta: meta.ObjectMeta{Namespace: "shop", Name: name, Annotations: annotations},
		Spec:       api.WorkloadEntry{Address: address, ServiceAccount: "potter"},
	}
}

func identity(account string) model.Identity {
	return model.Identity{TrustDomain: "cluster.local", Namespace: "shop", ServiceAccount: account}
}

func vm(group, ip string) Proxy {
	return Proxy{Identity: identity("potter"), Namespace: "shop", Group: group, IPs: []netip.Addr{netip.MustParseAddr(ip)}}
}

func as(account string, proxy Proxy) Proxy {
	proxy.Identity = identity(account)
	return proxy
}

func probed(proxy Proxy) Proxy {
	proxy.HasReadinessProbe = true
	return proxy
}

func numberedIP(n int) string { return netip.AddrFrom4([4]byte{10, 1, byte(n >> 8), byte(n)}).String() }

// pass lets time go by, and the replicas come to rest.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

type (
	interceptor func(ctx context.Context, verb managertest.Verb, ref model.Ref, send func() error) error

	replica struct {
		*Controller
		world     *world
		metrics   *prometheus.Registry
		kill      func()
		intercept atomic.Pointer[interceptor]
		lag       atomic.Int64 // Of each batch of changes, in nanoseconds.
		writes    atomic.Int64 // Attempted, of entries.
		withdrawn sync.Map
	}
)

func (w *world) start(name string, adjust ...func(*Controller)) *replica {
	return w.startWith(name, Options{LeaseNamespace: "istio-system"}, adjust...)
}

func (w *world) startWith(name string, options Options, adjust ...func(*Controller)) *replica {
	r := &replica{world: w, metrics: prometheus.NewRegistry()}
	client := &managertest.Client{
		Store: w.store,
		Intercept: func(ctx context.Context, verb managertest.Verb, ref model.Ref, send func() error) error {
			if verb != managertest.Get && ref.Kind == object.WorkloadEntry.Name {
				r.writes.Add(1)
			}
			if intercept := r.intercept.Load(); intercept != nil {
				return (*intercept)(ctx, verb, ref, send)
			}
			return send()
		},
		Lag: func(ctx context.Context) { sleep(ctx, time.Duration(r.lag.Load())) },
	}
	options.Metrics = r.metrics
	options.Expired = func(ref model.Ref, expired bool) {
		if !expired {
			r.withdrawn.Delete(ref)
		} else if _, again := r.withdrawn.Swap(ref, true); again {
			w.Errorf("%s was told twice that %s expired", name, ref)
		}
	}
	m := client.Manager(name, slog.New(slog.DiscardHandler))
	var err error
	r.Controller, err = Add(m, options)
	rig.Check(w, err)
	for _, f := range adjust {
		f(r.Controller)
	}
	r.kill = managertest.Run(w, m)
	return r
}

func skew(d time.Duration) func(*Controller) {
	return func(c *Controller) { c.now = func() time.Time { return time.Now().Add(d) } }
}

func sleep(ctx context.Context, d time.Duration) {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
}

func (r *replica) setIntercept(f interceptor) { r.intercept.Store(&f) }

func (r *replica) connect(proxy Proxy) *Connection {
	r.world.Helper()
	conn, err := r.Connect(r.world.Context(), proxy)
	rig.Check(r.world, err)
	synctest.Wait()
	return conn
}

// refuses checks that the proxy gets the code, and causes no write.
func (r *replica) refuses(proxy Proxy, code codes.Code) {
	r.world.Helper()
	synctest.Wait()
	before := r.writes.Load()
	if _, err := r.Connect(r.world.Context(), proxy); status.Code(err) != code {
		r.world.Errorf("Connect = %v, want %s", err, code)
	}
	synctest.Wait()
	if n := r.writes.Load() - before; n != 0 {
		r.world.Errorf("a refused proxy caused %d writes", n)
	}
}

// serves applies the rule by which endpoints are built.
func (r *replica) serves(ref model.Ref) bool {
	entry, exists := r.entries.Get(ref)
	_, withdrawn := r.withdrawn.Load(ref)
	return exists && !withdrawn && (!needsHealth(entry) || healthOf(entry).GetStatus() == "True")
}

func (w *world) entry(ref model.Ref) *networking.WorkloadEntry {
	entry, _ := w.store.Object(ref).(*networking.WorkloadEntry)
	return entry
}

func (w *world) expectServed(ref model.Ref, want bool, replicas ...*replica) {
	w.Helper()
	synctest.Wait()
	for _, r := range replicas {
		if r.serves(ref) != want {
			w.Errorf("replica %s serves %s: %t, want %t", r.replica, ref, !want, want)
		}
	}
}

func (w *world) expectEntries(want int) {
	w.Helper()
	synctest.Wait()
	if got := len(w.store.Refs(object.WorkloadEntry)); got != want {
		w.Errorf("%d entries, want %d", got, want)
	}
}

// expectSame checks that the connection's entry has never been deleted, and that the replica holds it.
func (w *world) expectSame(conn *Connection, holder *replica) {
	w.Helper()
	synctest.Wait()
	if entry := w.entry(conn.Ref()); entry == nil || entry.UID != conn.Entry().UID || !holder.roster.holds(entry) {
		w.Errorf("the entry is %v, want UID %s, held by %s", entry, conn.Entry().UID, holder.replica)
	}
}
