package rig

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// EnvoyOptions says how to start Envoy.
type EnvoyOptions struct {
	Bootstrap string   // YAML or JSON; its admin address is replaced by a free one
	Pod       *Pod     // where to run it, if not here
	Args      []string // further flags, such as --log-level
}

// Envoy is a real Envoy with one worker.
type Envoy struct {
	*Process
	AdminAddress string
	pod          *Pod
}

// StartEnvoy returns once Envoy has opened its admin port. It may not have any configuration yet: see [Envoy.Ready].
func StartEnvoy(options EnvoyOptions) (*Envoy, error) {
	path, err := EnvoyPath()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "envoy")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	bootstrap, addressFile := filepath.Join(dir, "bootstrap.yaml"), filepath.Join(dir, "admin")
	if err := os.WriteFile(bootstrap, []byte(options.Bootstrap), 0o600); err != nil {
		return nil, err
	}
	cmd := exec.Command(path, append([]string{
		"--config-path", bootstrap, "--concurrency", "1", "--disable-hot-restart", "--admin-address-path", addressFile,
		"--config-yaml", "admin: {address: {socket_address: {address: 127.0.0.1, port_value: 0}}}",
	}, options.Args...)...)
	e := &Envoy{pod: options.Pod}
	err = e.pod.Do(func() (err error) {
		e.Process, err = StartProcess(cmd)
		return err
	})
	if err != nil {
		return nil, err
	}
	err = e.Await(func() error {
		address, _ := os.ReadFile(addressFile)
		if e.AdminAddress = string(address); e.AdminAddress == "" {
			return errors.New("no admin port")
		}
		_, err := e.Admin("/server_info")
		return err
	})
	if err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

// RunEnvoy is [StartEnvoy] for a test, which shows Envoy's log if it fails.
func RunEnvoy(t testing.TB, options EnvoyOptions) *Envoy {
	t.Helper()
	e, err := StartEnvoy(options)
	Check(t, err)
	e.closeAfter(t)
	return e
}

// Admin returns a page of the admin interface, such as "/clusters".
func (e *Envoy) Admin(path string) (string, error) {
	return e.pod.Get("http://" + e.AdminAddress + path)
}

// Ready returns nil once Envoy has its first configuration and serves it.
func (e *Envoy) Ready() error {
	_, err := e.Admin("/ready")
	return err
}

// ConfigDump returns all that Envoy holds, endpoints included, as JSON.
func (e *Envoy) ConfigDump() (string, error) {
	return e.Admin("/config_dump?include_eds")
}

// Stats returns the counters and gauges whose names match a regular expression.
func (e *Envoy) Stats(pattern string) (map[string]int, error) {
	page, err := e.Admin("/stats?format=json&filter=" + url.QueryEscape(pattern))
	if err != nil {
		return nil, err
	}
	var parsed struct {
		Stats []struct {
			Name  string
			Value any // text readouts have strings
		}
	}
	if err := json.Unmarshal([]byte(page), &parsed); err != nil {
		return nil, fmt.Errorf("read Envoy's stats: %w", err)
	}
	stats := map[string]int{}
	for _, stat := range parsed.Stats {
		if value, ok := stat.Value.(float64); ok {
			stats[stat.Name] = int(value)
		}
	}
	return stats, nil
}

// Rejected returns the number of updates that Envoy has NACKed, over all the subscriptions that it still has.
func (e *Envoy) Rejected() (int, error) {
	stats, err := e.Stats(`\.update_rejected$`)
	sum := 0
	for _, n := range stats {
		sum += n
	}
	return sum, err
}
