package dir

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// writeQueue commits writes in groups: those that arrive while the disk is busy share its next sync.
// Readers see a write only once it is on disk.
type writeQueue struct {
	catalog *catalog

	mu      sync.Mutex
	waiting []*request

	// committing is held from a transaction's first read until its result is in the catalog.
	committing sync.Mutex
	state      *stateFile // nil without a state folder
	closed     bool
}

type request struct {
	stage func(*transaction) error
	err   error
}

// do runs stage in a transaction, and returns when that has been committed.
func (q *writeQueue) do(ctx context.Context, stage func(*transaction) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return q.submit(stage)
}

// collect removes the records that have lost their owners or their definitions.
func (q *writeQueue) collect() error {
	return q.submit(func(tx *transaction) error {
		tx.mayOrphan = true
		return nil
	})
}

func (q *writeQueue) submit(stage func(*transaction) error) error {
	r := &request{stage: stage}
	q.mu.Lock()
	q.waiting = append(q.waiting, r)
	q.mu.Unlock()

	q.committing.Lock()
	defer q.committing.Unlock()
	q.mu.Lock()
	// Either r is in this group, or an earlier holder of the lock has already committed it.
	group := q.waiting
	q.waiting = nil
	q.mu.Unlock()
	if len(group) > 0 {
		if err := q.commit(group); err != nil {
			for _, r := range group {
				r.err = err
			}
		}
	}
	return r.err
}

func (q *writeQueue) commit(group []*request) error {
	if q.closed {
		return errors.New("the source is closed")
	}
	tx := &transaction{catalog: q.catalog, staged: make(map[model.Ref]entry), encoded: make(map[model.Ref][]byte)}
	for _, r := range group {
		r.err = r.stage(tx)
	}
	tx.removeOrphans()
	if q.state != nil && len(tx.encoded) > 0 {
		if err := q.state.save(tx.encoded, q.catalog.nextVersion()); err != nil {
			return apierrors.NewInternalError(err)
		}
	}
	q.catalog.record(tx.staged)
	return nil
}

func (q *writeQueue) close() error {
	q.committing.Lock()
	defer q.committing.Unlock()
	q.closed = true
	if q.state == nil {
		return nil
	}
	return q.state.db.Close()
}

// transaction is a group of writes that see one another and that readers do not see yet.
type transaction struct {
	catalog *catalog
	staged  map[model.Ref]entry
	// encoded is the staged records as the state file holds them, and nil for removed ones.
	encoded   map[model.Ref][]byte
	mayOrphan bool
}

func (tx *transaction) lookup(ref model.Ref) entry {
	if e, ok := tx.staged[ref]; ok {
		return e
	}
	return tx.catalog.lookup(ref)
}

// put stages a record, and returns the object that readers will see.
func (tx *transaction) put(ref model.Ref, written *record) (object.Object, error) {
	e := tx.lookup(ref)
	if e.written != nil && e.written.equal(written) {
		// As in Kubernetes, a write that changes nothing wakes no watch.
		return e.current.Object, nil
	}
	version := tx.catalog.nextVersion()
	if !written.overlay {
		written.object.SetResourceVersion(strconv.FormatInt(version, 10))
	}
	encoded, err := written.encode()
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if len(encoded) > object.MaxObjectSize {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d MiB", object.MaxObjectSize>>20))
	}
	e.written = written
	e.current.Object = e.object(version)
	tx.staged[ref], tx.encoded[ref] = e, encoded
	tx.mayOrphan = tx.mayOrphan || tx.orphaned(e)
	return e.current.Object, nil
}

func (tx *transaction) remove(ref model.Ref) {
	e := tx.lookup(ref)
	e.written = nil
	if e.defined == nil {
		e.current.Object = nil
	}
	tx.staged[ref], tx.encoded[ref] = e, nil
	tx.mayOrphan = true
}

// removeOrphans does the work of Kubernetes' garbage collector. Each round may orphan the next.
func (tx *transaction) removeOrphans() {
	for tx.mayOrphan {
		tx.mayOrphan = false
		for _, ref := range slices.AppendSeq(tx.catalog.written(), maps.Keys(tx.staged)) {
			if tx.orphaned(tx.lookup(ref)) {
				tx.remove(ref)
			}
		}
	}
}

// orphaned reports whether the entry has an overlay with nothing beneath, or an object whose owners are all gone.
func (tx *transaction) orphaned(e entry) bool {
	if e.written == nil {
		return false
	}
	if e.written.overlay {
		return e.defined == nil
	}
	owners := e.written.object.GetOwnerReferences()
	return len(owners) > 0 && !slices.ContainsFunc(owners, func(owner meta.OwnerReference) bool {
		return tx.exists(owner, e.written.object.GetNamespace())
	})
}

func (tx *transaction) exists(owner meta.OwnerReference, namespace string) bool {
	i := slices.IndexFunc(object.Kinds, func(kind *object.Kind) bool { return string(kind.Name) == owner.Kind })
	if i < 0 {
		// An owner of a kind that is not read cannot be known to be gone.
		return true
	}
	if object.Kinds[i].ClusterScoped {
		namespace = ""
	}
	o := tx.lookup(object.Kinds[i].Ref(namespace, owner.Name)).current.Object
	return o != nil && o.GetUID() == owner.UID
}
