package workloadentry

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"time"

	networking "istio.io/client-go/pkg/apis/networking/v1"
	coordination "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/manager"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

const (
	// A process that misses beatsToDie beats is dead. Well before, after beatsToYield,
	// a peer that has a connection from one of its VMs takes that entry.
	beatsToDie   = 12
	beatsToYield = 4

	leaseLabel = "fairlead.io/holds-workloadentries"
)

var leaseKind = &object.Kind{
	Name: "Lease", Group: coordination.GroupName, Resource: "leases", Versions: []string{"v1"},
	New: func() object.Object { return new(coordination.Lease) },
}

// process is one run of a replica, and the name of its Lease.
type process string

// roster knows which holders of entries are alive, for one write a beat however many entries they hold.
//
// Each process renews a Lease of its own. It measures a peer's silence not in seconds, but in its own
// renewals as they come back through the watch. So while the API server is down or read-only,
// or the watch is stale, time stands still and nobody is taken for dead.
type roster struct {
	self      process
	replica   string
	namespace string
	// signature is "namespace/process/replica". An istiod that takes an entry leaves it in place,
	// so it counts only while the entry names the same replica.
	signature string
	period    time.Duration
	loop      *manager.Controller
	leases    *manager.Cache[*coordination.Lease] // Nil stand-alone.
	held      *manager.Index[process, *networking.WorkloadEntry]
	// changed is called for each entry whose holder has died or come back.
	changed func(model.Ref)

	mu    sync.Mutex
	beat  int
	heard map[process]int // The beat at which each peer last showed life.
}

func addRoster(m *manager.Manager, entries *manager.Cache[*networking.WorkloadEntry], options Options) (r *roster, err error) {
	self := "fairlead-vms-" + strings.ToLower(rand.Text()[:12])
	r = &roster{
		self:      process(self),
		replica:   m.Replica(),
		namespace: options.LeaseNamespace,
		signature: options.LeaseNamespace + "/" + self + "/" + m.Replica(),
		period:    options.OrphanPeriod / beatsToDie,
		heard:     map[process]int{},
	}
	r.held = manager.NewIndex(entries, r.holder)
	entries.OnChange(func(_ model.Ref, before, after *networking.WorkloadEntry) {
		earlier, _ := r.holder(before)
		if holder, ok := r.holder(after); ok && holder != earlier && holder != r.self {
			r.hear(holder)
		}
	})
	if r.namespace != "" {
		r.leases = manager.Watch[*coordination.Lease](m, source.Selection{Kind: leaseKind, Namespace: r.namespace, Labels: leaseLabel})
		r.leases.OnChange(r.leaseChanged)
	}
	r.loop, err = m.Add(manager.Spec{
		Name:      Name + "-roster",
		Keys:      func() []model.Ref { return []model.Ref{r.leaseRef(r.self)} },
		Resync:    r.period,
		Reconcile: r.reconcile,
	})
	return r, err
}

// holder returns the process that holds the entry, if that is a replica of this installation.
func (r *roster) holder(entry *networking.WorkloadEntry) (process, bool) {
	namespace, rest, _ := strings.Cut(annotation(entry, holderKey), "/")
	holder, replica, ok := strings.Cut(rest, "/")
	if !ok || !connected(entry) || namespace != r.namespace || replica != annotation(entry, replicaKey) {
		return "", false
	}
	return process(holder), true
}

// holds reports whether this process holds the entry.
func (r *roster) holds(entry *networking.WorkloadEntry) bool {
	holder, _ := r.holder(entry)
	return holder == r.self
}

// heldByLivePeer counts an istiod as live, as it gives no sign either way.
func (r *roster) heldByLivePeer(entry *networking.WorkloadEntry) bool {
	return connected(entry) && !r.holds(entry) && r.silence(entry) < beatsToYield
}

func (r *roster) orphaned(entry *networking.WorkloadEntry) bool {
	return r.silence(entry) >= beatsToDie
}

// silence is how many beats the entry's holder has missed.
func (r *roster) silence(entry *networking.WorkloadEntry) int {
	holder, _ := r.holder(entry)
	r.mu.Lock()
	defer r.mu.Unlock()
	if heard, ok := r.heard[holder]; ok {
		return r.beat - heard
	}
	return 0
}

func (r *roster) leaseRef(p process) model.Ref { return leaseKind.Ref(r.namespace, string(p)) }

func (r *roster) leaseChanged(ref model.Ref, before, after *coordination.Lease) {
	switch {
	case after == nil, before != nil && before.Spec.RenewTime.Equal(after.Spec.RenewTime):
	case process(ref.Name) == r.self:
		r.advance()
	default:
		r.hear(process(ref.Name))
	}
}

func (r *roster) hear(peer process) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if heard, ok := r.heard[peer]; ok && r.beat-heard >= beatsToDie {
		r.loop.Log.Info("a replica that was taken for dead is back", "process", peer)
		r.announce(peer)
	}
	r.heard[peer] = r.beat
}

func (r *roster) advance() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.beat++
	for peer, heard := range r.heard {
		if r.beat-heard == beatsToDie {
			r.announce(peer)
		}
	}
}

func (r *roster) announce(peer process) {
	for _, entry := range r.held.Get(peer) {
		r.changed(refOf(entry))
	}
}

// reconcile is one beat. It returns no error, as a retry would make beats come faster than peers expect.
func (r *roster) reconcile(ctx context.Context, _ model.Ref) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if r.leases == nil {
		r.advance()
	} else if err := r.renew(ctx); err != nil && !errors.Is(err, context.Canceled) {
		r.loop.Log.Warn("could not renew the lease that keeps this replica's VMs registered", "error", err)
	}
	r.buryDead(ctx)
	return 0, nil
}

func (r *roster) renew(ctx context.Context) error {
	lease := &coordination.Lease{
		ObjectMeta: meta.ObjectMeta{Namespace: r.namespace, Name: string(r.self), Labels: map[string]string{leaseLabel: "true"}},
		Spec:       coordination.LeaseSpec{HolderIdentity: &r.replica, RenewTime: new(meta.NowMicro())},
	}
	// Not from the cache: a stale watch must not make this process look dead.
	stored, err := r.loop.Writer.Get(ctx, leaseKind, lease.Namespace, lease.Name)
	switch {
	case apierrors.IsNotFound(err):
		_, err = r.loop.Writer.Create(ctx, leaseKind, lease)
	case err == nil:
		lease.UID, lease.ResourceVersion = stored.GetUID(), stored.GetResourceVersion()
		_, err = r.loop.Writer.Update(ctx, leaseKind, lease)
	}
	return err
}

// buryDead deletes the Leases of dead peers, and forgets those that have left nothing behind.
func (r *roster) buryDead(ctx context.Context) {
	var leases []*coordination.Lease
	r.mu.Lock()
	for peer, heard := range r.heard {
		if r.beat-heard < beatsToDie {
			continue
		}
		if lease, ok := r.lease(peer); ok {
			leases = append(leases, lease)
		} else if len(r.held.Get(peer)) == 0 {
			delete(r.heard, peer)
		}
	}
	r.mu.Unlock()
	for _, lease := range leases {
		if err := r.loop.Writer.Delete(ctx, leaseKind, lease); err != nil && !apierrors.IsNotFound(err) {
			r.loop.Log.Warn("could not delete the lease of a dead replica", "lease", lease.Name, "error", err)
		}
	}
}

func (r *roster) lease(p process) (*coordination.Lease, bool) {
	if r.leases == nil {
		return nil, false
	}
	return r.leases.Get(r.leaseRef(p))
}
