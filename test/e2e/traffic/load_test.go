package traffic

import (
	"fmt"
	"maps"
	"sync"
	"testing"
	"time"
)

// load makes one client's calls, one after another, until it is stopped.
type load struct {
	name string
	stop func()

	lock     sync.Mutex
	outcomes map[string]int
	last     string
}

func startLoad(t *testing.T, name string, call func() string) *load {
	l := &load{name: name, outcomes: map[string]int{}}
	done := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			outcome := call()
			l.lock.Lock()
			l.outcomes[outcome]++
			l.last = outcome
			l.lock.Unlock()
			select {
			case <-done:
				return
			case <-time.After(2 * time.Millisecond):
			}
		}
	})
	l.stop = sync.OnceFunc(func() {
		close(done)
		running.Wait()
	})
	t.Cleanup(l.stop)
	return l
}

// startLoad sends a probe again and again, over one connection for as long as that lasts.
func (p *proxy) startLoad(t *testing.T, pr probe) *load {
	transport := p.transport()
	t.Cleanup(transport.CloseIdleConnections)
	return startLoad(t, p.name+" to "+pr.host, func() string {
		r := p.sendOver(transport, pr)
		if r.request == "" {
			return r.outcome + " " + r.response
		}
		return r.outcome
	})
}

func (l *load) await(t *testing.T, outcome string) {
	t.Helper()
	eventually(t, func() error {
		l.lock.Lock()
		defer l.lock.Unlock()
		if l.last != outcome {
			return fmt.Errorf("%s: the last call went to %q, want %s", l.name, l.last, outcome)
		}
		return nil
	})
}

// finish stops the load, and fails the test if a call went anywhere but to the given backends.
func (l *load) finish(t *testing.T, backends ...string) {
	t.Helper()
	l.stop()
	t.Logf("%s: %v", l.name, l.outcomes)
	failed := maps.Clone(l.outcomes)
	for _, backend := range backends {
		delete(failed, backend)
	}
	if len(failed) > 0 {
		t.Errorf("%s: calls failed: %v", l.name, failed)
	}
}

// stage is where the host "pear" goes after some moves: a subset that is new each time, and every tenth time a new Service.
type stage struct {
	service, vip, subset, backend string
}

func (s stage) next(move int) stage {
	if move%10 == 0 {
		s.service, s.vip = fmt.Sprintf("pear-%d", move), freshVIP()
	}
	s.subset, s.backend = fmt.Sprintf("s%d", move), fmt.Sprintf("v%d", 1+move%2)
	return s
}

// destinations writes the Services and subsets of one stage, or of two in a row.
func (m *mesh) destinations(stages ...stage) (objects string) {
	subsets := map[string]string{}
	for _, s := range stages {
		if subsets[s.service] == "" {
			objects += service("shop/"+s.service, s.vip, m.v1, m.v2)
		}
		subsets[s.service] += fmt.Sprintf("{name: %s, labels: {version: %s}},", s.subset, s.backend)
	}
	for name, list := range subsets {
		objects += istio("DestinationRule", "shop/"+name, "{host: %s, subsets: [%s]}", name, list)
	}
	return objects
}

func (s stage) route() string {
	return routes("pear", "[{retries: {attempts: 0}, route: [{destination: {host: %s, subset: %s}}]}]", s.service, s.subset)
}

func testMovesFailNoRequest(t *testing.T, m *mesh) {
	m.put(t, "pear", service("shop/pear", freshVIP()))
	current, moves := stage{}.next(0), 200
	if m.Cluster == nil {
		m.put(t, "moves", m.destinations(current), current.route())
	} else {
		m.put(t, "moves", m.destinations(current))
		m.put(t, "route", current.route())
		moves = 20
	}
	request, proxyless := probe{host: fqdn("pear"), want: current.backend}, m.dialXDS(t, "pear:7070")
	expect(t, m.envoys, request)
	proxyless.expect(t, current.backend, "Get")
	loads := []*load{startLoad(t, "gRPC", func() string { return proxyless.call("Get") })}
	for _, p := range m.envoys {
		loads = append(loads, p.startLoad(t, request))
	}

	for move := 1; move <= moves; move++ {
		next := current.next(move)
		if m.Cluster == nil {
			m.put(t, "moves", m.destinations(next), next.route())
		} else {
			// Kinds arrive on separate watches, in no common order, so each step waits for the one before.
			m.put(t, "moves", m.destinations(current, next))
			m.sidecars[0].shows(t, "/clusters", fmt.Sprintf("outbound|80|%s|%s::10.", next.subset, fqdn(next.service)))
			m.put(t, "route", next.route())
		}
		for _, l := range loads {
			l.await(t, next.backend)
		}
		if current = next; m.Cluster != nil {
			m.put(t, "moves", m.destinations(current))
		}
	}

	eventually(t, func() error {
		if clusters := m.gateway.stat(t, `^cluster_manager\.active_clusters$`); clusters != 2 {
			return fmt.Errorf("the gateway has %d clusters, want the control plane's and the route's", clusters)
		}
		return nil
	})
	for _, l := range loads {
		l.finish(t, "v1", "v2")
	}
}
