package webhook

import (
	"crypto/x509"
	"encoding/pem"
	"slices"
	"time"
)

// foreignRootGrace is how long a replica leaves in place a root that it does not hold itself.
// Another replica, a step ahead or behind in a rotation, may be serving under it. Because replicas
// add at once and remove only late, their writes converge on the union and never undo each other.
const foreignRootGrace = 10 * time.Minute

// foreignRoots says since when each such root, in DER, has been in a configuration.
type foreignRoots map[string]time.Time

// bundleMerge computes the CA bundles of one configuration at one time.
type bundleMerge struct {
	ownPEM string
	own    []string
	now    time.Time
	// known is from the last merge, and foreign is for the next.
	known, foreign foreignRoots
}

func newBundleMerge(ownPEM string, known foreignRoots, now time.Time) *bundleMerge {
	return &bundleMerge{ownPEM: ownPEM, own: certificatesIn([]byte(ownPEM)), now: now, known: known, foreign: foreignRoots{}}
}

// bundle returns what should replace stored. Order and layout are no reason to write: replicas may differ in them.
func (m *bundleMerge) bundle(stored []byte) (wanted []byte, differs bool) {
	present := certificatesIn(stored)
	differs = slices.ContainsFunc(m.own, func(root string) bool { return !slices.Contains(present, root) })
	wanted = []byte(m.ownPEM)
	for _, root := range present {
		if slices.Contains(m.own, root) {
			continue
		}
		since, ok := m.known[root]
		if !ok {
			since = m.now
		}
		m.foreign[root] = since
		if m.now.Sub(since) >= foreignRootGrace {
			differs = true
			continue
		}
		if wanted[len(wanted)-1] != '\n' {
			wanted = append(wanted, '\n')
		}
		wanted = append(wanted, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte(root)})...)
	}
	return wanted, differs
}

// untilNextRemoval is zero if no foreign root is waiting.
func (m *bundleMerge) untilNextRemoval() time.Duration {
	var next time.Duration
	for _, since := range m.foreign {
		if left := foreignRootGrace - m.now.Sub(since); left > 0 && (next == 0 || left < next) {
			next = left
		}
	}
	return next
}

// certificatesIn returns the DER of the certificates that an API server would trust, given this bundle.
func certificatesIn(bundle []byte) []string {
	var certificates []string
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil && block.Type == "CERTIFICATE" && len(block.Headers) == 0 {
			certificates = append(certificates, string(block.Bytes))
		}
	}
	return certificates
}
