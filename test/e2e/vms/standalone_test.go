package vms_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/grpc/codes"

	"fairlead/test/rig"
	"fairlead/test/site"
)

func TestStandAlone(t *testing.T) {
	t.Parallel()
	testRegistration(t, site.Directory(t, hurried...))
}

func TestStateFolder(t *testing.T) {
	t.Parallel()
	s := site.Directory(t, hurried...)
	sh := openShop(t, s, "shop")
	potter, live, dead := sh.account("potter"), rig.FreshIP(), rig.FreshIP()
	potter.join(s, potter.node(live, inGroup, "kiln"))
	potter.join(s, potter.node(dead, inGroup, "kiln"))
	sh.awaitServed(live, dead)

	// The token and the roots are those of the first process, and this VM does not report its health again.
	s.Stop(os.Kill)
	s.Restart(t)
	_, err := potter.open(s, potter.node(live, inGroup, "kiln"))
	rig.Check(t, err)
	awaitLog(t, s, deleted, dead)
	sh.awaitServed(live)
	if created := s.Metric(t, "auto_registration_success_total"); created != 0 {
		t.Errorf("%v entries had to be made again", created)
	}

	file := filepath.Join(s.StateDir, "state.db")
	expectRefusal := func(reason string) {
		t.Helper()
		before, err := os.ReadFile(file)
		rig.Check(t, err)
		refused := rig.RunControlPlane(t, "serve", "--config-dir", s.ConfigDir, "--state-dir", s.StateDir)
		if refused.Wait() == 0 || !strings.Contains(refused.Log(), reason) {
			t.Errorf("want a refusal with %q, got: %s", reason, refused.Log())
		}
		if after, err := os.ReadFile(file); err != nil || !bytes.Equal(before, after) {
			t.Errorf("the state file changed although %s: %v", reason, err)
		}
	}
	expectRefusal("in use by another process")

	s.Stop(os.Kill)
	db, err := bolt.Open(file, 0, nil)
	rig.Check(t, err)
	rig.Check(t, db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("format"), []byte("2")) }))
	rig.Check(t, db.Close())
	expectRefusal("from a newer release")

	rig.Check(t, os.WriteFile(file, bytes.Repeat([]byte("rubble"), 10_000), 0o600))
	expectRefusal("it is corrupt")
}

func TestControllerTurnedOff(t *testing.T) {
	t.Parallel()
	s := site.Directory(t, "--controllers=*,-workloadentry")
	page, err := rig.Get("http://" + s.Health + "/healthz?verbose")
	if err != nil || !strings.Contains(page, "[+]controller/status ok") || strings.Contains(page, "workloadentry") {
		t.Errorf("health is %v:\n%s", err, page)
	}
	potter := openShop(t, s, "shop").account("potter")
	potter.awaitRefusal(potter.node(rig.FreshIP(), inGroup, "kiln"), codes.FailedPrecondition, "turned off")

	misspelt := rig.RunControlPlane(t, "serve", "--config-dir", t.TempDir(), "--controllers=*,-vms")
	if misspelt.Wait() == 0 || !strings.Contains(misspelt.Log(), `unknown controller "vms"`) {
		t.Errorf("an unknown controller gave: %s", misspelt.Log())
	}
}
