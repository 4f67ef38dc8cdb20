package main

import (
	"log/slog"
	"strings"
	"testing"

	"fairlead/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// The run fails by itself if a client or the real Envoy is served the wrong configuration.
func TestSmallRunFillsTheMainTable(t *testing.T) {
	s, err := parseFlags(strings.Fields("-mesh open -rows route,service,endpoint,churn,grpc,vms -vms 20 -services 30 -sidecars 30 -repeat 1 -churn 600ms"))
	rig.Check(t, err)
	var out strings.Builder
	rig.Check(t, run(t.Context(), s, &out, slog.New(slog.NewTextHandler(t.Output(), nil))))
	for _, target := range mainTargets {
		if !strings.Contains(out.String(), "| "+target.metric.name+" |") {
			t.Errorf("no row %q in:\n%s", target.metric.name, &out)
		}
	}
}
