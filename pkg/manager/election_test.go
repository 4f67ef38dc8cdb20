package manager_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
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

func (c *candidate) expectToLead(t *testing.T) {
	t.Helper()
	time.Sleep(10 * time.Second)
	if !c.leading.Load() {
		t.Fatal("not the leader")
	}
}

// apiServer keeps the last object written to it. test/e2e/vms has elections and Events on a real one.
type apiServer struct {
	mu     sync.Mutex
	stored []byte
}

func (s *apiServer) config() *rest.Config {
	return &rest.Config{QPS: -1, ContentConfig: rest.ContentConfig{ContentType: "application/json"}, Transport: s}
}

func (s *apiServer) RoundTrip(r *http.Request) (_ *http.Response, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	answer := httptest.NewRecorder()
	answer.Header().Set("Content-Type", "application/json")
	if r.Method != http.MethodGet {
		s.stored, err = io.ReadAll(r.Body)
	} else if s.stored == nil {
		answer.WriteHeader(http.StatusNotFound)
	}
	_, _ = answer.Write(s.stored)
	return answer.Result(), err
}

func (s *apiServer) expect(t *testing.T, parts ...string) {
	t.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, part := range parts {
		if !bytes.Contains(s.stored, []byte(part)) {
			t.Errorf("no %s in %s", part, s.stored)
		}
	}
}

func TestLeaseIsLostRegainedAndReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var server apiServer
		var leaders atomic.Int32
		a := runCandidate(t, server.config(), "one-host", &leaders)
		a.expectToLead(t)
		b := runCandidate(t, server.config(), "one-host", &leaders)
		a.expectToLead(t)

		a.cutOff.Store(true)
		b.expectToLead(t)
		if !a.working.Load() {
			t.Error("a lost lease stopped a controller that does not need it")
		}
		b.stop()
		server.expect(t, `"holderIdentity":""`)
		a.cutOff.Store(false)
		a.expectToLead(t)
	})
}

func TestLosingTheLeaseOftenLeaksNothing(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	synctest.Test(t, func(t *testing.T) {
		c := runCandidate(t, new(apiServer).config(), "a", new(atomic.Int32))
		time.Sleep(time.Second)
		goroutines := runtime.NumGoroutine()
		const losses = 100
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
	synctest.Test(t, func(t *testing.T) {
		var server apiServer
		m := manager.New(manager.Options{
			Writer: func(userAgent string) (source.Writer, error) {
				if userAgent != "fairlead-greeting" {
					t.Errorf("the user agent is %q", userAgent)
				}
				return nil, nil
			},
			Kubernetes: kubernetes.NewForConfigOrDie(server.config()),
			Log:        discard,
		})
		c := add(t, m, manager.Spec{Name: "greeting"})
		managertest.Run(t, m)
		c.Event(object.ConfigMap, &meta.ObjectMeta{Namespace: "default", Name: "hello", UID: "u1"}, core.EventTypeNormal, "Greeted", "100% done")
		server.expect(t, `"component":"fairlead-greeting"`, `"uid":"u1"`, `"message":"100% done"`)
	})
}
