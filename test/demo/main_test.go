package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fairlead/test/rig"
	"fairlead/test/site"
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestDemoShiftsTrafficAndCleansUp(t *testing.T) {
	scratch := t.TempDir()
	t.Setenv("TMPDIR", scratch)
	var out strings.Builder
	rig.Check(t, run(t.Context(), &out, 0))
	t.Log(out.String())

	steps := strings.Split(out.String(), "routes.yaml: ")[1:]
	if len(steps) != 5 || strings.Contains(steps[0], "#") || !strings.Contains(steps[4], strings.Repeat("#", batch)) ||
		!strings.Contains(steps[2], ".#") {
		t.Error("the traffic did not go from v1, through both, to v2")
	}
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

// This has the README's commands, with the example as it is and every port at its default.
func TestQuickstart(t *testing.T) {
	rig.HTTPBackend(t, "v1", "127.0.0.1:9001")
	v2 := rig.HTTPBackend(t, "v2", "127.0.0.1:9002")
	example := filepath.Join("..", "..", "examples", "quickstart")
	site.Command(t, "validate", "-f", example)
	server := rig.RunControlPlane(t, "serve", "--config-dir", example)
	site.Envoy(t, nil, site.Command(t, "bootstrap", "envoy", "--role", "gateway", "--label", "istio=ingressgateway"))
	rig.Check(t, server.Await(func() error {
		line, err := sendBatch("http://127.0.0.1:10000")
		if err == nil && line != strings.Repeat(".", batch) {
			return fmt.Errorf("requests went to %s", line)
		}
		return err
	}))
	if problems, err := rig.Get("http://127.0.0.1:15014/debug/problems"); err != nil || strings.Contains(problems, "{") || v2.Hits() > 0 {
		t.Errorf("v2 had %d requests, and the problems are %s, %v", v2.Hits(), problems, err)
	}
}
