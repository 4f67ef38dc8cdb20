package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"fairlead/pkg/identity"
	"fairlead/test/rig"
)

const (
	storedRoutes = 5000
	reviews      = 2000
)

// measureValidation times the webhook of a server that holds 5,000 routes and their Services, and `validate` on those.
func measureValidation(ctx context.Context, b *bench, _ setup) error {
	if b.ours.command == nil {
		return nil
	}
	configDir, stateDir := filepath.Join(os.TempDir(), "routes"), filepath.Join(os.TempDir(), "state")
	if err := writeRoutes(configDir); err != nil {
		return err
	}
	start := time.Now()
	if out, err := exec.CommandContext(ctx, b.fairlead, "validate", "--strict", "-f", configDir).CombinedOutput(); err != nil {
		return fmt.Errorf("validate: %w\n%.1000s", err, out)
	}
	validating := time.Since(start)

	standAlone := contender{command: func(string, string) *exec.Cmd {
		return exec.Command(b.fairlead, "serve", "--config-dir", configDir, "--state-dir", stateDir)
	}}
	server, err := standAlone.start("", 0)
	if err != nil {
		return err
	}
	defer server.Close()
	delays, err := review(ctx, filepath.Join(stateDir, identity.RootsFile))
	if err != nil {
		return err
	}
	row := func(name string, took, limit time.Duration) []string {
		return []string{name, seconds.format(took.Seconds()), "under " + seconds.format(limit.Seconds()), verdict(took < limit)}
	}
	b.printTable("Validation", []string{"Work", "Fairlead", "Target", "Result"}, [][]string{
		row(fmt.Sprintf("Admission with %d stored routes, p99 at the caller", storedRoutes), p99(delays), 20*time.Millisecond),
		row(fmt.Sprintf("`validate` on %d objects", 2*storedRoutes), validating, 2*time.Second),
	})
	return nil
}

func routeOf(i int) string {
	return fmt.Sprintf(`{"apiVersion": "networking.istio.io/v1", "kind": "VirtualService", "metadata": {"name": "s%d", "namespace": "n%d"}, "spec": {
  "hosts": ["s%[1]d"], "http": [{"match": [{"uri": {"regex": "/items/[0-9]+"}}], "timeout": "3s", "route": [{"destination": {"host": "s%[1]d"}}]}]}}`, i, i/20)
}

// writeRoutes writes a file for each Service and its VirtualService.
func writeRoutes(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for i := range storedRoutes {
		text := fmt.Sprintf("apiVersion: v1\nkind: Service\nmetadata: {name: s%d, namespace: n%d}\nspec: {ports: [{name: http, port: 80}]}\n---\n%s\n", i, i/20, routeOf(i))
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("s%d.yaml", i)), []byte(text), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// review sends AdmissionReviews one after another, and returns how long each answer took.
func review(ctx context.Context, rootsFile string) (delays []time.Duration, err error) {
	pem, err := os.ReadFile(rootsFile)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}, Timeout: rig.Patience}
	for i := range reviews {
		body := fmt.Sprintf(`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "%d", "operation": "CREATE",
  "kind": {"group": "networking.istio.io", "version": "v1", "kind": "VirtualService"}, "object": %s}}`, i, routeOf(i))
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://127.0.0.1:15017/validate", strings.NewReader(body))
		if err != nil {
			return nil, err
		}
		request.Header.Set("Content-Type", "application/json")
		start := time.Now()
		response, err := client.Do(request)
		if err != nil {
			return nil, err
		}
		var answer struct{ Response struct{ Allowed bool } }
		err = json.NewDecoder(response.Body).Decode(&answer)
		response.Body.Close()
		if err != nil || !answer.Response.Allowed {
			return nil, fmt.Errorf("a valid route was not admitted: %s, %w", response.Status, err)
		}
		delays = append(delays, time.Since(start))
	}
	return delays, nil
}
