package identity

import (
	"errors"
	"os"
	"path/filepath"
)

const (
	// RootsFile holds the mesh's roots, in the server's state folder and in a folder that [Enroll] fills.
	RootsFile = "root-cert.pem"
	// ClientFile holds an enrolled machine's certificate chain and key. They share a file so that one rename replaces both.
	ClientFile = "client.pem"

	tokenKeyFile = "token.key"
)

// replaceFile writes a file of mode 0600 that is whole at every moment, even after a crash.
// The rename is also the event on which Envoy reads a file again.
func replaceFile(path, content string) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return nil
}
