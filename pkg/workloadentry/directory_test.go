package workloadentry

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"fairlead/pkg/manager"
	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
	"fairlead/pkg/source/dir"
	"fairlead/test/rig"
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
