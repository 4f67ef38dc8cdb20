package workloadentry

import (
	"cmp"
	"maps"
	"net/netip"
	"time"

	"google.golang.org/protobuf/proto"
	networking "istio.io/client-go/pkg/apis/networking/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// Annotations shared with istiod.
const (
	groupKey          = "istio.io/autoRegistrationGroup"
	replicaKey        = "istio.io/workloadController"
	connectedAtKey    = "istio.io/connectedAt"
	disconnectedAtKey = "istio.io/disconnectedAt"
	healthChecksKey   = "proxy.istio.io/health-checks-enabled"
)

// Annotations of our own.
const (
	// connectedSinceKey is when the connection began. Unlike connectedAt, it is not refreshed.
	connectedSinceKey = "fairlead.io/connectedSince"
	// holderKey is the process that has the connection: see [roster.signature].
	holderKey = "fairlead.io/holder"
	// serviceAccountKey is who connected last, as an entry's spec need not say.
	serviceAccountKey = "fairlead.io/serviceAccount"
)

// localityLabel is dropped, as an entry has a field for it.
const localityLabel = "istio-locality"

func refOf(entry *networking.WorkloadEntry) model.Ref {
	return object.WorkloadEntry.Ref(entry.Namespace, entry.Name)
}

func annotation(entry *networking.WorkloadEntry, key string) string {
	if entry == nil {
		return ""
	}
	return entry.Annotations[key]
}

func autoRegistered(entry *networking.WorkloadEntry) bool { return annotation(entry, groupKey) != "" }

func connected(entry *networking.WorkloadEntry) bool { return annotation(entry, connectedAtKey) != "" }

// takesHealth reports whether health is written to the entry, and needsHealth whether traffic depends on it.
func takesHealth(entry *networking.WorkloadEntry) bool {
	_, ok := entry.Annotations[healthChecksKey]
	return ok
}

func needsHealth(entry *networking.WorkloadEntry) bool {
	return annotation(entry, healthChecksKey) == "true"
}

// belongsToOther reports whether the entry is known to stand for a workload that is not id.
func belongsToOther(entry *networking.WorkloadEntry, id model.Identity) bool {
	account := cmp.Or(entry.Spec.ServiceAccount, entry.Annotations[serviceAccountKey], id.ServiceAccount)
	return entry.Namespace != id.Namespace || account != id.ServiceAccount
}

// addressOf leaves the network out. Proxies dial an address directly, whatever network its entry names.
func addressOf(entry *networking.WorkloadEntry) (netip.Addr, bool) {
	if entry == nil {
		return netip.Addr{}, false
	}
	ip, err := netip.ParseAddr(entry.Spec.Address)
	return ip.Unmap(), err == nil
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

// disconnected returns a copy of the entry that nobody holds.
func disconnected(entry *networking.WorkloadEntry, now time.Time) *networking.WorkloadEntry {
	entry = entry.DeepCopy()
	for _, key := range []string{connectedAtKey, connectedSinceKey, holderKey} {
		delete(entry.Annotations, key)
	}
	entry.Annotations[disconnectedAtKey] = timestamp(now)
	return entry
}

// applyGroup makes the entry what the group and the proxy say. Annotations that others added are kept.
func applyGroup(entry *networking.WorkloadEntry, group *networking.WorkloadGroup, proxy *Proxy) {
	labels := map[string]string{}
	maps.Copy(labels, group.Spec.Template.GetLabels())
	maps.Copy(labels, group.Spec.Metadata.GetLabels())
	maps.Copy(labels, proxy.Labels)
	delete(labels, localityLabel)

	spec := &entry.Spec
	spec.Reset()
	proto.Merge(spec, group.Spec.Template)
	spec.Address = proxy.ip().String()
	spec.Network = cmp.Or(proxy.Network, spec.Network)
	spec.Labels = labels
	if proxy.Locality != nil {
		spec.Locality = *proxy.Locality
	}

	entry.Labels = labels
	delete(entry.Annotations, healthChecksKey)
	for key, value := range group.Spec.Metadata.GetAnnotations() {
		meta.SetMetaDataAnnotation(&entry.ObjectMeta, key, value)
	}
	meta.SetMetaDataAnnotation(&entry.ObjectMeta, groupKey, group.Name)
	entry.OwnerReferences = []meta.OwnerReference{{
		APIVersion: networking.SchemeGroupVersion.String(),
		Kind:       string(object.WorkloadGroup.Name),
		Name:       group.Name,
		UID:        group.UID,
		Controller: new(true),
	}}
}

func sameGroup(a, b *networking.WorkloadGroup) bool {
	return a == b || a != nil && b != nil && a.UID == b.UID && proto.Equal(&a.Spec, &b.Spec)
}
