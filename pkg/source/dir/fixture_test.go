package dir_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
	"fairlead/pkg/source/dir"
	"fairlead/test/rig"
	"fairlead/test/sourcetest"
)

// folder is a config folder, and the source that follows it once started.
type folder struct {
	*sourcetest.Recorder
	t       *testing.T
	root    string
	source  *dir.Source
	reports sourcetest.Reports
	grace   time.Duration
	passes  int
}

func newFolder(t *testing.T) *folder {
	t.Helper()
	t.Parallel()
	f := &folder{t: t, root: filepath.Join(t.TempDir(), "config")}
	rig.Check(t, os.Mkdir(f.root, 0o700))
	return f
}

// routes gives a VirtualService of five lines for each "name=v".
func routes(objects string) string {
	var text strings.Builder
	for o := range strings.FieldsSeq(objects) {
		name, v, _ := strings.Cut(o, "=")
		fmt.Fprintf(&text, "---\napiVersion: networking.istio.io/v1\nkind: VirtualService\n"+
			"metadata: {name: %s, labels: {v: %q}}\nspec: {http: [{match: []}]}\n", name, v)
	}
	return text.String()
}

// check refuses the label v=bad, and warns about v=odd.
func check(o object.Object, _ []model.Problem) []model.Problem {
	severity, ok := map[string]model.Severity{"bad": model.Error, "odd": model.Warning}[o.GetLabels()["v"]]
	if !ok {
		return nil
	}
	return []model.Problem{{Severity: severity, Field: "metadata.labels.v", Message: "is no good"}}
}

func (f *folder) options(stateDir string) dir.Options {
	return dir.Options{ConfigDir: f.root, StateDir: stateDir, Check: check, Report: f.reports.Report}
}

func (f *folder) open(stateDir string) {
	f.t.Helper()
	s, err := dir.Open(f.options(stateDir))
	rig.Check(f.t, err)
	f.t.Cleanup(func() { rig.Check(f.t, s.Close()) })
	f.source = s
	f.Recorder = sourcetest.Watch(f.t, s, source.Selection{Kind: object.VirtualService}, source.Selection{Kind: object.WorkloadEntry})
}

// start returns once the source is following events, so that a test exercises them and not the first scan.
func (f *folder) start() {
	f.t.Helper()
	f.open("")
	if f.grace > 0 {
		f.source.SetRemovalGrace(f.grace)
	}
	sourcetest.Background(f.t, f.source.Run)
	f.pass()
	// The first marker may have been found by that scan.
	f.pass()
}

// pass returns once the source has seen every earlier change, with a watch that shows the marker it left.
func (f *folder) pass() *sourcetest.Recorder {
	f.t.Helper()
	f.passes++
	markers := sourcetest.Watch(f.t, f.source, source.Selection{Kind: object.Node})
	f.save("marker.yaml", fmt.Sprintf("{apiVersion: v1, kind: Node, metadata: {name: marker, labels: {v: '%d'}}}", f.passes))
	markers.Await(fmt.Sprint("marker=", f.passes))
	return markers
}

// settle is pass, and also outlasts the wait of earlier removals.
func (f *folder) settle() {
	f.t.Helper()
	markers := f.pass()
	f.remove("marker.yaml")
	markers.Await("")
}

func (f *folder) path(name string) string { return filepath.Join(f.root, name) }

// write truncates the file and writes it in place.
func (f *folder) write(name, text string) {
	f.t.Helper()
	rig.Check(f.t, os.MkdirAll(filepath.Dir(f.path(name)), 0o700))
	rig.Check(f.t, os.WriteFile(f.path(name), []byte(text), 0o600))
}

// save replaces the file by renaming another.
func (f *folder) save(name, text string) {
	f.t.Helper()
	f.write(name+".tmp", text)
	f.rename(name+".tmp", name)
}

func (f *folder) rename(from, to string) {
	f.t.Helper()
	rig.Check(f.t, os.Rename(f.path(from), f.path(to)))
}

func (f *folder) remove(name string) {
	f.t.Helper()
	rig.Check(f.t, os.RemoveAll(f.path(name)))
}

// link makes a symbolic link, or points it elsewhere in one step.
func (f *folder) link(name, target string) {
	f.t.Helper()
	rig.Check(f.t, os.Symlink(target, f.path(name+"_tmp")))
	f.rename(name+"_tmp", name)
}
