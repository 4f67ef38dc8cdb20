package store

import (
	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
)

// Secret is the checked TLS material of one Secret. Each half is either usable or has a fault,
// except that the last good key pair may stand in for a faulty one.
type Secret struct {
	Exists                         bool
	Chain, Key, KeyFault           string
	Roots, Revocations, TrustFault string
	// Passwords is the htpasswd file under the key "auth", unchecked.
	Passwords string
}

// Secrets holds only the Secrets that are being read. Reading one asks for it to be loaded.
type Secrets struct {
	table *incremental.Table[model.Ref, Secret]
	// Wanted notes the Secrets that have readers.
	Wanted *incremental.Tally[model.Ref]
}

func newSecrets(graph *incremental.Graph) *Secrets {
	return &Secrets{
		table:  incremental.NewTable[model.Ref](graph, incremental.Equal[Secret]),
		Wanted: incremental.NewTally[model.Ref](),
	}
}

// Get returns a Secret, or nil until it has been loaded. One that does not exist has that as its faults.
func (s *Secrets) Get(r incremental.Reader, ref model.Ref) *Secret {
	s.Wanted.Add(r, ref)
	return s.table.Get(r, ref)
}

// Set stores a Secret, or forgets it if it is nil.
func (s *Secrets) Set(ref model.Ref, secret *Secret) { s.table.Set(ref, secret) }
