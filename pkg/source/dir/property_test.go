package dir_test

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// Objects wander between files, by way of duplicates and broken files. Once the folder is valid again,
// the running source must hold what a fresh one does.
func TestAnyHistoryEndsWhereAFreshStartDoes(t *testing.T) {
	files := []string{"a.yaml", "b.yaml", "sub/c.yaml"}
	type layout struct{ Places, Versions [5]int }
	type step struct {
		File   uint8
		Action uint8
		Layout layout
	}
	contents := func(l layout, file int) string {
		var objects []string
		for i, place := range l.Places {
			if uint(place)%4 == uint(file) {
				objects = append(objects, fmt.Sprintf("o%d=%d", i, l.Versions[i]&1))
			}
		}
		return routes(strings.Join(objects, " "))
	}
	for seed := range 12 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f := newFolder(t)
			f.start()
			for _, s := range rapid.SliceOfN(rapid.Make[step](), 10, 40).Example(seed) {
				i := int(s.File) % len(files)
				switch text := contents(s.Layout, i); s.Action % 6 {
				case 0:
					f.save(files[i], text)
				case 1:
					f.write(files[i], text)
				case 2:
					f.save(files[i], text+"[")
				case 3:
					f.remove(files[i])
				case 4:
					f.remove("sub")
				case 5:
					f.pass()
				}
			}
			last := rapid.Make[layout]().Example(seed)
			for i, name := range files {
				f.save(name, contents(last, i))
			}
			fresh := &folder{t: t, root: f.root}
			fresh.open("")
			f.settle()
			f.Await(fresh.State())
			f.reports.Await(t, "")
		})
	}
}
