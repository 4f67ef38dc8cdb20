package identity

import (
	"crypto/x509"
	"errors"
	"sync/atomic"
	"time"

	"fairlead/pkg/identity/keypair"
	"fairlead/pkg/model"
)

var errNotLoaded = errors.New("the certificate authority has not loaded its signing key")

// Authority signs the mesh's certificates. Its loader alone changes it; any goroutine may use it.
type Authority struct {
	current  atomic.Pointer[published] // Nil until ready.
	problem  atomic.Pointer[model.Problem]
	ready    chan struct{}
	handlers []func()
}

// published is material with the forms of its roots that calls need.
type published struct {
	material
	rootsPEM string
	pool     *x509.CertPool
}

// Credential is a workload's key and certificate chain. The chain stops short of the root.
type Credential struct {
	keypair.Pair
	Expires time.Time
	// RotateAt is when to issue the next one.
	RotateAt time.Time
}

func newAuthority() *Authority { return &Authority{ready: make(chan struct{})} }

// Ready is closed once the authority can sign.
func (a *Authority) Ready() <-chan struct{} { return a.ready }

// OnChange calls handler whenever the roots or the signer have changed, the first load included.
// Handlers hold up the next change, so they should be brief. Call it before the manager runs.
func (a *Authority) OnChange(handler func()) { a.handlers = append(a.handlers, handler) }

// Roots returns the certificates that the mesh trusts, in PEM. It is empty until the authority is ready.
func (a *Authority) Roots() string {
	if current := a.current.Load(); current != nil {
		return current.rootsPEM
	}
	return ""
}

// Problems says why the authority's Secret is not in force, if it is not.
func (a *Authority) Problems() []model.Problem {
	if problem := a.problem.Load(); problem != nil {
		return []model.Problem{*problem}
	}
	return nil
}

// Issue makes a key and a certificate for a proxy that cannot make its own. A lifetime of zero means [DefaultLifetime].
func (a *Authority) Issue(id model.Identity, lifetime time.Duration) (Credential, error) {
	current := a.current.Load()
	if current == nil {
		return Credential{}, errNotLoaded
	}
	names, err := workloadNames(id)
	if err != nil {
		return Credential{}, err
	}
	key, keyPEM, err := newKey()
	if err != nil {
		return Credential{}, err
	}
	chain, err := current.signer.sign(names, key.Public(), lifetime)
	if err != nil {
		return Credential{}, err
	}
	return Credential{
		Pair:     keypair.Pair{Chain: keypair.EncodeCertificates(chain...), Key: keyPEM},
		Expires:  chain[0].NotAfter,
		RotateAt: rotationTime(chain[0]),
	}, nil
}

// publish puts material in force, and reports whether it differs from what was.
func (a *Authority) publish(next material) bool {
	rootsPEM := keypair.EncodeCertificates(next.roots...)
	previous := a.current.Load()
	if previous != nil && previous.rootsPEM == rootsPEM && previous.signer.equal(next.signer) {
		return false
	}
	a.current.Store(&published{material: next, rootsPEM: rootsPEM, pool: newPool(next.roots)})
	for _, handle := range a.handlers {
		handle()
	}
	if previous == nil {
		close(a.ready)
	}
	return true
}
