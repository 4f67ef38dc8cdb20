package traffic

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fairlead/test/rig"
	"fairlead/test/site"
)

// canary has its match on line 9.
var canary = routes("cart", `
  - match: [{headers: {x-canary: {exact: "yes"}}}]
    %s
  - %s`, to("cart", "v2"), to("cart", "v1"))

func TestInvalidFileStopsStartUp(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	rig.Check(t, os.WriteFile(filepath.Join(dir, "canary.yaml"), []byte(strings.Replace(canary, "match", "mach", 1)), 0o600))
	server := rig.RunControlPlane(t, "serve", "--config-dir", dir, "--xds-address", rig.FreeAddress(t),
		"--secure-xds-address=", "--webhook-address=", "--monitoring-address=", "--health-address=")
	if code := server.Wait(); code <= 0 {
		t.Errorf("exit code = %d", code)
	}
	rig.Check(t, contains(server.Log(), "canary.yaml:9", "spec.http[0].mach"))
}

func TestBadFileFreezesOnlyItself(t *testing.T) {
	t.Parallel()
	m := newMesh(t, site.Directory(t))
	gateway := m.startGateway(t)
	m.put(t, "services", front, service("shop/cart", freshVIP(), m.v1, m.v2), versions("cart"))
	m.put(t, "canary", canary)
	asBefore := withHost(fqdn("cart"), probe{want: "v1"}, probe{header: header{"x-canary": "yes"}, want: "v2"})
	gateway.expect(t, asBefore...)
	calls := gateway.startLoad(t, asBefore[0])

	// The valid object beside the typo waits with it.
	beside := routes("beside", "[{%s}]", to("cart", "v2"))
	m.put(t, "canary", strings.Replace(canary, "match", "mach", 1), beside)
	m.expectProblem(t, "canary.yaml:9", "spec.http[0].mach")
	m.put(t, "other", routes("other", "[{%s}]", to("cart", "v2")))
	gateway.expect(t, append(asBefore, probe{host: fqdn("other"), want: "v2"}, probe{host: fqdn("beside"), want: "404"})...)

	m.put(t, "other", routes("other", "[{timeout: soon, %s}]", to("cart", "v1")))
	m.expectProblem(t, "other.yaml:8", "spec.http[0].timeout")
	m.put(t, "canary", canary, beside)
	gateway.expect(t, append(asBefore, probe{host: fqdn("other"), want: "v2"}, probe{host: fqdn("beside"), want: "v2"})...)
	eventually(t, func() error {
		if m.Reported("canary.yaml", "mach") == nil {
			return errors.New("the typo is still reported")
		}
		return nil
	})
	calls.finish(t, "v1")
	m.RequireNoNACK(t)
}
