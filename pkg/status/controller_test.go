package status_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"
	istiometa "istio.io/api/meta/v1alpha1"
	api "istio.io/api/networking/v1alpha3"
	networking "istio.io/client-go/pkg/apis/networking/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
	"fairlead/pkg/status"
	"fairlead/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

var (
	ref     = object.ServiceEntry.Ref("shop", "db")
	warning = model.Problem{Severity: model.Warning, Field: "spec.ports", Message: "is odd"}
	failure = model.Problem{Severity: model.Error, Field: "spec.hosts", Message: "is empty", File: "db.yaml", Line: 3}
)

func serviceEntry(name string) *networking.ServiceEntry {
	return &networking.ServiceEntry{
		ObjectMeta: meta.ObjectMeta{Namespace: "shop", Name: name},
		Status: api.ServiceEntryStatus{
			Conditions: []*istiometa.IstioCondition{{Type: "Other", Status: "True"}},
			Addresses:  []*api.ServiceEntryAddress{{Host: "db", Value: "240.240.0.1"}},
		},
	}
}

type leader struct {
	*status.Controller
	stop             func()
	log              bytes.Buffer
	requests, writes atomic.Int32
	failing          atomic.Bool
}

// start runs a controller on a store, in which ref has the given problems from the outset.
func start(t *testing.T, store *managertest.Store, problems ...model.Problem) *leader {
	l := &leader{}
	client := &managertest.Client{Store: store, Intercept: func(_ context.Context, verb managertest.Verb, _ model.Ref, send func() error) error {
		if l.requests.Add(1); verb == managertest.Get {
			return send()
		}
		if l.failing.Load() {
			return errors.New("down")
		}
		l.writes.Add(1)
		return send()
	}}
	m := client.Manager("one", slog.New(slog.NewTextHandler(&l.log, nil)))
	var err error
	if l.Controller, err = status.Add(m); err != nil {
		t.Fatal(err)
	}
	l.Set(ref, problems)
	m.Subscribe([]source.Selection{{Kind: object.ServiceEntry}, {Kind: object.Service}}, l.Observe)
	l.stop = managertest.Run(t, m)
	settle()
	return l
}

func settle() {
	time.Sleep(time.Minute)
	synctest.Wait()
}

func (l *leader) set(problems ...model.Problem) {
	l.Set(ref, problems)
	settle()
}

// events stops the leader, and counts the events that hold the text.
func (l *leader) events(text string) (n int) {
	l.stop()
	for line := range strings.Lines(l.log.String()) {
		if strings.Contains(line, "reason=") && strings.Contains(line, text) {
			n++
		}
	}
	return n
}

func stored(store *managertest.Store) *networking.ServiceEntry {
	return store.Object(ref).(*networking.ServiceEntry).DeepCopy()
}

func expectCondition(t *testing.T, store *managertest.Store, want string) {
	t.Helper()
	got, rest := "", &stored(store).Status
	if last := rest.Conditions[len(rest.Conditions)-1]; last.Type == status.ConditionType {
		got = fmt.Sprintf("%s %s %d %s", last.Status, last.Reason, last.ObservedGeneration, last.Message)
		rest.Conditions = rest.Conditions[:len(rest.Conditions)-1]
	}
	if got != want {
		t.Errorf("condition = %q, want %q", got, want)
	}
	if !proto.Equal(rest, &serviceEntry("db").Status) {
		t.Errorf("the rest of the status became %v", rest)
	}
}

func withEntry(t *testing.T, test func(*testing.T, *managertest.Store)) {
	synctest.Test(t, func(t *testing.T) {
		store := &managertest.Store{}
		store.Put(object.ServiceEntry, serviceEntry("db"))
		test(t, store)
	})
}

func TestConditionFollowsTheProblems(t *testing.T) {
	withEntry(t, func(t *testing.T, store *managertest.Store) {
		l := start(t, store, warning)
		expectCondition(t, store, "True Warning 1 warning: spec.ports: is odd")
		l.set(warning, failure)
		l.set(failure, warning, warning)
		expectCondition(t, store, "True Invalid 1 error: spec.hosts: is empty\nwarning: spec.ports: is odd")
		l.set(warning)

		edited := stored(store)
		edited.Spec.Hosts = []string{"db"}
		store.Put(object.ServiceEntry, edited)
		settle()
		expectCondition(t, store, "True Warning 2 warning: spec.ports: is odd")
		l.set()
		expectCondition(t, store, "")
		if l.writes.Load() != 5 || l.events("is odd") != 1 || l.events("is empty") != 1 {
			t.Errorf("%d writes, want 5, and one event for each problem:\n%s", l.writes.Load(), &l.log)
		}
	})
}

func TestNoRequestWithoutALastingProblem(t *testing.T) {
	withEntry(t, func(t *testing.T, store *managertest.Store) {
		l := start(t, store)
		l.Set(ref, []model.Problem{warning})
		time.Sleep(100 * time.Millisecond)
		l.set()
		l.Set(model.Ref{}, []model.Problem{failure})
		settle()
		if n := l.requests.Load(); n != 0 {
			t.Errorf("%d requests", n)
		}
	})
}

func TestNewLeaderKeepsWhatIsTrueAndRemovesWhatIsNot(t *testing.T) {
	withEntry(t, func(t *testing.T, store *managertest.Store) {
		start(t, store, warning).stop()
		if l := start(t, store, warning); l.requests.Load() != 0 || l.events("") != 0 {
			t.Errorf("%d requests for a condition that was right\n%s", l.requests.Load(), &l.log)
		}
		start(t, store)
		expectCondition(t, store, "")
	})
}

func TestConditionSurvivesFailuresAndOverwrites(t *testing.T) {
	withEntry(t, func(t *testing.T, store *managertest.Store) {
		l := start(t, store)
		l.failing.Store(true)
		l.set(warning)
		l.failing.Store(false)
		settle()
		expectCondition(t, store, "True Warning 1 warning: spec.ports: is odd")
		store.Put(object.ServiceEntry, serviceEntry("db"))
		settle()
		expectCondition(t, store, "True Warning 1 warning: spec.ports: is odd")
	})
}

func TestKindWithoutConditionsGetsOneEvent(t *testing.T) {
	withEntry(t, func(t *testing.T, store *managertest.Store) {
		store.Put(object.Service, &core.Service{ObjectMeta: meta.ObjectMeta{Namespace: "shop", Name: "web"}})
		l := start(t, store)
		for _, problems := range [][]model.Problem{{warning}, {warning}, {warning, failure}, nil, {failure}} {
			l.Set(object.Service.Ref("shop", "web"), problems)
			settle()
		}
		if l.writes.Load() != 0 || l.events("is odd") != 1 || l.events("is empty") != 2 {
			t.Errorf("%d writes, want none, and an event each time that a problem appears:\n%s", l.writes.Load(), &l.log)
		}
	})
}

func TestWritesAndMessagesAreBounded(t *testing.T) {
	withEntry(t, func(t *testing.T, store *managertest.Store) {
		l := start(t, store)
		var problems []model.Problem
		for i := range 25 {
			problems = append(problems, model.Problem{Severity: model.Error, Message: fmt.Sprint(i, strings.Repeat("x", 5000))})
		}
		for i := range 200 {
			store.Put(object.ServiceEntry, serviceEntry(fmt.Sprint("db", i)))
			l.Set(object.ServiceEntry.Ref("shop", fmt.Sprint("db", i)), []model.Problem{warning})
		}
		time.Sleep(3 * time.Second)
		if n := l.writes.Load(); n > 60 {
			t.Errorf("%d writes in the first two seconds", n)
		}
		l.set(problems...)
		message := stored(store).Status.Conditions[1].Message
		if l.writes.Load() != 201 || len(message) > 6000 || !strings.HasSuffix(message, "\nand 15 more") {
			t.Errorf("%d writes; the message has %d bytes", l.writes.Load(), len(message))
		}
	})
}
