package server

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"

	"fairlead/pkg/identity"
	"fairlead/pkg/identity/keypair"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
	"fairlead/pkg/store"
)

// secretLoader watches each Secret that some gateway uses, by its name. No other is ever read,
// and access may be granted Secret by Secret.
type secretLoader struct {
	reader source.Reader
	log    *slog.Logger
	// wanted is the set of Refs in use, and queue has those for which that has changed.
	wanted sync.Map
	queue  *workqueue.Typed[model.Ref]
}

func newSecretLoader(reader source.Reader, log *slog.Logger) *secretLoader {
	return &secretLoader{reader: reader, log: log, queue: workqueue.NewTyped[model.Ref]()}
}

// want never blocks, as it is called under the compiler's lock.
func (l *secretLoader) want(ref model.Ref, wanted bool) {
	if wanted {
		l.wanted.Store(ref, true)
	} else {
		l.wanted.Delete(ref)
	}
	l.queue.Add(ref)
}

// run starts and stops the watches until ctx ends.
func (l *secretLoader) run(ctx context.Context, set func(model.Ref, *store.Secret)) error {
	context.AfterFunc(ctx, l.queue.ShutDown)
	stops := map[model.Ref]func(){}
	for {
		ref, shutDown := l.queue.Get()
		if shutDown {
			for _, stop := range stops {
				stop()
			}
			return nil
		}
		_, wanted := l.wanted.Load(ref)
		if stop, watching := stops[ref]; wanted && !watching {
			stops[ref] = l.watch(ctx, ref, set)
		} else if !wanted && watching {
			stop()
			delete(stops, ref)
			set(ref, nil)
		}
		l.queue.Done(ref)
	}
}

func (l *secretLoader) watch(ctx context.Context, ref model.Ref, set func(model.Ref, *store.Secret)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	versions := make(chan *store.Secret)
	var watching sync.WaitGroup
	watching.Go(func() { bridgeGaps(versions, func(secret *store.Secret) { set(ref, secret) }) })
	watching.Go(func() {
		defer close(versions)
		selection := source.Selection{Kind: object.Secret, Namespace: ref.Namespace, Name: ref.Name}
		err := l.reader.Watch(ctx, []source.Selection{selection}, func(changes []source.Change) {
			var last source.Change
			if len(changes) > 0 {
				last = changes[len(changes)-1]
			}
			versions <- checkSecret(last)
		})
		if err != nil {
			l.log.Error("watching a Secret", "secret", ref, "error", err)
			versions <- unusableSecret(err.Error())
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

// deletionGrace is how long a Secret that has gone stays in use. It may be about to be created again,
// or its Gateway may have let go of it in an edit that arrives by another watch.
const deletionGrace = 5 * time.Second

// bridgeGaps passes on the versions of a Secret, such that replacing it closes no host: a deletion waits
// for [deletionGrace], and a faulty key pair leaves the last good one in use.
func bridgeGaps(versions <-chan *store.Secret, set func(*store.Secret)) {
	current := new(store.Secret)
	var next *store.Secret
	var overdue <-chan time.Time
	for {
		select {
		case next = <-versions:
			if next == nil {
				return
			}
			if current.Exists && !next.Exists {
				overdue = cmp.Or(overdue, time.After(deletionGrace))
				continue
			}
		case <-overdue:
		}
		if next.Exists && next.KeyFault != "" {
			next.Chain, next.Key = current.Chain, current.Key
		}
		current, overdue = next, nil
		set(current)
	}
}

func checkSecret(change source.Change) *store.Secret {
	secret, exists := change.Object.(*core.Secret)
	if !exists && len(change.Problems) > 0 {
		return unusableSecret(change.Problems[0].Message)
	}
	if !exists {
		return unusableSecret("it does not exist")
	}
	if identity.IsAuthoritySecret(secret.Name) {
		return unusableSecret("a Secret of this name holds the mesh's signing key, which no proxy is given")
	}
	pair, keyErr := keypair.Parse(secret.Data)
	trust, trustErr := keypair.ParseTrust(secret.Data)
	checked := &store.Secret{Exists: true, Chain: pair.Chain, Key: pair.Key, Roots: trust.Roots, Revocations: trust.CRL}
	checked.Passwords = string(secret.Data["auth"])
	if keyErr != nil {
		checked.KeyFault = keyErr.Error()
	}
	if trustErr != nil {
		checked.TrustFault = trustErr.Error()
	}
	return checked
}

func unusableSecret(reason string) *store.Secret {
	return &store.Secret{KeyFault: reason, TrustFault: reason}
}
