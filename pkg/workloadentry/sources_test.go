package workloadentry

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	networking "istio.io/client-go/pkg/apis/networking/v1"

	"fairlead/pkg/manager"
	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
	"fairlead/pkg/source/dir"
	kubesource "fairlead/pkg/source/kube"
	"fairlead/test/rig"
	"fairlead/test/rig/kube"
)

const (
	groupYAML = `
apiVersion: networking.istio.io/v1
kind: WorkloadGroup
metadata: {namespace: shop, name: kiln}
spec:
  metadata: {labels: {app: kiln}}
  template: {serviceAccount: potter, ports: {http: 8080}}
`
	entryYAML = `
apiVersion: networking.istio.io/v1
kind: WorkloadEntry
metadata:
  namespace: shop
  name: oven
  annotations: {proxy.istio.io/health-checks-enabled: "true"}
spec: {address: 10.0.0.9}
`
	namespaceYAML = "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}"
)

// startOn runs a replica on a real source and the real clock.
func startOn(t testing.TB, reader source.Reader, writer source.Writer, name string, options Options) *replica {
	r := &replica{}
	options.Expired = func(ref model.Ref, expired bool) {
		if r.withdrawn.Delete(ref); expired {
			r.withdrawn.Store(ref, true)
		}
	}
	m := manager.New(manager.Options{
		Reader:  reader,
		Writer:  func(string) (source.Writer, error) { return writer, nil },
		Replica: name,
		Log:     slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	var err error
	r.Controller, err = Add(m, options)
	rig.Check(t, err)
	r.kill = managertest.Run(t, m)
	return r
}

func (r *replica) awaitServing(t testing.TB, want bool, conns ...*Connection) {
	t.Helper()
	rig.Eventually(t, func() error {
		for _, conn := range conns {
			if r.serves(conn.Ref()) != want {
				return fmt.Errorf("replica %s serves %s: %t", r.replica, conn.Ref(), !want)
			}
		}
		return nil
	})
}

func (r *replica) awaitEntries(t testing.TB, want int) {
	t.Helper()
	rig.Eventually(t, func() error {
		if refs := r.entries.Refs(); len(refs) != want {
			return fmt.Errorf("%d entries, want %d", len(refs), want)
		}
		return nil
	})
}

func (r *replica) connectHealthy(t testing.TB, proxy Proxy) *Connection {
	t.Helper()
	conn, err := r.Connect(t.Context(), probed(proxy))
	rig.Check(t, err)
	conn.ReportHealth(true, "")
	return conn
}

var (
	hurried = Options{GracePeriod: 500 * time.Millisecond, OrphanPeriod: 2400 * time.Millisecond}
	oven    = as("potter", Proxy{Namespace: "shop", EntryName: "oven"})
)

func TestTwoReplicasOnAnAPIServer(t *testing.T) {
	t.Parallel()
	cluster := kube.Run(t, kube.Options{Controllers: []string{"garbagecollector"}})
	cluster.MustApply(t, namespaceYAML+"\n---"+groupYAML+"---"+entryYAML)
	objects, err := kubesource.New(cluster.Config, kubesource.Options{})
	rig.Check(t, err)
	options := hurried
	options.LeaseNamespace = "default"
	a, b := startOn(t, objects, objects.Writer("a"), "a", options), startOn(t, objects, objects.Writer("b"), "b", options)

	moving, orphan, written := a.connectHealthy(t, vm("kiln", "10.0.0.1")), a.connectHealthy(t, vm("kiln", "fd00::")), a.connectHealthy(t, oven)
	b.awaitServing(t, true, moving, orphan, written)
	moved := b.connectHealthy(t, moving.proxy)
	moving.Close()
	moved.ReportHealth(false, "cracked")
	a.awaitServing(t, false, moved)
	moved.ReportHealth(true, "")
	a.awaitServing(t, true, moved)

	a.kill()
	b.awaitServing(t, false, orphan, written)
	b.awaitEntries(t, 2)
	b.awaitServing(t, true, moved)

	cluster.MustDelete(t, groupYAML)
	b.awaitEntries(t, 1)
	cluster.MustApply(t, groupYAML)
	b.awaitServing(t, true, moved)
	moved.Close()
	b.awaitEntries(t, 1)
}

func TestRestartOnADirectory(t *testing.T) {
	t.Parallel()
	folders := dir.Options{ConfigDir: t.TempDir(), StateDir: t.TempDir()}
	rig.Check(t, os.WriteFile(filepath.Join(folders.ConfigDir, "vms.yaml"), []byte(groupYAML+"---"+entryYAML), 0o600))
	open := func() *dir.Source {
		objects, err := dir.Open(folders)
		rig.Check(t, err)
		t.Cleanup(func() { _ = objects.Close() })
		return objects
	}
	objects := open()
	first := startOn(t, objects, objects, "host", hurried)
	live, dead, written := first.connectHealthy(t, vm("kiln", "10.0.0.1")), first.connectHealthy(t, vm("kiln", "10.0.0.2")), first.connectHealthy(t, oven)
	first.awaitServing(t, true, live, dead, written)
	first.kill()
	rig.Check(t, objects.Close())

	objects = open()
	_, err := objects.Get(t.Context(), object.WorkloadEntry, "shop", dead.Ref().Name)
	rig.Check(t, err)
	second := startOn(t, objects, objects, "host", hurried)
	live = second.connectHealthy(t, live.proxy)
	second.awaitServing(t, false, dead, written)
	second.awaitEntries(t, 2)
	second.awaitServing(t, true, live)
	live.Close()
	second.awaitEntries(t, 1)
}

// BenchmarkRegistration compares the time until 2,000 VMs are served with that of the same creations,
// made directly. Each of the two is watched once.
func BenchmarkRegistration(b *testing.B) {
	const vms = 2000
	var direct, registered time.Duration
	for b.Loop() {
		cluster, err := kube.Start(kube.Options{})
		rig.Check(b, err)
		cluster.MustApply(b, namespaceYAML+"\n---"+groupYAML)
		objects, err := kubesource.New(cluster.Config, kubesource.Options{})
		rig.Check(b, err)
		writer := objects.Writer("benchmark")
		r := startOn(b, objects, writer, "a", Options{LeaseNamespace: "default"})
		sample, err := r.Connect(b.Context(), vm("kiln", "10.0.0.1"))
		rig.Check(b, err)

		start := time.Now()
		var writes errgroup.Group
		writes.SetLimit(registerWorkers)
		for i := range vms {
			writes.Go(func() error {
				_, err := writer.Create(b.Context(), object.WorkloadEntry, copyOf(sample.Entry(), numberedIP(vms+i)))
				return err
			})
		}
		rig.Check(b, writes.Wait())
		direct += time.Since(start)
		r.awaitEntries(b, 1+vms)

		start = time.Now()
		var connects errgroup.Group
		for i := range vms {
			connects.Go(func() error {
				_, err := r.Connect(b.Context(), vm("kiln", numberedIP(i)))
				return err
			})
		}
		rig.Check(b, connects.Wait())
		r.awaitEntries(b, 1+2*vms)
		registered += time.Since(start)
		r.kill()
		rig.Check(b, cluster.Close())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(direct.Seconds()/float64(b.N), "s-direct")
	b.ReportMetric(registered.Seconds()/float64(b.N), "s-registered")
}

// copyOf returns a like entry at another address, which is another controller's.
func copyOf(entry *networking.WorkloadEntry, ip string) *networking.WorkloadEntry {
	entry = entry.DeepCopy()
	entry.Name, entry.UID, entry.ResourceVersion, entry.Spec.Address = "direct-"+ip, "", "", ip
	entry.Annotations[replicaKey] = "other"
	return entry
}
