package identity

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"fairlead/pkg/identity/keypair"
	"fairlead/pkg/manager"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

// AuthorityOptions say where an authority keeps its material.
type AuthorityOptions struct {
	// Namespace holds the Secrets.
	Namespace string
	// StateDir, unless empty, gets a copy of the roots as [RootsFile], for commands that run beside the server.
	StateDir string
}

// loader keeps an Authority in step with its Secret. It has one key, so one worker owns its fields.
type loader struct {
	AuthorityOptions
	authority *Authority
	loop      *manager.Controller
	secrets   map[string]*manager.Cache[*core.Secret]

	// goal is the last usable material, and origin the name of its Secret: empty until there is one.
	goal     material
	origin   string
	rotation rotation
	// copied is what the state folder holds.
	copied string
}

// AddAuthority returns an authority that signs with Secret "cacerts", else with "istio-ca-secret",
// which it creates if neither exists. It loads while m runs, on every replica.
func AddAuthority(m *manager.Manager, options AuthorityOptions) (*Authority, error) {
	l := &loader{AuthorityOptions: options, authority: newAuthority(), secrets: map[string]*manager.Cache[*core.Secret]{}}
	key := object.Namespace.Ref("", options.Namespace)
	var err error
	l.loop, err = m.Add(manager.Spec{
		Name:      "certificate-authority",
		Keys:      func() []model.Ref { return []model.Ref{key} },
		Resync:    time.Minute, // A certificate becomes valid, or expires, with no change to its Secret.
		Reconcile: l.reconcile,
	})
	if err != nil {
		return nil, err
	}
	for _, name := range []string{pluggedSecret, selfSignedSecret} {
		l.secrets[name] = manager.Watch[*core.Secret](m, source.Selection{Kind: object.Secret, Namespace: options.Namespace, Name: name})
		l.secrets[name].OnChange(func(model.Ref, *core.Secret, *core.Secret) { l.loop.Enqueue(key) })
	}
	return l.authority, nil
}

func (l *loader) reconcile(ctx context.Context, _ model.Ref) (time.Duration, error) {
	loadErr := l.load(ctx)
	if l.origin == "" {
		return 0, loadErr
	}
	current, holds := l.rotation.advance(l.goal, time.Now())
	copyErr := l.copyRoots(keypair.EncodeCertificates(current.roots...))
	if l.authority.publish(current) {
		l.loop.Log.Info("certificate authority loaded", "secret", l.origin, "signer", current.signer.path[0].Subject.String(),
			"expires", expiry(current.signer.path), "roots", len(current.roots))
	}
	return holds, errors.Join(loadErr, copyErr)
}

// load updates the goal. It returns only errors that trying again may cure.
func (l *loader) load(ctx context.Context) error {
	name := pluggedSecret
	secret, err := l.read(ctx, name)
	// Replacing "cacerts" often means deleting it first. That must not bring an older root back, or make a new one.
	if apierrors.IsNotFound(err) && l.origin != pluggedSecret {
		name = selfSignedSecret
		secret, err = l.read(ctx, name)
	}
	switch {
	case apierrors.IsNotFound(err) && l.origin != "":
		l.report(name, nil, errors.New("it has been deleted; restore it before the next restart"))
		return nil
	case apierrors.IsNotFound(err):
		secret, err = l.create(ctx)
	}
	if err != nil {
		return fmt.Errorf("secret %s/%s: %w", l.Namespace, name, err)
	}
	goal, err := parseSecret(secret)
	if err != nil {
		l.report(name, secret, err)
		return nil
	}
	l.goal, l.origin = goal, name
	l.authority.problem.Store(nil)
	return nil
}

// read trusts the cache only for what it has: a Secret that may not be read is missing from it too.
func (l *loader) read(ctx context.Context, name string) (*core.Secret, error) {
	if secret, ok := l.secrets[name].Get(object.Secret.Ref(l.Namespace, name)); ok {
		return secret, nil
	}
	stored, err := l.loop.Writer.Get(ctx, object.Secret, l.Namespace, name)
	if err != nil {
		return nil, err
	}
	return stored.(*core.Secret), nil
}

// create lets one of several racing replicas win. The others fail, and find its Secret when they try again.
func (l *loader) create(ctx context.Context) (*core.Secret, error) {
	secret, err := newSelfSignedSecret(l.Namespace)
	if err != nil {
		return nil, err
	}
	_, err = l.loop.Writer.Create(ctx, object.Secret, secret)
	return secret, err
}

// report announces each problem once. The Secret is nil if it is gone.
func (l *loader) report(name string, secret *core.Secret, cause error) {
	outcome := "the last good signing key stays in use"
	if l.origin == "" {
		outcome = "no certificate can be signed"
	}
	problem := model.Problem{Severity: model.Error, Object: object.Secret.Ref(l.Namespace, name), Message: outcome + ": " + cause.Error()}
	if previous := l.authority.problem.Swap(&problem); previous != nil && *previous == problem {
		return
	}
	l.loop.Log.Error(problem.Message, "object", problem.Object)
	if secret != nil {
		l.loop.Event(object.Secret, secret, core.EventTypeWarning, "InvalidCA", problem.Message)
	}
}

func (l *loader) copyRoots(roots string) error {
	if l.StateDir == "" || roots == l.copied {
		return nil
	}
	if err := replaceFile(filepath.Join(l.StateDir, RootsFile), roots); err != nil {
		return err
	}
	l.copied = roots
	return nil
}
