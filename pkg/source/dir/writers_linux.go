package dir

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// probeWriters asks for a read lease, which Linux refuses while the file is open for writing. Only the
// file's owner may ask. The lease is given up at once, since it would make a new writer wait.
func probeWriters(file *os.File) writers {
	var filesystem unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &filesystem) == nil {
		switch uint32(filesystem.Type) {
		case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC:
			// These refuse leases for reasons of their own.
			return writersUnknown
		}
	}
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if errors.Is(err, unix.EAGAIN) {
		return writersSome
	} else if err != nil {
		return writersUnknown
	}
	// Should this fail, closing the file ends the lease.
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	return writersNone
}
