package source_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	istiometa "istio.io/api/meta/v1alpha1"
	networking "istio.io/client-go/pkg/apis/networking/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
	"fairlead/pkg/source/dir"
	"fairlead/pkg/source/kube"
	"fairlead/test/rig"
	rigkube "fairlead/test/rig/kube"
	"fairlead/test/sourcetest"
)

func TestMain(m *testing.M) { rig.Main(m) }

// subject is one source, and a namespace that the test has to itself.
type subject struct {
	source.Reader
	source.Writer
	namespace string
}

func check(o object.Object, _ []model.Problem) []model.Problem {
	if o.GetLabels()["v"] == "odd" {
		return []model.Problem{{Severity: model.Warning, Message: "odd"}}
	}
	return nil
}

func onBothSources(t *testing.T, test func(*testing.T, subject)) {
	namespace := strings.ToLower(t.Name())
	t.Run("dir", func(t *testing.T) {
		s, err := dir.Open(dir.Options{ConfigDir: t.TempDir(), StateDir: t.TempDir(), Check: check})
		rig.Check(t, err)
		defer s.Close()
		test(t, subject{s, s, namespace})
	})
	t.Run("kube", func(t *testing.T) {
		cluster := rigkube.Shared(t)
		cluster.MustApply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: "+namespace+"}}")
		s, err := kube.New(cluster.Config, kube.Options{Check: check})
		rig.Check(t, err)
		test(t, subject{s, s.Writer("test"), namespace})
	})
}

func (s subject) entry(name, v string) *networking.WorkloadEntry {
	entry := &networking.WorkloadEntry{ObjectMeta: meta.ObjectMeta{Namespace: s.namespace, Name: name, Labels: map[string]string{"v": v}}}
	entry.Spec.Address = "10.0.0.1"
	return entry
}

func (s subject) entries() source.Selection {
	return source.Selection{Kind: object.WorkloadEntry, Namespace: s.namespace}
}

// asEntry unwraps the result of a call that must succeed.
func asEntry(t *testing.T) func(object.Object, error) *networking.WorkloadEntry {
	return func(o object.Object, err error) *networking.WorkloadEntry {
		t.Helper()
		rig.Check(t, err)
		return o.(*networking.WorkloadEntry)
	}
}

func TestWritesFailAsInKubernetes(t *testing.T) {
	onBothSources(t, func(t *testing.T, s subject) {
		ctx, kind, must := t.Context(), object.WorkloadEntry, asEntry(t)
		stale := must(s.Create(ctx, kind, s.entry("vm", "1")))
		edited := stale.DeepCopy()
		edited.Spec.Address = "10.0.0.2"
		impostor := must(s.Update(ctx, kind, edited))
		impostor.UID = "other"
		absent := stale.DeepCopy()
		absent.Name = "absent"
		errorOf := func(_ object.Object, err error) error { return err }
		for name, c := range map[string]struct {
			err  error
			want meta.StatusReason
		}{
			"create again":         {errorOf(s.Create(ctx, kind, s.entry("vm", "1"))), meta.StatusReasonAlreadyExists},
			"create with bad name": {errorOf(s.Create(ctx, kind, s.entry("No Good", "1"))), meta.StatusReasonInvalid},
			"get absent":           {errorOf(s.Get(ctx, kind, s.namespace, "absent")), meta.StatusReasonNotFound},
			"status of absent":     {errorOf(s.UpdateStatus(ctx, kind, absent)), meta.StatusReasonNotFound},
			"update absent":        {errorOf(s.Update(ctx, kind, absent)), meta.StatusReasonNotFound},
			"delete absent":        {s.Delete(ctx, kind, absent), meta.StatusReasonNotFound},
			"update stale":         {errorOf(s.Update(ctx, kind, stale)), meta.StatusReasonConflict},
			"update blindly":       {errorOf(s.Update(ctx, kind, s.entry("vm", "2"))), meta.StatusReasonConflict},
			"status of stale":      {errorOf(s.UpdateStatus(ctx, kind, stale)), meta.StatusReasonConflict},
			"delete stale":         {s.Delete(ctx, kind, stale), meta.StatusReasonConflict},
			"delete other UID":     {s.Delete(ctx, kind, impostor), meta.StatusReasonConflict},
		} {
			if apierrors.ReasonForError(c.err) != c.want {
				t.Errorf("%s: got %v, want %s", name, c.err, c.want)
			}
		}
	})
}

func TestSpecAndStatusAreWrittenApart(t *testing.T) {
	onBothSources(t, func(t *testing.T, s subject) {
		ctx, kind, must := t.Context(), object.WorkloadEntry, asEntry(t)
		argument := s.entry("vm", "1")
		argument.Status.Conditions = []*istiometa.IstioCondition{{Type: "Healthy", Status: "True"}}
		entry := must(s.Create(ctx, kind, argument))
		if entry.UID == "" || entry.CreationTimestamp.IsZero() || entry.Generation != 1 || len(entry.Status.Conditions) != 0 ||
			argument.UID != "" || argument.Kind != "" {
			t.Fatalf("created %v from %v", entry, argument)
		}
		if same := must(s.Update(ctx, kind, entry)); same.ResourceVersion != entry.ResourceVersion {
			t.Error("a write that changes nothing made a new version")
		}

		entry.Spec.Address, entry.Status.Conditions = "10.0.0.2", argument.Status.Conditions
		entry = must(s.UpdateStatus(ctx, kind, entry))
		if entry.Spec.Address != "10.0.0.1" || len(entry.Status.Conditions) != 1 || entry.Generation != 1 {
			t.Fatalf("after UpdateStatus: %v", entry)
		}
		entry.Spec.Address, entry.Status.Conditions = "10.0.0.3", nil
		must(s.Update(ctx, kind, entry))
		entry = must(s.Get(ctx, kind, s.namespace, "vm"))
		if entry.Spec.Address != "10.0.0.3" || len(entry.Status.Conditions) != 1 || entry.Generation != 2 {
			t.Fatalf("after Update: %v", entry)
		}
	})
}

func TestWatchesFollowWrites(t *testing.T) {
	onBothSources(t, func(t *testing.T, s subject) {
		ctx, kind, must := t.Context(), object.WorkloadEntry, asEntry(t)
		a := must(s.Create(ctx, kind, s.entry("a", "1")))
		labelled, named := s.entries(), s.entries()
		labelled.Labels, named.Name = "v=1", "a"
		all := sourcetest.Watch(t, s, s.entries())
		byLabel := sourcetest.Watch(t, s, labelled)
		byName := sourcetest.Watch(t, s, named)
		byEither := sourcetest.Watch(t, s, labelled, named)
		elsewhere := sourcetest.Watch(t, s, source.Selection{Kind: kind, Namespace: "elsewhere"})
		byEither.Await("a=1")

		a.Labels["v"] = "odd"
		a = must(s.Update(ctx, kind, a))
		must(s.Create(ctx, kind, s.entry("b", "1")))
		all.Await("a=odd! b=1")
		byLabel.Await("b=1")
		byName.Await("a=odd!")
		byEither.Await("a=odd! b=1")
		if seen := all.Latest("a").Object; seen.GetResourceVersion() != a.ResourceVersion || seen.GetManagedFields() != nil {
			t.Errorf("wrote %v, saw %v", a, seen)
		}

		rig.Check(t, s.Delete(ctx, kind, a))
		all.Await("b=1")
		byEither.Await("b=1")
		byName.Await("")
		elsewhere.ExpectBatches("")
	})
}

func TestSecretsRoundTrip(t *testing.T) {
	onBothSources(t, func(t *testing.T, s subject) {
		watch := sourcetest.Watch(t, s, source.Selection{Kind: object.Secret, Namespace: s.namespace, Name: "ca"})
		secret := &core.Secret{ObjectMeta: meta.ObjectMeta{Namespace: s.namespace, Name: "ca"}, Data: map[string][]byte{"key": {0, 255}}}
		created, err := s.Create(t.Context(), object.Secret, secret)
		rig.Check(t, err)
		watch.Await("ca")
		if got := watch.Latest("ca").Object.(*core.Secret); string(got.Data["key"]) != "\x00\xff" || got.Type != core.SecretTypeOpaque {
			t.Errorf("got %v", got)
		}
		rig.Check(t, s.Delete(t.Context(), object.Secret, created))
		watch.Await("")
	})
}

func TestStalledWatchDelaysNothing(t *testing.T) {
	onBothSources(t, func(t *testing.T, s subject) {
		sourcetest.Background(t, func(ctx context.Context) error {
			return s.Watch(ctx, []source.Selection{s.entries()}, func([]source.Change) { <-ctx.Done() })
		})
		watch := sourcetest.Watch(t, s, s.entries())
		var writes errgroup.Group
		var want []string
		for i := range 100 {
			name := fmt.Sprintf("vm-%03d", i)
			want = append(want, name+"=1")
			writes.Go(func() error {
				_, err := s.Create(t.Context(), object.WorkloadEntry, s.entry(name, "1"))
				return err
			})
		}
		rig.Check(t, writes.Wait())
		watch.Await(strings.Join(want, " "))
	})
}
