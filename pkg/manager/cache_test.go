package manager_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/manager"
	"fairlead/pkg/manager/managertest"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

var (
	discard    = slog.New(slog.DiscardHandler)
	configMaps = source.Selection{Kind: object.ConfigMap}
)

func configMap(name, colour string) *core.ConfigMap {
	return &core.ConfigMap{ObjectMeta: meta.ObjectMeta{Namespace: "shop", Name: name, Labels: map[string]string{"colour": colour}}}
}

func ref(name string) model.Ref { return object.ConfigMap.Ref("shop", name) }

type readerFunc func(context.Context, []source.Selection, func([]source.Change)) error

func (f readerFunc) Watch(ctx context.Context, selections []source.Selection, apply func([]source.Change)) error {
	return f(ctx, selections, apply)
}

func TestCacheIndexesAndReportsChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &managertest.Store{}
		store.Put(object.ConfigMap, configMap("a", "red"))
		m := (&managertest.Client{Store: store}).Manager("one", discard)
		cache := manager.Watch[*core.ConfigMap](m, configMaps)
		colour := func(c *core.ConfigMap) string {
			if c == nil {
				return "none"
			}
			return c.Labels["colour"]
		}
		byColour := manager.NewIndex(cache, func(c *core.ConfigMap) (string, bool) { return colour(c), true })
		var seen []string
		cache.OnChange(func(ref model.Ref, before, after *core.ConfigMap) {
			seen = append(seen, ref.Name+" "+colour(before)+" "+colour(after))
		})
		managertest.Run(t, m)

		store.Put(object.ConfigMap, configMap("a", "blue"))
		store.Put(object.ConfigMap, configMap("b", "blue"))
		synctest.Wait()
		if red, blue := len(byColour.Get("red")), len(byColour.Get("blue")); red != 0 || blue != 2 {
			t.Errorf("the index has %d red and %d blue, want 0 and 2", red, blue)
		}
		store.Remove(ref("a"))
		synctest.Wait()
		if blue := byColour.Get("blue"); len(blue) != 1 || blue[0].Name != "b" {
			t.Errorf("blue = %v, want only b", blue)
		}
		if want := []string{"a none red", "a red blue", "b none blue", "a blue none"}; !slices.Equal(seen, want) {
			t.Errorf("changes = %q, want %q", seen, want)
		}
	})
}

func TestCachesAndSubscribersShareOneWatch(t *testing.T) {
	store := &managertest.Store{}
	store.Put(object.ConfigMap, configMap("a", "red"))
	store.Put(object.ConfigMap, configMap("b", "blue"))
	store.Put(object.Pod, &core.Pod{ObjectMeta: meta.ObjectMeta{Namespace: "shop", Name: "a"}})
	var watches atomic.Int32
	m := manager.New(manager.Options{Reader: readerFunc(func(ctx context.Context, s []source.Selection, apply func([]source.Change)) error {
		watches.Add(1)
		return (&managertest.Client{Store: store}).Watch(ctx, s, apply)
	})})
	red := source.Selection{Kind: object.ConfigMap, Labels: "colour=red"}
	cache := manager.Watch[*core.ConfigMap](m, red)
	if manager.Watch[*core.ConfigMap](m, red) != cache {
		t.Error("one selection has two caches")
	}
	first := make(chan []source.Change, 2)
	m.Subscribe([]source.Selection{red, {Kind: object.ConfigMap, Name: "b"}, {Kind: object.Pod}}, func(c []source.Change) { first <- c })
	managertest.Run(t, m)

	if changes := <-first; len(changes) != 3 || watches.Load() != 1 {
		t.Errorf("%d changes came together, from %d watches; want 3 from 1", len(changes), watches.Load())
	}
	if got := cache.Refs(); !slices.Equal(got, []model.Ref{ref("a")}) {
		t.Errorf("the cache holds %v, want only what it selects", got)
	}
}

func TestFailedWatchEndsTheRun(t *testing.T) {
	m := manager.New(manager.Options{Reader: readerFunc(func(context.Context, []source.Selection, func([]source.Change)) error {
		return errors.New("no such folder")
	})})
	manager.Watch[*core.ConfigMap](m, configMaps)
	if err := m.Run(t.Context()); err == nil || !strings.Contains(err.Error(), "watching ConfigMap: no such folder") {
		t.Errorf("Run = %v", err)
	}
}
