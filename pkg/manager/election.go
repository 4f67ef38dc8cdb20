package manager

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const defaultLeaseDuration = 15 * time.Second

// Lease names the lock for which replicas compete.
type Lease struct {
	Namespace string
	Name      string
	// Duration is how long a dead leader keeps the lock: whole seconds, 15 if zero.
	Duration time.Duration
}

type election struct {
	config   leaderelection.LeaderElectionConfig
	watchdog *leaderelection.HealthzAdaptor
	log      *slog.Logger
}

func newElection(options Options) *election {
	duration := options.Lease.Duration
	if duration == 0 {
		duration = defaultLeaseDuration
	}
	return &election{
		config: leaderelection.LeaderElectionConfig{
			Name: options.Lease.Name,
			Lock: &resourcelock.LeaseLock{
				LeaseMeta: meta.ObjectMeta{Namespace: options.Lease.Namespace, Name: options.Lease.Name},
				Client:    options.Kubernetes.CoordinationV1(),
				// Two processes with one identity would both lead.
				LockConfig: resourcelock.ResourceLockConfig{Identity: options.Replica + "_" + rand.Text()},
			},
			LeaseDuration: duration,
			RenewDeadline: duration * 2 / 3,
			RetryPeriod:   duration * 2 / 15,
		},
		watchdog: leaderelection.NewLeaderHealthzAdaptor(duration),
		log:      options.Log.With("lease", options.Lease.Namespace+"/"+options.Lease.Name),
	}
}

// run calls lead for each term that this process wins, until ctx ends.
func (e *election) run(ctx context.Context, lead func(context.Context)) error {
	for ctx.Err() == nil {
		if err := e.term(ctx, lead); err != nil {
			return fmt.Errorf("leader election: %w", err)
		}
	}
	return nil
}

// term waits for the Lease, and leads until that is lost or ctx ends.
func (e *election) term(ctx context.Context, lead func(context.Context)) error {
	won := make(chan context.Context, 1)
	config := e.config
	config.Callbacks = leaderelection.LeaderCallbacks{
		OnStartedLeading: func(held context.Context) { won <- held },
		OnStoppedLeading: func() {},
	}
	elector, err := leaderelection.NewLeaderElector(config)
	if err != nil {
		return err
	}
	e.watchdog.SetLeaderElection(elector)

	// The elector outlives ctx, to hold the Lease until the last reconcile has returned.
	electing, resign := context.WithCancel(logr.NewContextWithSlogLogger(context.WithoutCancel(ctx), e.log))
	resigned := make(chan struct{})
	go func() {
		defer close(resigned)
		elector.Run(electing)
	}()
	select {
	case held := <-won:
		leading, stop := context.WithCancel(ctx)
		context.AfterFunc(held, stop)
		lead(leading)
	case <-ctx.Done():
	}
	resign()
	<-resigned
	if ctx.Err() == nil {
		e.log.Warn("lost the lease; leader-only controllers wait for the next term")
	} else if elector.IsLeader() {
		e.release(ctx)
	}
	return nil
}

// release lets a peer lead at once. The elector's own ReleaseOnCancel would also run when renewal fails,
// before the controllers are told to stop, and so could let two replicas lead together.
func (e *election) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), e.config.RetryPeriod)
	defer cancel()
	lock := e.config.Lock
	record, _, err := lock.Get(ctx)
	if err == nil && record.HolderIdentity == lock.Identity() {
		record.HolderIdentity = ""
		err = lock.Update(ctx, *record)
	}
	if err != nil {
		e.log.Warn("could not release the lease; it will expire", "error", err)
	}
}

// check fails if this process still leads well after its Lease ran out.
func (e *election) check() error {
	if e == nil {
		return nil
	}
	return e.watchdog.Check(nil)
}
