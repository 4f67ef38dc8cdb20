//go:build !linux

package dir

import "os"

func probeWriters(*os.File) writers { return writersUnknown }
