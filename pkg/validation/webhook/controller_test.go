package webhook

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	registration "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/test/rig"
)

// root is a self-signed certificate that can also serve on loopback.
type root struct {
	pem     string
	serving tls.Certificate
}

func newRoot(t *testing.T) root {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	rig.Check(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	template.Subject.CommonName = rand.Text()
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	rig.Check(t, err)
	return root{
		pem:     string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		serving: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private},
	}
}

// authority holds whichever roots a test gives it.
type authority struct {
	roots   atomic.Value
	changed func()
}

func (a *authority) Roots() string {
	roots, _ := a.roots.Load().(string)
	return roots
}

func (a *authority) OnChange(handler func()) { a.changed = handler }

func (a *authority) set(roots string) {
	a.roots.Store(roots)
	a.changed()
}

// world is a stored configuration and the replicas that look after it, on a fake clock.
type world struct {
	*testing.T
	store     managertest.Store
	attempts  atomic.Int32
	conflicts atomic.Bool
}

func inWorld(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t}
		w.put("ours", "default", "")
		test(w)
	})
}

// put plays the manifest.
func (w *world) put(name, revision, bundle string) {
	hook := registration.ValidatingWebhook{FailurePolicy: new(registration.Ignore)}
	hook.ClientConfig.CABundle = []byte(bundle)
	w.store.Put(object.ValidatingWebhookConfiguration, &registration.ValidatingWebhookConfiguration{
		ObjectMeta: meta.ObjectMeta{Name: name, Labels: map[string]string{revisionLabel: revision}},
		Webhooks:   []registration.ValidatingWebhook{hook, *hook.DeepCopy()},
	})
}

func (w *world) startReplica(roots string, probe func(context.Context) error) *authority {
	client := &managertest.Client{Store: &w.store, Intercept: func(_ context.Context, _ managertest.Verb, ref model.Ref, send func() error) error {
		w.attempts.Add(1)
		if w.conflicts.Load() {
			return apierrors.NewConflict(object.ValidatingWebhookConfiguration.GroupResource(), ref.Name, errors.New("edited"))
		}
		return send()
	}}
	a := &authority{}
	a.roots.Store(roots)
	m := client.Manager("replica", slog.New(slog.DiscardHandler))
	rig.Check(w, Add(m, Options{Revision: "default", Authority: a, Probe: probe}))
	managertest.Run(w, m)
	return a
}

// expect lets time pass, and then checks every webhook of a configuration.
func (w *world) expect(after time.Duration, name string, policy registration.FailurePolicyType, roots ...root) {
	w.Helper()
	time.Sleep(after)
	synctest.Wait()
	stored := w.store.Object(object.ValidatingWebhookConfiguration.Ref("", name)).(*registration.ValidatingWebhookConfiguration)
	for _, hook := range stored.Webhooks {
		bundle := string(hook.ClientConfig.CABundle)
		lacks := slices.ContainsFunc(roots, func(r root) bool { return !strings.Contains(bundle, r.pem) })
		if lacks || strings.Count(bundle, "BEGIN") != len(roots) || *hook.FailurePolicy != policy {
			w.Fatalf("want %s and %d roots, got %s and:\n%s", policy, len(roots), *hook.FailurePolicy, bundle)
		}
	}
}

func (w *world) expectWrites(want int32) {
	w.Helper()
	if got := w.attempts.Swap(0); got != want {
		w.Fatalf("%d writes, want %d", got, want)
	}
}

func TestFailsClosedOnlyAfterADenialAndNeverBack(t *testing.T) {
	inWorld(t, func(w *world) {
		w.put("theirs", "canary", "")
		var reached atomic.Bool
		ca := newRoot(w.T)
		roots := w.startReplica("", func(context.Context) error {
			if !reached.Load() {
				return errors.New("admitted")
			}
			return nil
		})
		w.expect(time.Minute, "ours", registration.Ignore)
		roots.set(ca.pem)
		w.expect(time.Hour, "ours", registration.Ignore, ca)
		reached.Store(true)
		w.expect(time.Minute, "ours", registration.Fail, ca)
		reached.Store(false)
		roots.set(ca.pem)
		w.expect(time.Hour, "ours", registration.Fail, ca)
		w.expect(0, "theirs", registration.Ignore)
		w.expectWrites(2)

		reached.Store(true)
		w.put("ours", "default", "edited by hand")
		w.expect(time.Second, "ours", registration.Fail, ca)
	})
}

func TestManifestCanOwnThePolicy(t *testing.T) {
	inWorld(t, func(w *world) {
		ca := newRoot(w.T)
		w.startReplica(ca.pem, nil)
		w.expect(time.Hour, "ours", registration.Ignore, ca)
		w.expectWrites(1)
		w.put("ours", "default", ca.pem)
		w.expect(time.Hour, "ours", registration.Ignore, ca)
		w.expectWrites(0)
	})
}

func TestReplicasWithDifferentRootsAgreeOnTheirUnion(t *testing.T) {
	inWorld(t, func(w *world) {
		old, next := newRoot(w.T), newRoot(w.T)
		behind := w.startReplica(old.pem, nil)
		w.expect(time.Hour, "ours", registration.Ignore, old)
		w.startReplica(strings.TrimSpace(next.pem), nil)
		w.expect(0, "ours", registration.Ignore, old, next)
		w.expect(foreignRootGrace/2, "ours", registration.Ignore, old, next)
		behind.set(next.pem + old.pem)
		w.expect(time.Minute, "ours", registration.Ignore, old, next)
		behind.set(next.pem)
		w.expect(time.Minute, "ours", registration.Ignore, old, next)
		w.expectWrites(2)
		w.expect(time.Hour, "ours", registration.Ignore, root{pem: strings.TrimSpace(next.pem)})
		w.expectWrites(1)
	})
}

func TestConflictsAreRetriedWithBackoff(t *testing.T) {
	inWorld(t, func(w *world) {
		ca := newRoot(w.T)
		w.conflicts.Store(true)
		w.startReplica(ca.pem, nil)
		w.expect(time.Minute, "ours", registration.Ignore)
		if attempts := w.attempts.Load(); attempts < 3 || attempts > 20 {
			w.Errorf("%d attempts in a minute", attempts)
		}
		w.conflicts.Store(false)
		w.expect(time.Minute, "ours", registration.Ignore, ca)
	})
}
