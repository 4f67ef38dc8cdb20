package dir_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
	"fairlead/pkg/source/dir"
	"fairlead/test/rig"
	"fairlead/test/sourcetest"
)

func typo(text string) string { return strings.Replace(text, "match", "mach", 1) }

func TestOpenNamesEveryError(t *testing.T) {
	f := newFolder(t)
	f.write("a.yaml", routes("a=1 twice=1"))
	f.write("b.yaml", typo(routes("b=1 c=bad")))
	f.write("sub/c.yml", routes("twice=2"))
	f.write("sub/d.json", "{\n")
	_, err := dir.Open(f.options(""))
	want := `invalid configuration:
  b.yaml:5: VirtualService default/b: spec.http[0].mach: unknown field "mach"; did you mean "match"?
  b.yaml:9: VirtualService default/c: metadata.labels.v: is no good
  sub/c.yml:2: VirtualService default/twice: already defined at a.yaml:7
  sub/d.json:1: invalid JSON: unexpected EOF`
	if got := strings.ReplaceAll(fmt.Sprint(err), f.root+"/", ""); got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
}

func TestBadFileFreezesOnlyItself(t *testing.T) {
	f := newFolder(t)
	f.write("a.yaml", routes("a=1 b=1"))
	f.write("c.yaml", routes("c=1"))
	f.start()

	f.save("a.yaml", typo(routes("a=2")))
	f.reports.Await(t, "a.yaml:5: VirtualService default/a: spec.http[0].mach")
	f.save("c.yaml", routes("c=2"))
	f.Await("a=1 b=1 c=2")
	f.save("a.yaml", routes("a=bad b=2"))
	f.reports.Await(t, "a.yaml:4: VirtualService default/a: metadata.labels.v: is no good")
	f.save("a.yaml", routes("a=3 d=1"))
	f.Await("a=3 c=2 d=1")
	f.reports.Await(t, "")
	f.ExpectBatches("a=1 b=1 c=1", "c=2", "-b a=3 d=1")
}

func TestWarningsAndLaterFindingsAreLocated(t *testing.T) {
	f := newFolder(t)
	f.write("a.yaml", routes("a=odd")+"---\n{apiVersion: apps/v1, kind: Deployment}\n---\n"+
		"{apiVersion: networking.istio.io/v1alpha3, kind: EnvoyFilter, metadata: {name: e}}")
	f.start()
	f.reports.Await(t, "["+f.path("a.yaml")+":9: EnvoyFilter e: kind: EnvoyFilter of networking.istio.io/v1alpha3 is not supported")
	if problem := f.Latest("a").Problems[0]; problem.File != f.path("a.yaml") || problem.Line != 4 {
		t.Errorf("got %v", problem)
	}
	f.save("a.yaml", routes("b=1 a=odd"))
	f.Await("a=odd! b=1")
	if got := f.source.Locate(model.Problem{Object: object.VirtualService.Ref("default", "a"), Field: "spec.hosts"}); got.Line != 10 {
		t.Errorf("got %v", got)
	}
	f.ExpectBatches("a=odd!", "b=1")
}

func TestNoWayOfSavingShowsAPartialFile(t *testing.T) {
	for name, save := range map[string]func(f *folder){
		"truncate and write": func(f *folder) { f.write("a.yaml", routes("a=2 b=2")) },
		"move away and create": func(f *folder) {
			f.write(".a.yaml.swp", "\x00")
			f.rename("a.yaml", "a.yaml~")
			f.write("a.yaml", routes("a=2 b=2"))
			f.remove("a.yaml~")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFolder(t)
			f.write("a.yaml", routes("a=1 b=1"))
			f.grace = 2 * time.Second
			f.start()
			save(f)
			f.Await("a=2 b=2")
			f.ExpectBatches("a=1 b=1", "a=2 b=2")
		})
	}
}

func TestSlowWriterIsAwaited(t *testing.T) {
	f := newFolder(t)
	f.write("a.yaml", routes("a=1 b=1"))
	f.start()
	file, err := os.Create(f.path("a.yaml"))
	rig.Check(t, err)
	for _, part := range []string{"", "a=2", "b=2"} {
		_, err = file.WriteString(routes(part))
		rig.Check(t, err)
		f.settle()
	}
	rig.Check(t, file.Close())
	f.Await("a=2 b=2")
	f.ExpectBatches("a=1 b=1", "a=2 b=2")
}

func TestMovedObjectNeverDisappears(t *testing.T) {
	for name, move := range map[string]func(f *folder){
		"removed first": func(f *folder) {
			f.save("a.yaml", routes("a=1"))
			f.save("b.yaml", routes("b=1 m=1"))
		},
		"added first": func(f *folder) {
			f.save("b.yaml", routes("b=1 m=1"))
			f.reports.Await(f.t, "b.yaml:7: VirtualService default/m: already defined at "+f.path("a.yaml")+":7")
			f.save("a.yaml", routes("a=1"))
		},
		"exchanged": func(f *folder) {
			f.save("a.yaml", routes("b=1"))
			f.save("b.yaml", routes("a=1 m=1"))
		},
		"file renamed": func(f *folder) {
			f.rename("b.yaml", "c.yaml")
			f.rename("a.yaml", "b.yaml")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFolder(t)
			f.write("a.yaml", routes("a=1 m=1"))
			f.write("b.yaml", routes("b=1"))
			f.grace = 2 * time.Second
			f.start()
			move(f)
			rig.Eventually(t, func() error {
				if got := f.source.Locate(model.Problem{Object: object.VirtualService.Ref("default", "m")}); got.File != f.path("b.yaml") {
					return fmt.Errorf("the object is in %q", got.File)
				}
				return nil
			})
			f.reports.Await(t, "")
			f.save("last.yaml", routes("last=1"))
			f.Await("a=1 b=1 last=1 m=1")
			f.ExpectBatches("a=1 b=1 m=1", "last=1")
		})
	}
}

func TestStrayCopyWaitsForTheOriginalToGo(t *testing.T) {
	f := newFolder(t)
	f.write("z.yaml", routes("m=1"))
	f.start()
	f.save("copy.yaml", routes("m=2"))
	f.reports.Await(t, "already defined at "+f.path("z.yaml"))
	f.remove("z.yaml")
	f.Await("m=2")
	f.reports.Await(t, "")
	f.ExpectBatches("m=1", "m=2")
}

func TestConfigMapSwapArrivesWhole(t *testing.T) {
	f := newFolder(t)
	f.write("..v1/a.yaml", routes("a=1"))
	f.write("..v1/b.yaml", routes("b=1"))
	f.write("..v1/same.yaml", routes("same=1"))
	f.link("..data", "..v1")
	for _, name := range []string{"a.yaml", "b.yaml", "same.yaml"} {
		f.link(name, "..data/"+name)
	}
	f.start()

	f.write("..v2/a.yaml", routes("a=2"))
	f.write("..v2/c.yaml", routes("c=1"))
	f.write("..v2/same.yaml", routes("same=1"))
	f.link("..data", "..v2")
	f.Await("a=2 c=1 same=1")
	f.link("c.yaml", "..data/c.yaml")
	f.remove("b.yaml")
	f.remove("..v1")
	f.settle()
	f.ExpectBatches("a=1 b=1 same=1", "-b a=2 c=1")
}

func TestFoldersAndLinksAreFollowed(t *testing.T) {
	f := newFolder(t)
	f.write("../outside/linked.yaml", routes("linked=1"))
	f.write(".git/a.yaml", "not: [yaml")
	f.write("notes.txt", "not: [yaml")
	f.link("linked.yaml", "../outside/linked.yaml")
	f.link("loop", ".")
	f.link("self.yaml", "self.yaml")
	f.link("dangling.yaml", "nowhere")
	rig.Check(t, syscall.Mkfifo(f.path("pipe.yaml"), 0o600))
	f.start()

	f.write("new/deep/a.yaml", routes("a=1"))
	f.Await("a=1 linked=1")
	f.rename("new", "renamed")
	f.save("../outside/linked.yaml", routes("linked=2"))
	f.Await("a=1 linked=2")
	f.save("renamed/deep/a.yaml", routes("a=2"))
	f.Await("a=2 linked=2")
	f.remove("renamed")
	f.Await("linked=2")
	f.ExpectBatches("linked=1", "a=1", "linked=2", "a=2", "-a")
}

func TestMissingRootFreezesEverythingUntilItIsReplaced(t *testing.T) {
	f := newFolder(t)
	f.write("a.yaml", routes("a=1"))
	f.write("b.yaml", routes("b=1"))
	f.write("../next/a.yaml", routes("a=2"))
	f.start()
	f.rename(".", "../old")
	f.reports.Await(t, f.root+": cannot be read")
	f.rename("../next", ".")
	f.Await("a=2")
	f.save("a.yaml", routes("a=3"))
	f.Await("a=3")
	f.reports.Await(t, "")
	f.ExpectBatches("a=1 b=1", "-b a=2", "a=3")
}

// The source is stalled while more events pile up than the kernel's usual queue of 16,384 holds.
func TestLostEventsAreMadeUpForAndOnlyChangedFilesAreParsed(t *testing.T) {
	f := newFolder(t)
	f.write("other.yaml", routes("other=1"))
	checked, resume := make(chan string, 100), make(chan struct{})
	options := f.options("")
	options.Check = func(o object.Object, _ []model.Problem) []model.Problem {
		if checked <- o.GetName(); o.GetName() == "stall" {
			<-resume
		}
		return nil
	}
	s, err := dir.Open(options)
	rig.Check(t, err)
	sourcetest.Background(t, s.Run)
	watch := sourcetest.Watch(t, s, source.Selection{Kind: object.VirtualService})
	f.save("stall.yaml", routes("stall=1"))
	order := []string{<-checked, <-checked}
	for range 10000 {
		f.rename("other.yaml", "other.tmp")
		f.rename("other.tmp", "other.yaml")
	}
	f.save("late.yaml", routes("late=1"))
	close(resume)
	watch.Await("late=1 other=1 stall=1")
	if got := strings.Join(append(order, <-checked), " "); got != "other stall late" || len(checked) > 0 {
		t.Errorf("checked %s and %d more", got, len(checked))
	}
}
