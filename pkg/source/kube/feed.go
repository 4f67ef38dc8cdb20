package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"fairlead/pkg/model"
)

// absentPoll is how often a missing CRD is looked for. Watching CRDs instead would need the right to read them all.
const absentPoll = 1500 * time.Millisecond

// retryBackoff grows to 5-10 s, where client-go's default would leave a mesh stale for a minute after an outage.
func retryBackoff() wait.Backoff {
	return wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 10, Cap: 5 * time.Second}
}

// errNameForbidden marks a refused list of one named object. A refused watch is different: the list has delivered it.
var errNameForbidden = errors.New("the named object may not be read")

// feed keeps one store filled, through a reflector.
type feed struct {
	*Source
	store *store

	// mu guards failure, since the reflector lists on a goroutine of its own.
	mu      sync.Mutex
	failure string
}

func (f *feed) run(ctx context.Context) {
	defer f.report(nil)
	reflector := cache.NewReflectorWithOptions(
		cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: f.list, WatchFuncWithContext: f.watch}, f),
		nil, f.store, cache.ReflectorOptions{Name: f.scope(), TypeDescription: string(f.store.Kind.Name), Backoff: new(retryBackoff())})
	backoff := retryBackoff()
	for {
		started := time.Now()
		err := reflector.ListAndWatchWithContext(ctx)
		if ctx.Err() != nil {
			return
		}
		if time.Since(started) > time.Minute {
			backoff = retryBackoff()
		}
		delay := backoff.Step()
		switch {
		case f.store.Kind.Custom && notServed(err):
			f.store.replace(nil)
			f.report(nil)
			delay, backoff = absentPoll, retryBackoff()
		case errors.Is(err, errNameForbidden):
			f.store.forbid(rootCause(err))
			f.report(nil)
		case err != nil:
			f.report(err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

// IsWatchListSemanticsUnSupported makes the reflector start with a plain list. A streamed one
// retries an unreachable server in silence, and older servers refuse it.
func (*feed) IsWatchListSemanticsUnSupported() bool { return true }

func (f *feed) request(version string, options meta.ListOptions) *rest.Request {
	options.LabelSelector = f.store.Labels
	if f.store.Name != "" {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", f.store.Name).String()
	}
	return f.client.request(http.MethodGet, f.store.Kind, version, f.store.Namespace).
		SpecificallyVersionedParams(&options, meta.ParameterCodec, meta.SchemeGroupVersion)
}

func (f *feed) list(ctx context.Context, options meta.ListOptions) (list runtime.Object, err error) {
	err = f.client.anyVersion(f.store.Kind, func(version string) error {
		result := f.request(version, options).Do(ctx)
		if f.store.Kind.Custom {
			list, err = decodeList(result)
		} else {
			list, err = result.Get()
		}
		return err
	})
	if f.store.Name != "" && apierrors.IsForbidden(err) {
		return nil, errors.Join(errNameForbidden, err)
	}
	return list, err
}

func (f *feed) watch(ctx context.Context, options meta.ListOptions) (events apiwatch.Interface, err error) {
	options.Watch = true
	err = f.client.anyVersion(f.store.Kind, func(version string) error {
		if request := f.request(version, options); f.store.Kind.Custom {
			events, err = watchCustom(ctx, request)
		} else {
			events, err = request.Watch(ctx)
		}
		return err
	})
	// The reflector retries a refused connection without returning, so this is the place to see it.
	if ctx.Err() == nil && !notServed(err) {
		f.report(err)
	}
	return events, err
}

func (f *feed) scope() string {
	scope := f.store.Kind.Resource
	if f.store.Name != "" {
		scope += " named " + f.store.Name
	}
	if f.store.Labels != "" {
		scope += " labelled " + f.store.Labels
	}
	if f.store.Namespace != "" {
		scope += " in " + f.store.Namespace
	}
	return scope
}

// report says why the selection cannot be read or, for nil, that it can. It does not repeat itself.
func (f *feed) report(err error) {
	var failure string
	if err != nil {
		failure = fmt.Sprintf("cannot read %s: %v", f.scope(), rootCause(err))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if failure == f.failure {
		return
	}
	f.failure = failure
	if err == nil {
		f.options.Report(f.scope(), nil)
		return
	}
	f.options.Log.Warn("cannot read from the API server; will keep trying", "selection", f.scope(), "error", rootCause(err))
	f.options.Report(f.scope(), []model.Problem{{Severity: model.Error, Message: failure}})
}

// rootCause drops the wrappers that repeat the selection, and the URL, which differs on each attempt.
func rootCause(err error) error {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return status
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		return request.Err
	}
	return err
}
