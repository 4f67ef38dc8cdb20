// Package site runs the control plane's binary for end-to-end tests, on a directory or on a real API server,
// behind one interface. It needs rig.Main.
package site

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"fairlead/pkg/model"
	"fairlead/test/rig"
	"fairlead/test/rig/kube"
)

// Site is a running control plane, and the place where its objects live.
type Site struct {
	*rig.Process
	// These are the addresses of its ports.
	XDS, SecureXDS, Webhook, Monitoring, Health string

	// Either Cluster is set, or both folders.
	Cluster             *kube.Cluster
	ConfigDir, StateDir string

	args []string
	// applied holds what each name last stood for on the cluster.
	applied map[string]string
}

// Both runs a test on a directory and on the package's shared cluster. What it put there is removed afterwards.
func Both(t *testing.T, test func(*testing.T, *Site), args ...string) {
	t.Run("directory", func(t *testing.T) { test(t, Directory(t, args...)) })
	t.Run("kubernetes", func(t *testing.T) { test(t, Kubernetes(t, kube.Shared(t), args...)) })
}

// Directory starts a stand-alone server on an empty folder. Args are further flags of `controlplane serve`.
func Directory(t *testing.T, args ...string) *Site {
	s := &Site{ConfigDir: t.TempDir(), StateDir: t.TempDir()}
	return s.start(t, append([]string{"--config-dir", s.ConfigDir, "--state-dir", s.StateDir}, args...))
}

// Kubernetes starts one replica on a cluster.
func Kubernetes(t *testing.T, cluster *kube.Cluster, args ...string) *Site {
	cluster.MustApply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: istio-system}}")
	s := &Site{Cluster: cluster, applied: map[string]string{}}
	return s.start(t, append([]string{"--kubeconfig", cluster.Kubeconfig}, args...))
}

func (s *Site) start(t *testing.T, args []string) *Site {
	ip := rig.FreshIP()
	s.XDS, s.SecureXDS, s.Webhook, s.Health, s.Monitoring = ip+":15010", ip+":15012", ip+":15017", ip+":8080", rig.FreeAddress(t)
	s.args = append([]string{
		"serve", "--xds-address", s.XDS, "--secure-xds-address", s.SecureXDS, "--webhook-address", s.Webhook,
		"--health-address", s.Health, "--monitoring-address", s.Monitoring, "--server-name", ip,
	}, args...)
	s.Restart(t)
	return s
}

// Restart starts the server again, once it has been stopped, and waits until it is ready.
func (s *Site) Restart(t *testing.T) {
	t.Helper()
	process := rig.RunControlPlane(t, s.args...)
	t.Cleanup(func() {
		if strings.Contains(process.Log(), "DATA RACE") || strings.Contains(process.Log(), "translation failed") {
			t.Errorf("the server's log shows a fault:\n%s", process.Log())
		}
	})
	s.Process = process
	rig.Check(t, s.Await(func() error {
		_, err := rig.Get("http://" + s.Health + "/ready")
		return err
	}))
}

// Put makes a name stand for the objects in a YAML text, as a file's name does. On a cluster they are applied
// in order, and then those that the name no longer has are deleted. Namespaces never are.
func (s *Site) Put(t *testing.T, name, manifest string) {
	t.Helper()
	if s.Cluster == nil {
		scratch := filepath.Join(s.ConfigDir, "."+name)
		rig.Check(t, os.WriteFile(scratch, []byte(manifest), 0o600))
		rig.Check(t, os.Rename(scratch, filepath.Join(s.ConfigDir, name+".yaml")))
		return
	}
	before, known := s.applied[name]
	if !known {
		t.Cleanup(func() { s.deleteMissing(t, s.applied[name], "") })
	}
	s.applied[name] = manifest
	s.Cluster.MustApply(t, manifest)
	s.deleteMissing(t, before, manifest)
}

// Command runs `controlplane args...` and returns its standard output.
func Command(t *testing.T, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := rig.ControlPlaneCommand(t, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("controlplane %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return string(out)
}

// Bootstrap returns the output of `controlplane bootstrap <client> args...` for the plaintext port.
func (s *Site) Bootstrap(t *testing.T, client string, args ...string) string {
	t.Helper()
	return Command(t, slices.Concat([]string{"bootstrap", client, "--xds-address", s.XDS}, args)...)
}

// Issuer returns the flags with which `controlplane token` and `controlplane bootstrap` issue tokens here.
func (s *Site) Issuer() []string {
	if s.Cluster != nil {
		return []string{"--kubeconfig", s.Cluster.Kubeconfig}
	}
	return []string{"--state-dir", s.StateDir}
}

// SecureBootstrap is [Site.Bootstrap] for the TLS port, with a new bundle. On a cluster, the service account must exist.
func (s *Site) SecureBootstrap(t *testing.T, client string, args ...string) string {
	t.Helper()
	return Command(t, slices.Concat([]string{"bootstrap", client, "--xds-address", s.SecureXDS, "--bundle", t.TempDir()}, s.Issuer(), args)...)
}

// Envoy starts a real Envoy, in a pod or if that is nil here, and waits until it is ready.
func Envoy(t *testing.T, pod *rig.Pod, bootstrap string) *rig.Envoy {
	t.Helper()
	envoy := rig.RunEnvoy(t, rig.EnvoyOptions{Bootstrap: bootstrap, Pod: pod})
	rig.Check(t, envoy.Await(envoy.Ready))
	return envoy
}

// Metric returns the sum of the samples whose name and labels start with a prefix.
func (s *Site) Metric(t *testing.T, prefix string) (sum float64) {
	t.Helper()
	page, err := rig.Get("http://" + s.Monitoring + "/metrics")
	rig.Check(t, err)
	found := false
	for line := range strings.Lines(page) {
		if fields := strings.Fields(line); strings.HasPrefix(line, prefix) {
			value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			rig.Check(t, err)
			sum, found = sum+value, true
		}
	}
	if !found {
		t.Fatalf("no metric starts with %s", prefix)
	}
	return sum
}

// RequireNoNACK fails the test if any client has refused a response.
func (s *Site) RequireNoNACK(t *testing.T) {
	t.Helper()
	if refused := s.Metric(t, "pilot_total_xds_rejects"); refused > 0 {
		t.Fatalf("clients refused %v responses:\n%s", refused, s.Log())
	}
}

// Reported returns nil if the server lists a problem whose text has all the given parts.
func (s *Site) Reported(parts ...string) error {
	page, err := rig.Get("http://" + s.Monitoring + "/debug/problems")
	if err != nil {
		return err
	}
	var problems []model.Problem
	if err := json.Unmarshal([]byte(page), &problems); err != nil {
		return err
	}
	for _, problem := range problems {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(problem.String(), part) }) {
			return nil
		}
	}
	return fmt.Errorf("no problem has %q: %v", parts, problems)
}
