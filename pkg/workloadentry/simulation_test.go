package workloadentry

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
)

var seeds = flag.Int("seeds", 20, "how many runs the simulation makes, each of 150 events")

// TestSimulation holds while a watch lags by less than the grace period, and a request takes less than a second.
// A seed fixes the events; the scheduler adds its own interleavings.
func TestSimulation(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inWorld(t, func(w *world) {
				s := &simulation{world: w, events: rand.New(rand.NewPCG(uint64(seed), 0)), faults: rand.New(rand.NewPCG(uint64(seed), 1))}
				s.run()
			})
		})
	}
}

type simulation struct {
	*world
	events   *rand.Rand
	replicas [3]*replica
	machines [5]machine
	// lingering are connections whose VM has gone from them, which their replica has yet to notice.
	lingering []*Connection

	mu     sync.Mutex
	faults *rand.Rand
}

// machine is a VM. It is live while it has a connection.
type machine struct {
	proxy   Proxy
	conn    *Connection
	uid     types.UID
	healthy bool
}

func (s *simulation) run() {
	for i := range s.replicas {
		s.restart(i)
	}
	for i := range s.machines {
		s.machines[i].proxy = probed(vm([]string{"kiln", "forge"}[i%2], numberedIP(i/2)))
	}
	for range 150 {
		s.step()
		pass([]time.Duration{0, 0, 10 * time.Millisecond, 300 * time.Millisecond, 2 * time.Second, grace}[s.events.IntN(6)])
		s.checkLiveEntries()
	}

	for _, conn := range s.lingering {
		conn.Close()
	}
	pass(2 * orphanBound)
	s.checkLiveEntries()
	for i := range s.machines {
		m := &s.machines[i]
		ref, _ := m.proxy.entryRef()
		if m.conn == nil && s.entry(ref) != nil {
			s.Errorf("%s leaked: %v", ref, s.entry(ref).Annotations)
		}
		s.expectServed(ref, m.conn != nil && m.healthy, s.replicas[:]...)
		s.disconnect(m, false)
	}
	pass(orphanBound)
	s.expectEntries(0)
	for _, r := range s.replicas {
		r.expectNoState()
	}
}

func (s *simulation) step() {
	m, i := &s.machines[s.events.IntN(len(s.machines))], s.events.IntN(len(s.replicas))
	linger, healthy, patience := s.events.IntN(2) == 0, s.events.IntN(4) > 0, time.Duration(s.events.IntN(3000))*time.Millisecond
	switch event := s.events.IntN(100); {
	case event < 35:
		s.disconnect(m, linger)
		ctx, cancel := context.WithTimeout(s.Context(), patience)
		defer cancel()
		if conn, err := s.replicas[i].Connect(ctx, m.proxy); err == nil {
			m.conn, m.uid = conn, conn.Entry().UID
			m.report(healthy)
		}
	case event < 50:
		s.disconnect(m, linger)
	case event < 65:
		m.report(healthy)
	case event < 80 && len(s.lingering) > 0:
		s.lingering[0].Close()
		s.lingering = s.lingering[1:]
	case event >= 80 && event < 86:
		s.stray(s.replicas[i], m, linger)
	case event >= 86 && event < 92:
		if _, err := s.replicas[i].Connect(s.Context(), as("smith", m.proxy)); err == nil {
			s.Error("another identity registered")
		}
	case event >= 92 && event < 97:
		s.replicas[i].lag.Store(int64(patience / 2))
	case event >= 97:
		s.restart(i)
	}
}

// stray is a stream that the VM gave up on, and which a replica handles only now.
func (s *simulation) stray(r *replica, m *machine, linger bool) {
	if conn, err := r.Connect(s.Context(), m.proxy); err == nil && linger {
		s.lingering = append(s.lingering, conn)
	} else if err == nil {
		conn.Close()
	}
}

func (m *machine) report(healthy bool) {
	if m.healthy = healthy; m.conn != nil {
		m.conn.ReportHealth(healthy, "")
	}
}

func (s *simulation) disconnect(m *machine, linger bool) {
	if m.conn != nil && linger {
		s.lingering = append(s.lingering, m.conn)
	} else if m.conn != nil {
		m.conn.Close()
	}
	m.conn = nil
}

// restart kills a replica with its streams, and starts one of the same name with another clock.
func (s *simulation) restart(i int) {
	if old := s.replicas[i]; old != nil {
		old.kill()
		s.lingering = slices.DeleteFunc(s.lingering, func(conn *Connection) bool { return conn.controller == old.Controller })
		for j := range s.machines {
			if m := &s.machines[j]; m.conn != nil && m.conn.controller == old.Controller {
				m.conn = nil
			}
		}
	}
	s.replicas[i] = s.start(fmt.Sprint("replica-", i), skew(time.Duration(s.events.IntN(7200)-3600)*time.Second))
	s.replicas[i].setIntercept(s.disturb)
}

// disturb delays each request and its answer, and loses some of both.
func (s *simulation) disturb(ctx context.Context, _ managertest.Verb, _ model.Ref, send func() error) error {
	s.mu.Lock()
	fate, there, back := s.faults.IntN(20), s.faults.IntN(200), s.faults.IntN(200)
	s.mu.Unlock()
	sleep(ctx, time.Duration(there)*time.Millisecond)
	if fate == 0 {
		return errors.New("the request was lost")
	}
	err := send()
	sleep(ctx, time.Duration(back)*time.Millisecond)
	if fate == 1 {
		return errors.New("the answer was lost")
	}
	return err
}

// checkLiveEntries goes by UID, so that it also sees an entry that was deleted and made again.
func (s *simulation) checkLiveEntries() {
	for _, m := range s.machines {
		if m.conn == nil {
			continue
		}
		if entry := s.entry(m.conn.Ref()); entry == nil || entry.UID != m.uid {
			s.Fatalf("%s was deleted while its VM was connected", m.conn.Ref())
		}
	}
}
