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
}

func newCredentials(authority *identity.Authority, lifetime time.Duration) *credentials {
	c := &credentials{authority: authority, lifetime: lifetime, timers: map[*time.Timer]struct{}{}}
	authority.OnChange(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for timer := range c.timers {
			timer.Reset(0)
		}
	})
	return c
}

// issue returns a new certificate and the mesh's roots, and when to replace them.
func (c *credentials) issue(id model.Identity) ([]model.Secret, time.Time, error) {
	credential, err := c.authority.Issue(id, c.lifetime)
	if err != nil {
		return nil, time.Time{}, status.Errorf(codes.Unavailable, "issuing a workload certificate: %v", err)
	}
	return []model.Secret{
		{Name: model.WorkloadSecretName, Chain: credential.Chain, Key: credential.Key},
		{Name: model.RootsSecretName, Roots: c.authority.Roots()},
	}, credential.RotateAt, nil
}

// rotate delivers new secrets from the given time on, and whenever the authority changes, until stop is called.
func (c *credentials) rotate(id model.Identity, at time.Time, deliver func([]model.Secret), fail func(error)) (stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var timer *time.Timer
	// One rotation at a time, or an older certificate could be delivered last.
	var rotating sync.Mutex
	timer = time.AfterFunc(time.Until(at), func() {
		rotating.Lock()
		defer rotating.Unlock()
		secrets, next, err := c.issue(id)
		if err != nil {
			fail(err)
			return
		}
		deliver(secrets)
		c.mu.Lock()
		defer c.mu.Unlock()
		if _, live := c.timers[timer]; live {
			timer.Reset(time.Until(next))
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
