// Package rig starts the real parts that tests and the benchmark run against: Envoy, the control plane's binary and
// backends, inside a network namespace with no route out. Package rig/kube adds an API server.
//
// Functions named Start or New return errors. Those that take a [testing.TB] fail the test instead, and clean up
// when it ends.
package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// EnvoyPath finds Envoy on PATH, or else where `make tools` puts it.
func EnvoyPath() (string, error) {
	if path, err := exec.LookPath("envoy"); err == nil {
		return path, nil
	}
	return cached("envoy-1.40.0", "envoy")
}

// KubePath finds etcd or one of Kubernetes' programs in KUBEBUILDER_ASSETS, or else where `make tools` puts it.
func KubePath(program string) (string, error) {
	dir := os.Getenv("KUBEBUILDER_ASSETS")
	if dir == "" {
		return cached("kubernetes-1.34/bin", program)
	}
	path, err := exec.LookPath(filepath.Join(dir, program))
	if err != nil {
		return "", fmt.Errorf("%s is not in KUBEBUILDER_ASSETS; unset that and run `make tools`: %w", program, err)
	}
	return path, nil
}

func cached(folder, program string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path, err := exec.LookPath(filepath.Join(cache, "fairlead", folder, program))
	if err != nil {
		return "", fmt.Errorf("%s is missing; run `make tools`: %w", program, err)
	}
	return path, nil
}

// ModuleDir returns the folder of a module at the version that go.mod pins. "fairlead" gives the repository's root.
func ModuleDir(module string) (string, error) {
	dir, err := output(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module))
	if err == nil && dir == "" {
		err = fmt.Errorf("module %s is not downloaded; run `make tools`", module)
	}
	return dir, err
}

// output runs cmd and returns what it printed. The error includes its standard error.
func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
