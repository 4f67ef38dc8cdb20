package mesh

import (
	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
)

// This file has what the other input APIs take from the mesh, by way of pkg/snapshot.

// Matches reports whether the proxy's labels match a selector.
func (v *Viewer) Matches(selector model.Labels) bool {
	for _, label := range selector.Items() {
		v.asked.labels.add(label.Key)
	}
	return v.scope.labels.Match(selector)
}

// Discovered reports whether the mesh's discovery selectors take in a namespace.
func (m *Mesh) Discovered(r incremental.Reader, namespace string) bool {
	return m.discovered.Get(r, namespace)
}

// DefaultRetry returns the policy of routes that have none of their own.
func (m *Mesh) DefaultRetry(r incremental.Reader) model.Retry { return m.meshSettings(r).retry }

// Backends are the mesh's clusters as one viewer sees them.
type Backends struct {
	Mesh   *Mesh
	Viewer *Viewer
}

// Cluster returns the cluster for a port of a host.
func (b Backends) Cluster(host model.Host, port uint32) (_ model.Cluster, exists bool) {
	return b.Mesh.resolve(b.Viewer, host, port, 0, "")
}
