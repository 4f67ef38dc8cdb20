package manager_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"fairlead/pkg/manager"
	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
	kubesource "fairlead/pkg/source/kube"
	"fairlead/test/rig"
	"fairlead/test/rig/kube"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// candidate is a replica with one leader-only controller and one that always runs.
type candidate struct {
	stop             func()
	cutOff           atomic.Bool
	leading, working atomic.Bool
	terms            atomic.Int32
}

func runCandidate(t *testing.T, config *rest.Config, name string, leaders *atomic.Int32) *candidate {
	c := &candidate{}
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if c.cutOff.Load() {
				return nil, errors.New("cut off")
			}
			return next.RoundTrip(r)
		})
	})
	m := manager.New(manager.Options{
		Writer:     func(string) (source.Writer, error) { return nil, nil },
		Kubernetes: kubernetes.NewForConfigOrDie(config),
		Lease:      manager.Lease{Namespace: "default", Name: "leader", Duration: 4 * time.Second},
		Replica:    name,
		Log:        discard,
	})
	add(t, m, manager.Spec{Name: "leader", LeaderOnly: true, Reconcile: func(ctx context.Context, _ model.Ref) (time.Duration, error) {
		if leaders.Add(1) > 1 {
			t.Error("two replicas lead at once")
		}
		defer leaders.Add(-1)
		c.terms.Add(1)
		c.leading.Store(true)
		defer c.leading.Store(false)
		<-ctx.Done()
		return 0, nil
	}}, "a")
	add(t, m, manager.Spec{Name: "everyone", Reconcile: func(ctx context.Context, _ model.Ref) (time.Duration, error) {
		c.working.Store(true)
		defer c.working.Store(false)
		<-ctx.Done()
		return 0, nil
	}}, "a")
	c.stop = managertest.Run(t, m)
	return c
}

func (c *candidate) leads() error {
	if !c.leading.Load() {
		return errors.New("not the leader")
	}
	return nil
}

func TestLeaseIsLostRegainedAndReleased(t *testing.T) {
	cluster := kube.Shared(t)
	var leaders atomic.Int32
	a := runCandidate(t, cluster.Config, "a", &leaders)
	rig.Eventually(t, a.leads)
	b := runCandidate(t, cluster.Config, "b", &leaders)

	a.cutOff.Store(true)
	rig.Eventually(t, b.leads)
	if !a.working.Load() {
		t.Error("a lost lease stopped a controller that does not need it")
	}
	b.stop()
	lease, err := cluster.Client.CoordinationV1().Leases("default").Get(t.Context(), "leader", meta.GetOptions{})
	rig.Check(t, err)
	if holder := *lease.Spec.HolderIdentity; holder != "" {
		t.Errorf("after shutdown the lease is held by %q", holder)
	}
	a.cutOff.Store(false)
	rig.Eventually(t, a.leads)
}

func TestLosingTheLeaseOftenLeaksNothing(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	synctest.Test(t, func(t *testing.T) {
		var lease []byte
		config := &rest.Config{QPS: -1, ContentConfig: rest.ContentConfig{ContentType: "application/json"}}
		config.Transport = roundTripper(func(r *http.Request) (_ *http.Response, err error) {
			answer := httptest.NewRecorder()
			answer.Header().Set("Content-Type", "application/json")
			if r.Method != http.MethodGet {
				lease, err = io.ReadAll(r.Body)
			} else if lease == nil {
				answer.WriteHeader(http.StatusNotFound)
			}
			_, _ = answer.Write(lease)
			return answer.Result(), err
		})
		c := runCandidate(t, config, "a", new(atomic.Int32))
		time.Sleep(time.Second)
		goroutines := runtime.NumGoroutine()
		const losses = 1000
		for range losses {
			c.cutOff.Store(true)
			time.Sleep(4 * time.Second)
			c.cutOff.Store(false)
			time.Sleep(2 * time.Second)
		}
		if terms, now := c.terms.Load(), runtime.NumGoroutine(); terms != losses+1 || now > goroutines+5 {
			t.Errorf("%d terms, want %d; %d goroutines, from %d", terms, losses+1, now, goroutines)
		}
	})
}

func TestWritesAndEventsCarryTheControllersName(t *testing.T) {
	cluster := kube.Shared(t)
	objects, err := kubesource.New(cluster.Config, kubesource.Options{})
	rig.Check(t, err)
	m := manager.New(manager.Options{
		Reader:     objects,
		Writer:     func(userAgent string) (source.Writer, error) { return objects.Writer(userAgent), nil },
		Kubernetes: cluster.Client,
		Replica:    "a",
		Log:        discard,
	})
	c := add(t, m, manager.Spec{Name: "greeting"})
	managertest.Run(t, m)
	created, err := c.Writer.Create(t.Context(), object.ConfigMap, &core.ConfigMap{
		ObjectMeta: meta.ObjectMeta{Namespace: "default", Name: "hello"},
		Data:       map[string]string{"to": "world"},
	})
	rig.Check(t, err)
	c.Event(object.ConfigMap, created, core.EventTypeNormal, "Greeted", "100% done")

	stored, err := cluster.Client.CoreV1().ConfigMaps("default").Get(t.Context(), "hello", meta.GetOptions{})
	rig.Check(t, err)
	if got := stored.ManagedFields[0].Manager; got != "fairlead-greeting" {
		t.Errorf("written by %q", got)
	}
	rig.Eventually(t, func() error {
		events, err := cluster.Client.CoreV1().Events("default").List(t.Context(), meta.ListOptions{
			FieldSelector: "source=fairlead-greeting,involvedObject.uid=" + string(stored.UID),
		})
		if err == nil && (len(events.Items) != 1 || events.Items[0].Message != "100% done") {
			return fmt.Errorf("events = %v", events.Items)
		}
		return err
	})
}
