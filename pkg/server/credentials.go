package server

import (
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"fairlead/pkg/identity"
	"fairlead/pkg/model"
)

// credentials issues and rotates the workload certificates of proxies that have no agent.
type credentials struct {
	authority *identity.Authority
	lifetime  time.Duration

	mu     sync.Mutex
	timers map[*time.Timer]struct{}
	// changes counts those of the authority.
	changes int
}

// grant is a certificate and the mesh's roots.
type grant struct {
	secrets  []model.Secret
	rotateAt time.Time
	// changes is the count from before it was made.
	changes int
}

func newCredentials(authority *identity.Authority, lifetime time.Duration) *credentials {
	c := &credentials{authority: authority, lifetime: lifetime, timers: map[*time.Timer]struct{}{}}
	authority.OnChange(c.authorityChanged)
	return c
}

func (c *credentials) authorityChanged() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changes++
	for timer := range c.timers {
		timer.Reset(0)
	}
}

func (c *credentials) issue(id model.Identity) (grant, error) {
	c.mu.Lock()
	changes := c.changes
	c.mu.Unlock()
	credential, err := c.authority.Issue(id, c.lifetime)
	if err != nil {
		return grant{}, status.Errorf(codes.Unavailable, "issuing a workload certificate: %v", err)
	}
	return grant{rotateAt: credential.RotateAt, changes: changes, secrets: []model.Secret{
		{Name: model.WorkloadSecretName, Chain: credential.Chain, Key: credential.Key},
		{Name: model.RootsSecretName, Roots: c.authority.Roots()},
	}}, nil
}

// dueIn needs the lock. A grant is due at once if the authority has changed while no timer was set to notice.
func (c *credentials) dueIn(g grant) time.Duration {
	if g.changes != c.changes {
		return 0
	}
	return time.Until(g.rotateAt)
}

// rotate delivers new secrets when the last are due, and whenever the authority changes, until stop is called.
func (c *credentials) rotate(id model.Identity, first grant, deliver func([]model.Secret), fail func(error)) (stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var timer *time.Timer
	// One rotation at a time, or an older certificate could be delivered last.
	var rotating sync.Mutex
	timer = time.AfterFunc(c.dueIn(first), func() {
		rotating.Lock()
		defer rotating.Unlock()
		next, err := c.issue(id)
		if err != nil {
			fail(err)
			return
		}
		deliver(next.secrets)
		c.mu.Lock()
		defer c.mu.Unlock()
		if _, live := c.timers[timer]; live {
			timer.Reset(c.dueIn(next))
		}
	})
	c.timers[timer] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		timer.Stop()
		delete(c.timers, timer)
	}
}
