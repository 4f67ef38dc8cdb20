package identity

import (
	"crypto/x509"
	"slices"
	"time"
)

// trustDelay is how long a root is published before it signs. The kubelet can take two minutes
// to update a mounted ConfigMap.
const trustDelay = 5 * time.Minute

// rotation moves from one Secret's material to the next without a moment at which peers distrust each other:
//
//  1. A new root is published, while the old signer goes on signing.
//  2. After trustDelay, the new signer takes over.
//  3. If the Secret has dropped the old signer's root by then, it stays for the life of a default certificate.
//
// Any other root goes as soon as the Secret drops it. The history is this process's own: a new one starts at the end.
type rotation struct {
	signer *signer
	// usableFrom says, for each published root, when certificates may first depend on it.
	usableFrom map[rootID]time.Time
	retired    []retiredRoot
}

// rootID is shared by a root and its renewals, which verify the same certificates.
type rootID struct{ subject, key string }

func idOf(root *x509.Certificate) rootID {
	return rootID{string(root.RawSubject), string(root.RawSubjectPublicKeyInfo)}
}

type retiredRoot struct {
	root  *x509.Certificate
	until time.Time
}

// advance returns what to use now on the way to goal, and how long that holds: zero for ever.
func (r *rotation) advance(goal material, now time.Time) (material, time.Duration) {
	var deadlines []time.Duration
	switch from := r.usable(goal.signer.root(), now); {
	case r.signer == nil:
		r.signer = goal.signer
	case now.Before(from) && from.Before(expiry(r.signer.path)):
		deadlines = append(deadlines, from.Sub(now))
	default:
		if old := r.signer.root(); !containsRoot(goal.roots, old) {
			r.retired = append(r.retired, retiredRoot{old, now.Add(DefaultLifetime)})
		}
		r.signer = goal.signer
	}

	roots := slices.Clone(goal.roots)
	if !containsRoot(roots, r.signer.root()) {
		roots = append(roots, r.signer.root())
	}
	r.retired = slices.DeleteFunc(r.retired, func(old retiredRoot) bool {
		return !now.Before(old.until) || containsRoot(roots, old.root)
	})
	for _, old := range r.retired {
		roots = append(roots, old.root)
		deadlines = append(deadlines, old.until.Sub(now))
	}

	usableFrom := map[rootID]time.Time{}
	for _, root := range roots {
		usableFrom[idOf(root)] = r.usable(root, now)
	}
	usableFrom[idOf(r.signer.root())] = now
	r.usableFrom = usableFrom

	current := material{signer: r.signer, roots: roots}
	if len(deadlines) == 0 {
		return current, 0
	}
	return current, slices.Min(deadlines)
}

func (r *rotation) usable(root *x509.Certificate, now time.Time) time.Time {
	if r.usableFrom == nil {
		return now // What a process finds at its start has been published by others, or has no users yet.
	}
	if from, published := r.usableFrom[idOf(root)]; published {
		return from
	}
	return now.Add(trustDelay)
}

func containsRoot(roots []*x509.Certificate, root *x509.Certificate) bool {
	id := idOf(root)
	return slices.ContainsFunc(roots, func(other *x509.Certificate) bool { return idOf(other) == id })
}
