package vms_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"fairlead/test/rig"
)

const unitsDir = "../../../deploy/systemd"

// host is a network namespace that runs the commands of the systemd units, with their paths moved under a folder.
type host struct {
	*rig.Pod
	t     *testing.T
	root  string
	moves *strings.Replacer
}

func newHost(t *testing.T) *host {
	t.Helper()
	envoy, err := rig.EnvoyPath()
	rig.Check(t, err)
	controlPlane, err := rig.ControlPlanePath()
	rig.Check(t, err)
	h := &host{Pod: rig.RunPod(t), t: t, root: t.TempDir()}
	h.moves = strings.NewReplacer(
		"/usr/local/bin/envoy", envoy, "/usr/local/bin/controlplane", controlPlane,
		"/etc/fairlead-vm", unitsDir, "/etc/", h.path("/etc")+"/", "/var/", h.path("/var")+"/",
		"proxy=fairlead", "proxy=1337", // The tests' namespace has no such user.
	)
	return h
}

func (h *host) path(absolute string) string { return filepath.Join(h.root, absolute) }

func (h *host) unit(name string) string {
	text, err := os.ReadFile(filepath.Join(unitsDir, name))
	rig.Check(h.t, err)
	return h.moves.Replace(string(text))
}

// start runs a unit's ExecStartPre commands, and returns the process of its ExecStart.
func (h *host) start(unit string) (process *rig.Process) {
	h.t.Helper()
	for line := range strings.Lines(h.unit(unit)) {
		key, value, _ := strings.Cut(line, "=")
		words := strings.Fields(strings.TrimPrefix(value, "+"))
		switch key {
		case "ExecStartPre":
			_, err := h.Run(words[0], words[1:]...)
			rig.Check(h.t, err)
		case "ExecStart":
			rig.Check(h.t, h.Do(func() error {
				process = rig.RunProcess(h.t, exec.Command(words[0], words[1:]...))
				return nil
			}))
		}
	}
	return process
}
