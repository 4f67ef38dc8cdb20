package server

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"fairlead/pkg/store"
)

func TestReplacingASecretLeavesNoGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		versions := make(chan *store.Secret)
		defer close(versions)
		var inUse atomic.Pointer[store.Secret]
		go bridgeGaps(versions, inUse.Store)
		for _, step := range []struct {
			name    string
			version *store.Secret
			wait    time.Duration
			key     string
		}{
			{"missing at first", unusableSecret("gone"), 0, ""},
			{"created", &store.Secret{Exists: true, Key: "first"}, 0, "first"},
			{"broken", &store.Secret{Exists: true, KeyFault: "damaged"}, time.Hour, "first"},
			{"just deleted", unusableSecret("gone"), deletionGrace / 2, "first"},
			{"created again", &store.Secret{Exists: true, Key: "second"}, time.Hour, "second"},
			{"deleted again", unusableSecret("gone"), deletionGrace / 2, "second"},
			{"still missing", unusableSecret("forbidden"), deletionGrace / 2, ""},
			{"broken from the start", &store.Secret{Exists: true, KeyFault: "damaged"}, 0, ""},
		} {
			versions <- step.version
			time.Sleep(step.wait)
			synctest.Wait()
			if got := inUse.Load().Key; got != step.key {
				t.Errorf("%s: the key in use is %q, want %q", step.name, got, step.key)
			}
		}
	})
}
