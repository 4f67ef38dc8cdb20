package dir_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	istiometa "istio.io/api/meta/v1alpha1"
	networking "istio.io/client-go/pkg/apis/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/object"
	"fairlead/pkg/source/dir"
	"fairlead/test/rig"
	"fairlead/test/sourcetest"
)

func entry(name string, owners ...meta.OwnerReference) *networking.WorkloadEntry {
	return &networking.WorkloadEntry{ObjectMeta: meta.ObjectMeta{Namespace: "default", Name: name, OwnerReferences: owners}}
}

func (f *folder) create(o *networking.WorkloadEntry) object.Object {
	f.t.Helper()
	created, err := f.source.Create(f.t.Context(), object.WorkloadEntry, o)
	rig.Check(f.t, err)
	return created
}

func (f *folder) get(kind *object.Kind, name string) object.Object {
	f.t.Helper()
	o, err := f.source.Get(f.t.Context(), kind, "default", name)
	rig.Check(f.t, err)
	return o
}

func (f *folder) owner(kind *object.Kind, name string) meta.OwnerReference {
	f.t.Helper()
	return meta.OwnerReference{APIVersion: kind.APIVersion("v1"), Kind: string(kind.Name), Name: name, UID: f.get(kind, name).GetUID()}
}

func TestDeletingAnOwnerDeletesWhatItOwns(t *testing.T) {
	f, state := newFolder(t), t.TempDir()
	group := func(name string) string {
		return "{apiVersion: networking.istio.io/v1, kind: WorkloadGroup, metadata: {name: " + name + "}}"
	}
	f.write("a.yaml", group("a"))
	f.write("b.yaml", group("b"))
	f.open(state)
	a, b := f.owner(object.WorkloadGroup, "a"), f.owner(object.WorkloadGroup, "b")
	f.create(entry("of-a", a))
	f.create(entry("of-b", b))
	f.create(entry("of-both", a, b))
	f.create(entry("grandchild", f.owner(object.WorkloadEntry, "of-a")))
	parent := f.create(entry("parent"))
	f.create(entry("child", f.owner(object.WorkloadEntry, "parent")))
	rig.Check(t, f.source.Delete(t.Context(), object.WorkloadEntry, parent))
	f.Await("grandchild of-a of-b of-both")
	rig.Check(t, f.source.Close())

	// A start that is refused must not mistake a broken file's objects for deleted ones.
	f.write("b.yaml", "[")
	if _, err := dir.Open(f.options(state)); err == nil {
		t.Fatal("a broken file was accepted")
	}
	f.write("b.yaml", group("b"))
	f.remove("a.yaml")
	f.open(state)
	f.ExpectBatches("of-b of-both")

	sourcetest.Background(t, f.source.Run)
	f.remove("b.yaml")
	f.Await("")
}

func TestWritesToAFileObjectAreLaidOverIt(t *testing.T) {
	f, state := newFolder(t), t.TempDir()
	text := func(v string) string {
		return fmt.Sprintf("{apiVersion: networking.istio.io/v1, kind: WorkloadEntry, "+
			"metadata: {name: vm, labels: {v: %[1]q}, annotations: {file: %[1]q}}}", v)
	}
	f.write("vm.yaml", text("1"))
	f.open(state)
	ctx, kind := t.Context(), object.WorkloadEntry
	vm := f.get(kind, "vm").(*networking.WorkloadEntry)
	vm.Status.Conditions = []*istiometa.IstioCondition{{Type: "Healthy", Status: "True"}}
	written, err := f.source.UpdateStatus(ctx, kind, vm)
	rig.Check(t, err)
	if _, err := f.source.Update(ctx, kind, vm); !apierrors.IsConflict(err) {
		t.Errorf("stale update: %v", err)
	}
	written.GetAnnotations()["connected"] = "yes"
	written, err = f.source.Update(ctx, kind, written)
	rig.Check(t, err)

	written.(*networking.WorkloadEntry).Spec.Address = "10.0.0.1"
	if _, err := f.source.Update(ctx, kind, written); !apierrors.IsForbidden(err) {
		t.Errorf("update of the spec: %v", err)
	}
	if err := f.source.Delete(ctx, kind, written); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "vm.yaml") {
		t.Errorf("delete: %v", err)
	}
	if onDisk, _ := os.ReadFile(f.path("vm.yaml")); string(onDisk) != text("1") {
		t.Errorf("the file became %s", onDisk)
	}

	expect := func(annotations string, conditions int) {
		t.Helper()
		got := f.Latest("vm").Object.(*networking.WorkloadEntry)
		if fmt.Sprint(got.Annotations) != annotations || len(got.Status.Conditions) != conditions || got.UID != vm.UID {
			t.Errorf("got %v", got)
		}
	}
	rig.Check(t, f.source.Close())
	f.open(state)
	expect("map[connected:yes file:1]", 1)
	sourcetest.Background(t, f.source.Run)
	f.save("vm.yaml", text("2"))
	f.Await("vm=2")
	expect("map[connected:yes file:2]", 1)

	f.remove("vm.yaml")
	f.Await("")
	f.save("vm.yaml", text("3"))
	f.Await("vm=3")
	expect("map[file:3]", 0)
}

const writerStateEnv = "DIR_TEST_WRITE_UNTIL_KILLED"

func TestMain(m *testing.M) {
	if state := os.Getenv(writerStateEnv); state != "" {
		writeUntilKilled(state)
	}
	m.Run()
}

// writeUntilKilled prints the name of each entry whose creation has been acknowledged.
func writeUntilKilled(state string) {
	s, err := dir.Open(dir.Options{ConfigDir: state, StateDir: state})
	for i := 0; err == nil && i < 100000; i++ {
		name := fmt.Sprint("vm-", i)
		if _, err = s.Create(context.Background(), object.WorkloadEntry, entry(name)); err == nil {
			fmt.Println(name)
		}
	}
	panic(err)
}

func TestStateHasOneUserAndSurvivesAKill(t *testing.T) {
	f, state := newFolder(t), t.TempDir()
	writer := exec.CommandContext(t.Context(), os.Args[0])
	writer.Env, writer.Stderr = append(os.Environ(), writerStateEnv+"="+state), os.Stderr
	output, err := writer.StdoutPipe()
	rig.Check(t, err)
	rig.Check(t, writer.Start())
	var acknowledged []string
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if acknowledged = append(acknowledged, lines.Text()); len(acknowledged) == 20 {
			if _, err := dir.Open(f.options(state)); !strings.Contains(fmt.Sprint(err), "in use by another process") {
				t.Errorf("second process: %v", err)
			}
			rig.Check(t, writer.Process.Kill())
		}
	}
	if err := writer.Wait(); fmt.Sprint(err) != "signal: killed" {
		t.Fatalf("the writer ended with %v", err)
	}
	f.open(state)
	for _, name := range acknowledged {
		f.get(object.WorkloadEntry, name)
	}
	info, err := os.Stat(filepath.Join(state, "state.db"))
	rig.Check(t, err)
	if info.Mode() != 0o600 {
		t.Errorf("the mode is %v", info.Mode())
	}
}

func TestUnusableStateIsRefusedAndLeftAlone(t *testing.T) {
	rewrite := func(change func([]byte) []byte) func(string) error {
		return func(path string) error {
			data, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			return os.WriteFile(path, change(data), 0o600)
		}
	}
	headers := 2 * os.Getpagesize()
	for name, c := range map[string]struct {
		damage func(path string) error
		want   string
	}{
		"other file":   {rewrite(func([]byte) []byte { return []byte("hello") }), "corrupt"},
		"truncated":    {rewrite(func(b []byte) []byte { return b[:headers] }), "corrupt"},
		"zeroed pages": {rewrite(func(b []byte) []byte { clear(b[headers:]); return b }), "corrupt"},
		"changed byte": {rewrite(func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(`"vm"`), []byte(`"wm"`)) }), "wrong checksum"},
		"emptied": {func(path string) error {
			return errors.Join(os.Truncate(path, 0), os.WriteFile(filepath.Join(filepath.Dir(path), "root-cert.pem"), nil, 0o600))
		}, "it is empty"},
		"newer": {func(path string) error {
			db, err := bolt.Open(path, 0o600, nil)
			if err != nil {
				return err
			}
			defer db.Close()
			return db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("format"), []byte("2")) })
		}, "format 2, from a newer release"},
	} {
		t.Run(name, func(t *testing.T) {
			f, state := newFolder(t), t.TempDir()
			f.open(state)
			f.create(entry("vm"))
			rig.Check(t, f.source.Close())
			path := filepath.Join(state, "state.db")
			rig.Check(t, c.damage(path))
			before, err := os.ReadFile(path)
			rig.Check(t, err)
			if _, err := dir.Open(f.options(state)); !strings.Contains(fmt.Sprint(err), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			if after, _ := os.ReadFile(path); !bytes.Equal(before, after) {
				t.Error("the file was changed")
			}
		})
	}
}
