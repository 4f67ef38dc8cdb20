package workloadentry

import (
	"cmp"
	"net/netip"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	networking "istio.io/client-go/pkg/apis/networking/v1"

	"fairlead/pkg/model"
)

// admit decides whether the connection may have the entry, which is nil if there is none yet.
// It returns the group to make the entry from, or nil to leave its spec as it is.
func (c *Controller) admit(conn *Connection, entry *networking.WorkloadEntry) (*networking.WorkloadGroup, error) {
	id := conn.proxy.Identity
	live := entry != nil && !c.expiry.expired(entry)
	if live && belongsToOther(entry, id) {
		return nil, status.Errorf(codes.PermissionDenied, "%s belongs to another identity than %s", conn.ref, id)
	}
	if conn.proxy.Group == "" {
		return nil, c.admitHandWritten(conn, entry)
	}
	if entry != nil && !autoRegistered(entry) {
		return nil, status.Errorf(codes.FailedPrecondition, "%s is hand-written: delete it, or name it in place of the group", conn.ref)
	}

	groupRef := conn.proxy.groupRef()
	group, exists := c.groups.Get(groupRef)
	if !exists || group.Spec.Template == nil || model.HasError(c.groups.Problems(groupRef)) {
		switch {
		case live && (exists || conn.answered()):
			return nil, nil // A broken group must not take its VMs out of service as they reconnect.
		case exists:
			return nil, status.Errorf(codes.FailedPrecondition, "%s is invalid", groupRef)
		default:
			return nil, status.Errorf(codes.FailedPrecondition, "%s does not exist", groupRef)
		}
	}
	if err := checkServiceAccount(id, groupRef, group.Spec.Template.ServiceAccount); err != nil {
		return nil, err
	}
	at := conn.proxy.ip()
	if held, _ := addressOf(entry); !live || held != at {
		entry = nil
	}
	if c.inUse(at, id, entry) || !c.claim(conn, at, entry != nil) {
		// The other workload is not named, as it may be in another namespace.
		return nil, status.Errorf(codes.PermissionDenied, "address %s is in use by a workload with another identity", at)
	}
	return group, nil
}

func (c *Controller) admitHandWritten(conn *Connection, entry *networking.WorkloadEntry) error {
	switch {
	case entry == nil:
		return status.Errorf(codes.FailedPrecondition, "%s does not exist", conn.ref)
	case autoRegistered(entry):
		return status.Errorf(codes.FailedPrecondition, "%s was registered from a group: name the group in its place", conn.ref)
	case model.HasError(c.entries.Problems(conn.ref)):
		// It may be only partly decoded, and to write it back would lose the rest.
		return status.Errorf(codes.FailedPrecondition, "%s is invalid", conn.ref)
	}
	return checkServiceAccount(conn.proxy.Identity, conn.ref, entry.Spec.ServiceAccount)
}

func checkServiceAccount(id model.Identity, ref model.Ref, want string) error {
	if want != "" && want != id.ServiceAccount {
		return status.Errorf(codes.PermissionDenied, "%s is for service account %q, not %q", ref, want, id.ServiceAccount)
	}
	return nil
}

// inUse reports whether a live workload other than id has the address. Incumbent is id's live entry there, if any.
// It yields only to an older registration, which settles a race between two replicas.
func (c *Controller) inUse(at netip.Addr, id model.Identity, incumbent *networking.WorkloadEntry) bool {
	if incumbent == nil && c.options.PodAt != nil {
		if pod, ok := c.options.PodAt(at); ok && !sameAccount(pod, id) {
			return true
		}
	}
	return slices.ContainsFunc(c.byAddress.Get(at), func(rival *networking.WorkloadEntry) bool {
		if !belongsToOther(rival, id) || autoRegistered(rival) && c.expiry.expired(rival) {
			return false
		}
		return incumbent == nil || autoRegistered(rival) && older(rival, incumbent)
	})
}

func older(a, b *networking.WorkloadEntry) bool {
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), refOf(a).Compare(refOf(b))) < 0
}

// sameAccount ignores the trust domain, which may be an alias.
func sameAccount(a, b model.Identity) bool {
	return a.Namespace == b.Namespace && a.ServiceAccount == b.ServiceAccount
}

// claim reports whether the connection has the address among those of this process.
func (c *Controller) claim(conn *Connection, at netip.Addr, incumbent bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if rival := c.claims[at]; rival != nil && !incumbent && !sameAccount(rival.proxy.Identity, conn.proxy.Identity) {
		return false
	}
	c.dropClaim(conn)
	if open := slices.Contains(c.workloads[conn.ref].connections, conn); open {
		c.claims[at], conn.claim = conn, at
	}
	return true
}

// dropClaim needs the lock.
func (c *Controller) dropClaim(conn *Connection) {
	if c.claims[conn.claim] == conn {
		delete(c.claims, conn.claim)
	}
}
