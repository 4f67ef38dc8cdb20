package rootcert

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

type fixedRoots string

func (r fixedRoots) Roots() string { return string(r) }
func (fixedRoots) OnChange(func()) {}

func TestWritesOnlyWhatDiffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var writes atomic.Int32
		client := &managertest.Client{Store: &managertest.Store{}}
		client.Intercept = func(_ context.Context, _ managertest.Verb, _ model.Ref, send func() error) error {
			writes.Add(1)
			return send()
		}
		for _, namespace := range []meta.ObjectMeta{{Name: "fig"}, {Name: "kube-public"}, {Name: "leaving", DeletionTimestamp: new(meta.Now())}} {
			client.Store.Put(object.Namespace, &core.Namespace{ObjectMeta: namespace})
		}
		for i, run := range []struct {
			roots  fixedRoots
			writes int32
		}{{"", 0}, {"first", 1}, {"first", 0}, {"second", 1}} {
			m := client.Manager("a", slog.New(slog.DiscardHandler))
			if err := Add(m, run.roots); err != nil {
				t.Fatal(err)
			}
			stop := managertest.Run(t, m)
			time.Sleep(time.Hour)
			stop()
			if got := writes.Swap(0); got != run.writes {
				t.Errorf("run %d made %d writes, want %d", i, got, run.writes)
			}
		}
	})
}
