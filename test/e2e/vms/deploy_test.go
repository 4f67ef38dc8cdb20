package vms_test

import (
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"fairlead/test/rig"
	"fairlead/test/site"
)

func TestSystemdAcceptsTheUnits(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	args := []string{"verify"}
	for _, name := range []string{"fairlead.service", "fairlead-vm.service", "fairlead-vm-renew.service", "fairlead-vm-renew.timer"} {
		rig.Check(t, os.WriteFile(h.path(name), []byte(h.unit(name)), 0o600))
		args = append(args, h.path(name))
	}
	// An unknown setting is only a warning.
	if out, err := exec.Command("systemd-analyze", args...).CombinedOutput(); err != nil || strings.Contains(string(out), "fairlead") {
		t.Errorf("systemd-analyze: %v\n%s", err, out)
	}
}

func TestUnitsMakeAMesh(t *testing.T) {
	t.Parallel()
	server := newHost(t)
	s := &site.Site{ConfigDir: server.path("/etc/fairlead"), StateDir: server.path("/var/lib/fairlead")}
	rig.Check(t, os.MkdirAll(s.ConfigDir, 0o700))
	sh := &shop{T: t, site: s, namespace: "shop"}
	sh.put("group", groupYAML("kiln", "serviceAccount: potter"))
	sh.put("service", strings.Replace(serviceYAML, "spec: {", "spec: {clusterIP: 10.96.0.7, ", 1))
	s.Process = server.start("fairlead.service")
	rig.Check(t, s.Await(func() error {
		_, err := server.Get("http://127.0.0.1:8080/ready")
		return err
	}))

	caller, callee := sh.onboard(server.IP+":15012"), sh.onboard(server.IP+":15012")
	caller.sick.Store(true)
	caller.boot()
	callee.boot()
	rig.Eventually(t, func() error {
		_, err := caller.Call("http://10.96.0.7/", "kiln")
		return err
	})
	if _, err := rig.Call("http://"+callee.IP+":8080/", ""); err == nil || caller.app.Hits() > 0 {
		t.Errorf("a plaintext call got %v, and the VM that was never healthy had %d calls", err, caller.app.Hits())
	}

	serial := func() string {
		file := filepath.Join(caller.path("/var/lib/fairlead-vm"), "client.pem")
		pair, err := tls.LoadX509KeyPair(file, file)
		rig.Check(t, err)
		return fmt.Sprintf("%x", pair.Leaf.SerialNumber)
	}
	before := serial()
	if renewal := caller.start("fairlead-vm-renew.service"); renewal.Wait() != 0 || serial() == before {
		t.Fatalf("the certificate was not renewed: %s", renewal.Log())
	}
	caller.awaitAdmin("/certs", serial())

	// A restart of the unit loads the capture rules over those that are there.
	callee.envoy.Stop(syscall.SIGTERM)
	callee.boot()
	callee.awaitAdmin("/ready", "LIVE")
	if code := s.Stop(syscall.SIGTERM); code != 0 {
		t.Errorf("the control plane answered systemd's signal with exit code %d", code)
	}
}
