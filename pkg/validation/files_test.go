package validation

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"fairlead/pkg/object"
	"fairlead/test/rig"
)

func writeFiles(t testing.TB, files map[string]string) {
	t.Chdir(t.TempDir())
	for path, text := range files {
		rig.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		rig.Check(t, os.WriteFile(path, []byte(text), 0o600))
	}
}

func TestFilesAreCheckedAloneAndTogether(t *testing.T) {
	writeFiles(t, map[string]string{
		"mesh/a.yaml": manifest(object.DestinationRule, "plum/cart", "host: cart, subsets: [{name: old}]") +
			"---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: Unrelated}}\n" +
			"---\n{apiVersion: networking.istio.io/v1alpha3, kind: EnvoyFilter, metadata: {name: patch}}\n",
		"mesh/sub/b.yaml": routeTo("plum/cart", "hosts: [cart]", "host: cart, subset: new") +
			manifest(object.DestinationRule, "plum/cart", "host: cart"),
		"mesh/c.json":    "{",
		"mesh/notes.txt": "{",
	})
	stdin := strings.NewReader("{apiVersion: v1, kind: ConfigMap, metadata: {name: istio}, data: {mesh: 'trustDomian: a'}}")
	result, err := CheckFiles(t.Context(), []string{"mesh", "-", "mesh/a.yaml"}, stdin)
	rig.Check(t, err)
	var got []string
	for _, p := range result.Problems {
		got = append(got, fmt.Sprintf("%s %s:%d %s", p.Severity, p.File, p.Line, p.Field))
	}
	want := []string{
		"warning mesh/a.yaml:9 kind",
		"error mesh/c.json:1 ",
		"warning mesh/sub/b.yaml:5 spec.http[0].route[0].destination.subset",
		"error mesh/sub/b.yaml:9 metadata.name",
		"error <stdin>:1 data.mesh.trustDomian",
	}
	if diff := cmp.Diff(want, got); diff != "" || result.Objects != 5 || result.Errors != 3 || result.Warnings != 2 {
		t.Errorf("%+v\n%s", result, diff)
	}
}

func TestFilesWarnOnlyOfWhatTheyShouldHold(t *testing.T) {
	users := routeTo("plum/shop", "hosts: [shop.test], gateways: [edge/dor]", "host: crat, subset: new") +
		tlsGateway("fig/door", "shop.test", "shpo")
	neighbours := manifest(object.Service, "plum/cart", "") + tlsGateway("edge/door", "other.test", "other") +
		"---\n{apiVersion: v1, kind: Secret, metadata: {name: shop, namespace: fig}}\n"
	for text, want := range map[string]string{
		users:              "",
		users + neighbours: "?gateways[0] ?http[0].route[0].destination.host ?servers[0].tls.credentialName",
	} {
		result, err := CheckFiles(t.Context(), []string{"-"}, strings.NewReader(text))
		rig.Check(t, err)
		expectFields(t, text, result.Problems, "spec", want)
	}
}

func TestUnreadablePathIsNoVerdict(t *testing.T) {
	writeFiles(t, map[string]string{"empty/notes.txt": ""})
	if _, err := CheckFiles(t.Context(), []string{"absent.yaml"}, nil); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	if _, err := CheckFiles(t.Context(), []string{"empty"}, nil); err == nil {
		t.Error("a folder with nothing to check passed")
	}
}

func BenchmarkCheckFiles(b *testing.B) {
	var text strings.Builder
	for i := range 2500 {
		name, host := fmt.Sprintf("team-%d/app-%d", i%50, i), fmt.Sprintf("app-%d", i)
		text.WriteString(manifest(object.Service, name, "selector: {app: a}, ports: [{name: http, port: 80}]") +
			manifest(object.DestinationRule, name, "host: "+host+", subsets: [{name: new, labels: {track: new}}]") +
			routeTo(name, "hosts: ["+host+"]", "host: "+host+", subset: new") + tlsGateway(name, host+".test", "shop"))
	}
	for b.Loop() {
		result, err := CheckFiles(b.Context(), []string{"-"}, strings.NewReader(text.String()))
		if err != nil || result.Objects != 10000 || len(result.Problems) > 0 {
			b.Fatal(err, result)
		}
	}
}
