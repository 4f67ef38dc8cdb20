package manager

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// stuckAfter is how long one reconcile may take before its controller counts as unhealthy.
const stuckAfter = 5 * time.Minute

type check struct {
	name string
	run  func() error
}

// AddCheck adds a quick check to [Manager.Health]. Call it before that is served.
func (m *Manager) AddCheck(name string, run func() error) {
	m.checks = append(m.checks, check{name, run})
}

// Health answers 200 if every check passes and 503 if not. It lists the checks on failure or with ?verbose.
func (m *Manager) Health() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var report strings.Builder
		healthy := true
		for _, c := range m.checks {
			if err := c.run(); err != nil {
				healthy = false
				fmt.Fprintf(&report, "[-]%s failed: %v\n", c.name, err)
			} else {
				fmt.Fprintf(&report, "[+]%s ok\n", c.name)
			}
		}
		if !healthy {
			http.Error(w, report.String()+"unhealthy", http.StatusServiceUnavailable)
			return
		}
		if !r.URL.Query().Has("verbose") {
			report.Reset()
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = io.WriteString(w, report.String()+"ok\n")
	})
}

func (m *Manager) checkCaches() error {
	watches := m.watches.Load()
	if watches == nil {
		return errors.New("not started")
	}
	var waiting []string
	for _, w := range *watches {
		select {
		case <-w.synced:
		default:
			waiting = append(waiting, w.String())
		}
	}
	if len(waiting) > 0 {
		return fmt.Errorf("waiting for %s", strings.Join(waiting, ", "))
	}
	return nil
}

// check names no key, as anyone may read the answer.
func (c *Controller) check() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, since := range c.busy {
		if elapsed := time.Since(since); elapsed > stuckAfter {
			return fmt.Errorf("a reconcile has run for %s", elapsed.Round(time.Second))
		}
	}
	return nil
}
