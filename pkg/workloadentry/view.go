package workloadentry

import (
	"context"
	"slices"
	"time"

	networking "istio.io/client-go/pkg/apis/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"fairlead/pkg/manager"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

// trustPeriod is how long a write is believed while the cache does not show it. It may never:
// a watch can merge the creation and deletion of an entry into nothing.
const trustPeriod = 5 * time.Second

// view reads and writes one entry. It remembers what the cache has yet to show,
// so that a write is neither repeated nor undone.
type view struct {
	ref    model.Ref
	cache  *manager.Cache[*networking.WorkloadEntry]
	writer source.Writer

	entry *networking.WorkloadEntry // The newest known state; nil if there is no entry.
	// older lists the versions that entry is known to follow. It is empty when the cache has caught up.
	older []string
	// trusted is when entry must be read again, unless the cache has caught up.
	trusted time.Time
}

func (v *view) aheadOfCache() bool { return len(v.older) > 0 }

// load brings entry up to date.
func (v *view) load(ctx context.Context) error {
	cached, _ := v.cache.Get(v.ref)
	switch {
	case !v.aheadOfCache(), !v.trusted.IsZero() && version(cached) == version(v.entry):
		v.entry, v.older = cached, nil
		return nil
	case time.Now().Before(v.trusted) && slices.Contains(v.older, version(cached)):
		return nil
	}
	stored, err := v.writer.Get(ctx, object.WorkloadEntry, v.ref.Namespace, v.ref.Name)
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	v.older = []string{version(cached)}
	v.remember(stored)
	return nil
}

// write stores the entry with one of the writer's methods.
func (v *view) write(ctx context.Context, method writeMethod, entry *networking.WorkloadEntry) error {
	v.older = append(v.older, version(v.entry))
	stored, err := method(ctx, object.WorkloadEntry, entry)
	if err != nil {
		v.trusted = time.Time{} // The entry has changed, or only the answer was lost.
		return err
	}
	v.remember(stored)
	return nil
}

type writeMethod func(context.Context, *object.Kind, object.Object) (object.Object, error)

func (v *view) remember(stored object.Object) {
	v.entry, _ = stored.(*networking.WorkloadEntry)
	v.trusted = time.Now().Add(trustPeriod)
}

func version(entry *networking.WorkloadEntry) string {
	if entry == nil {
		return ""
	}
	return string(entry.UID) + "/" + entry.ResourceVersion
}
