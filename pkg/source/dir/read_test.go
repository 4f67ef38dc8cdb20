package dir

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"fairlead/test/rig"
)

func TestWaitForAWriterIsBounded(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.yaml")
	rig.Check(t, os.WriteFile(path, nil, 0o600))
	for seen, wait := range map[writers]time.Duration{writersSome: writerPatience, writersUnknown: writeSettle, writersNone: 0} {
		synctest.Test(t, func(t *testing.T) {
			written := time.Now()
			rig.Check(t, os.Chtimes(path, written, written))
			s, err := readSnapshot(path)
			rig.Check(t, err)
			for s.writers = seen; s.unfinished(written); {
				time.Sleep(writerPoll)
			}
			if got := time.Since(written); got != wait {
				t.Errorf("with writers %d it waited %v, want %v", seen, got, wait)
			}
		})
	}
}
