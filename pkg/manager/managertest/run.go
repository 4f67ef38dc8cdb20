package managertest

import (
	"context"
	"testing"

	"fairlead/pkg/manager"
)

// Run starts m and waits until it has synced. It runs until the test ends or stop is called, which waits for it.
func Run(t testing.TB, m *manager.Manager) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := m.Run(ctx); err != nil {
			t.Error(err)
		}
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	select {
	case <-m.Synced():
	case <-done:
	}
	return stop
}
