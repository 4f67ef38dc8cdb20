package manager_test

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	core "k8s.io/api/core/v1"

	"fairlead/pkg/manager"
	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
)

func add(t *testing.T, m *manager.Manager, spec manager.Spec, keys ...string) *manager.Controller {
	t.Helper()
	spec.Keys = func() (refs []model.Ref) {
		for _, key := range keys {
			refs = append(refs, ref(key))
		}
		return refs
	}
	c, err := m.Add(spec)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func standAlone() *manager.Manager {
	return (&managertest.Client{Store: &managertest.Store{}}).Manager("one", discard)
}

func TestRetriesRequeuesAndResyncs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, start := standAlone(), time.Now()
		var calls []time.Duration
		add(t, m, manager.Spec{Name: "test", LeaderOnly: true, Resync: time.Minute,
			Reconcile: func(context.Context, model.Ref) (time.Duration, error) {
				calls = append(calls, time.Since(start))
				switch len(calls) {
				case 1:
					panic("a bug")
				case 2:
					return 0, errors.New("a failure")
				case 3:
					return time.Second, nil
				}
				return 0, nil
			}}, "a")
		stop := managertest.Run(t, m)
		time.Sleep(90 * time.Second)
		stop()
		const ms = time.Millisecond
		if want := []time.Duration{0, 10 * ms, 30 * ms, 1030 * ms, time.Minute}; !slices.Equal(calls, want) {
			t.Errorf("reconciled at %v, want %v", calls, want)
		}
	})
}

func TestFailingKeyBacksOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := standAlone()
		var calls atomic.Int32
		add(t, m, manager.Spec{Name: "test", Reconcile: func(context.Context, model.Ref) (time.Duration, error) {
			calls.Add(1)
			return 0, errors.New("always")
		}}, "a")
		managertest.Run(t, m)
		time.Sleep(time.Hour)
		if n := calls.Load(); n < 120 || n > 135 {
			t.Errorf("%d tries in an hour, want about two a minute", n)
		}
	})
}

func TestShutdownWaitsForWorkersAndStartsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := standAlone()
		var started, finished atomic.Int32
		add(t, m, manager.Spec{Name: "test", Workers: 2, Reconcile: func(ctx context.Context, _ model.Ref) (time.Duration, error) {
			started.Add(1)
			<-ctx.Done()
			time.Sleep(time.Second)
			finished.Add(1)
			return 0, nil
		}}, "a", "b", "c")
		stop := managertest.Run(t, m)
		synctest.Wait()
		stop()
		if started.Load() != 2 || finished.Load() != 2 {
			t.Errorf("%d started and %d finished, want 2 and 2", started.Load(), finished.Load())
		}
	})
}

func TestHealthNamesEachCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listed := make(chan struct{})
		m := (&managertest.Client{Store: &managertest.Store{}, Lag: func(context.Context) { <-listed }}).Manager("one", discard)
		manager.Watch[*core.ConfigMap](m, configMaps)
		var started atomic.Bool
		add(t, m, manager.Spec{Name: "slow", Reconcile: func(ctx context.Context, _ model.Ref) (time.Duration, error) {
			started.Store(true)
			<-ctx.Done()
			return 0, nil
		}}, "a")
		go func() { _ = m.Run(t.Context()) }()
		expect := func(target string, code int, body string) {
			t.Helper()
			synctest.Wait()
			answer := httptest.NewRecorder()
			m.Health().ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, target, nil))
			if answer.Code != code || !strings.HasPrefix(answer.Body.String(), body) {
				t.Errorf("%s = %d %q, want %d %q", target, answer.Code, answer.Body, code, body)
			}
		}
		expect("/healthz", 503, "[-]caches failed: waiting for ConfigMap\n")
		if started.Load() {
			t.Error("the controller started before its cache was full")
		}
		close(listed)
		expect("/healthz", 200, "ok\n")
		expect("/healthz?verbose", 200, "[+]caches ok\n[+]election ok\n[+]controller/slow ok\nok\n")
		time.Sleep(6 * time.Minute)
		expect("/healthz", 503, "[+]caches ok\n[+]election ok\n[-]controller/slow failed: a reconcile has run for 6m0s\n")
	})
}

func TestParseControllers(t *testing.T) {
	known := []string{"a", "b", "c"}
	for list, want := range map[string]string{"*": "abc", "*,-b": "ac", "-b, *": "ac", "a,c": "ac", "a,-a": "", "": ""} {
		enabled, err := manager.ParseControllers(list, known)
		if got := strings.Join(slices.Sorted(maps.Keys(enabled)), ""); got != want || err != nil {
			t.Errorf("%q turns on %q (%v), want %q", list, got, err, want)
		}
	}
	_, err := manager.ParseControllers("*,-d", known)
	if want := `unknown controller "d": the controllers are a, b, c`; err == nil || err.Error() != want {
		t.Errorf("error = %v, want %s", err, want)
	}
}
