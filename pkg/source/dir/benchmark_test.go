package dir_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"fairlead/pkg/object"
	"fairlead/pkg/source"
	"fairlead/pkg/source/dir"
	"fairlead/test/rig"
	"fairlead/test/sourcetest"
)

// BenchmarkEdit times a rename-on-save of one object among 10,000, until it is delivered.
func BenchmarkEdit(b *testing.B) {
	for _, files := range []int{10000, 1} {
		b.Run(fmt.Sprint("files=", files), func(b *testing.B) {
			root := b.TempDir()
			var text strings.Builder
			for file := range files {
				text.Reset()
				for i := range 10000 / files {
					text.WriteString(routes(fmt.Sprintf("r%d-%d=1", file, i)))
				}
				rig.Check(b, os.WriteFile(filepath.Join(root, fmt.Sprint(files-1-file, ".yaml")), []byte(text.String()), 0o600))
			}
			started := time.Now()
			s, err := dir.Open(dir.Options{ConfigDir: root})
			rig.Check(b, err)
			opening := time.Since(started)
			sourcetest.Background(b, s.Run)
			applied := make(chan int, 1)
			sourcetest.Background(b, func(ctx context.Context) error {
				return s.Watch(ctx, []source.Selection{{Kind: object.VirtualService}}, func(c []source.Change) { applied <- len(c) })
			})
			<-applied
			edits := 0
			edit := func() {
				edits++
				data := routes(fmt.Sprint("edited=", edits)) + text.String()
				rig.Check(b, os.WriteFile(filepath.Join(root, "tmp"), []byte(data), 0o600))
				rig.Check(b, os.Rename(filepath.Join(root, "tmp"), filepath.Join(root, "0.yaml")))
				if n := <-applied; n != 1 {
					b.Fatalf("%d objects were delivered", n)
				}
			}
			edit()
			for b.Loop() {
				edit()
			}
			b.ReportMetric(float64(opening.Milliseconds()), "ms/open")
		})
	}
}

func BenchmarkTwoThousandConcurrentCreates(b *testing.B) {
	for b.Loop() {
		s, err := dir.Open(dir.Options{ConfigDir: b.TempDir(), StateDir: b.TempDir()})
		rig.Check(b, err)
		var writes errgroup.Group
		for i := range 2000 {
			writes.Go(func() error {
				_, err := s.Create(b.Context(), object.WorkloadEntry, entry(fmt.Sprint("vm-", i)))
				return err
			})
		}
		rig.Check(b, writes.Wait())
		rig.Check(b, s.Close())
	}
}
