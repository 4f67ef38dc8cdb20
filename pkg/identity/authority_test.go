package identity

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"pgregory.net/rapid"

	"fairlead/pkg/identity/keypair"
	"fairlead/pkg/manager"
	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
	"fairlead/pkg/source/dir"
	"fairlead/test/rig"
)

func TestUnusableSecretsAreRefused(t *testing.T) {
	root := newCA(nil, year)
	other := cacerts(newCA(nil, year)).Data
	leaf := must(authorityOf(root).Issue(pay, 0))
	for want, edit := range map[string]map[string][]byte{
		"ca-key.pem: does not match": {"ca-key.pem": other["ca-key.pem"]},
		"root-cert.pem: missing":     {"root-cert.pem": nil},
		"cannot be verified":         {"root-cert.pem": other["root-cert.pem"]},
		"may not sign":               {"ca-cert.pem": []byte(leaf.Chain), "ca-key.pem": []byte(leaf.Key)},
		"expired":                    cacerts(newCA(root, -time.Hour)).Data,
	} {
		secret := cacerts(newCA(root, year))
		maps.Copy(secret.Data, edit)
		if _, err := parseSecret(secret); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAuthorityFollowsItsSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &managertest.Store{}
		authority := runAuthority(t, (&managertest.Client{Store: store}).Manager("a", quiet), AuthorityOptions{Namespace: system})
		<-authority.Ready()
		serving := authority.ServingTLS([]string{"istiod"})
		expect := func(when, signedBy, roots string, problems int) {
			t.Helper()
			synctest.Wait()
			served := must(serving.GetCertificate(&tls.ClientHelloInfo{}))
			chain := []*x509.Certificate{}
			for _, der := range served.Certificate {
				chain = append(chain, must(x509.ParseCertificate(der)))
			}
			if _, err := verify(chain, signedBy); err != nil || authority.Roots() != roots || len(authority.Problems()) != problems {
				t.Fatalf("%s: serving certificate: %v; right roots: %t; problems: %v", when, err, authority.Roots() == roots, authority.Problems())
			}
		}
		old := authority.Roots()
		time.Sleep(3 * DefaultLifetime)
		expect("after the first serving certificate has expired", old, old, 0)

		next := cacerts(newCA(newCA(nil, year), year))
		fresh := string(next.Data["root-cert.pem"])
		next.Data = map[string][]byte{"tls.crt": next.Data["ca-cert.pem"], "tls.key": next.Data["ca-key.pem"], "ca.crt": []byte(fresh)}
		store.Put(object.Secret, next)
		expect("as a new root arrives", old, fresh+old, 0)
		time.Sleep(trustDelay)
		expect("once it has spread", fresh, fresh+old, 0)
		time.Sleep(DefaultLifetime)
		expect("once the old certificates have run out", fresh, fresh, 0)

		store.Put(object.Secret, &core.Secret{ObjectMeta: next.ObjectMeta})
		expect("with a broken Secret", fresh, fresh, 1)
		store.Remove(object.Secret.Ref(system, "cacerts"))
		expect("with a deleted Secret", fresh, fresh, 1)
		store.Put(object.Secret, next)
		expect("with the Secret restored", fresh, fresh, 0)
	})
}

func TestNoRootIsMadeBesideAnUnreadableOrBrokenSecret(t *testing.T) {
	for _, forbidden := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			client := &managertest.Client{Store: &managertest.Store{}}
			client.Intercept = func(_ context.Context, _ managertest.Verb, ref model.Ref, send func() error) error {
				if forbidden && ref.Name == "cacerts" {
					return apierrors.NewForbidden(core.Resource("secrets"), ref.Name, errors.New("no"))
				}
				return send()
			}
			if !forbidden {
				client.Store.Put(object.Secret, &core.Secret{ObjectMeta: cacerts(newCA(nil, year)).ObjectMeta})
			}
			authority := runAuthority(t, client.Manager("a", quiet), AuthorityOptions{Namespace: system})
			time.Sleep(time.Hour)
			if authority.Roots() != "" || client.Store.Object(object.Secret.Ref(system, "istio-ca-secret")) != nil {
				t.Errorf("a root was made (forbidden: %t)", forbidden)
			}
		})
	}
}

func TestRootIsPublishedBeforeItSigns(t *testing.T) {
	cas := []*signer{newCA(nil, year), newCA(nil, year), newCA(nil, year)}
	rapid.Check(t, func(t *rapid.T) {
		var r rotation
		now, since := time.Now(), map[*x509.Certificate]time.Time{}
		previous, _ := r.advance(material{cas[0], cas[0].path}, now)
		since[cas[0].root()] = time.Time{}
		for range 20 {
			now = now.Add(rapid.SampledFrom([]time.Duration{0, time.Minute, trustDelay, DefaultLifetime}).Draw(t, "pause"))
			want, extra := cas[rapid.IntRange(0, 2).Draw(t, "signer")], cas[rapid.IntRange(0, 2).Draw(t, "extra")]
			current, holds := r.advance(material{want, slices.Concat(want.path, extra.path)}, now)
			for _, ca := range cas {
				if _, known := since[ca.root()]; !containsRoot(current.roots, ca.root()) {
					delete(since, ca.root())
				} else if !known {
					since[ca.root()] = now
				}
			}
			if from, ok := since[current.signer.root()]; !ok || now.Sub(from) < trustDelay {
				t.Fatal("the signer's root has not been published for long enough")
			}
			if !containsRoot(current.roots, previous.signer.root()) {
				t.Fatal("the root of the certificates just issued is gone")
			}
			if current.signer != want && (holds <= 0 || holds > trustDelay) {
				t.Fatalf("the switch is due in %s", holds)
			}
			previous = current
		}
	})
}

func TestStateFolderServesCommandsAndSurvivesRestarts(t *testing.T) {
	config, state := t.TempDir(), t.TempDir()
	var roots []string
	for range 2 {
		folder := must(dir.Open(dir.Options{ConfigDir: config, StateDir: state}))
		m := manager.New(manager.Options{Reader: folder, Writer: func(string) (source.Writer, error) { return folder, nil }, Log: quiet})
		authority := must(AddAuthority(m, AuthorityOptions{Namespace: system, StateDir: state}))
		stop := managertest.Run(t, m)
		awaitReady(t, authority)
		_, err := must(EnsureTokenKey(state)).Verify(t.Context(), tokenFor(must(ReadTokenKey(state)), time.Hour))
		rig.Check(t, err)
		roots = append(roots, authority.Roots(), string(must(os.ReadFile(filepath.Join(state, RootsFile)))))
		stop()
		rig.Check(t, folder.Close())
	}
	if len(slices.Compact(roots)) != 1 {
		t.Error("the root changed, or its copy differs")
	}
	wantPrivate(t, state, RootsFile, tokenKeyFile)
}

func awaitReady(t *testing.T, authority *Authority) {
	t.Helper()
	rig.Eventually(t, func() error {
		_, err := keypair.Certificates([]byte(authority.Roots()))
		return err
	})
}

func wantPrivate(t *testing.T, folder string, names ...string) {
	t.Helper()
	for _, name := range names {
		if mode := must(os.Stat(filepath.Join(folder, name))).Mode(); mode != 0o600 {
			t.Errorf("%s has mode %s", name, mode)
		}
	}
}
