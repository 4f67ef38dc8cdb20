// Package rootcert keeps the mesh's roots in a ConfigMap in every namespace, where pods mount them.
package rootcert

import (
	"context"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/pkg/manager"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

const (
	// Name is the controller's name.
	Name = "root-cert"
	// ConfigMapName is what Istio's pod templates mount.
	ConfigMapName = "istio-ca-root-cert"
	// DataKey holds the roots, in PEM.
	DataKey = "root-cert.pem"

	configLabel = "istio.io/config"
)

// Authority is the source of the roots.
type Authority interface {
	// Roots returns PEM, or nothing while the roots are unknown.
	Roots() string
	OnChange(handler func())
}

type reconciler struct {
	authority  Authority
	namespaces *manager.Cache[*core.Namespace]
	configMaps *manager.Cache[*core.ConfigMap]
	loop       *manager.Controller
}

// Add declares the controller, which runs on the leader. Its keys are namespaces.
func Add(m *manager.Manager, authority Authority) error {
	r := &reconciler{
		authority:  authority,
		namespaces: manager.Watch[*core.Namespace](m, source.Selection{Kind: object.Namespace}),
		configMaps: manager.Watch[*core.ConfigMap](m, source.Selection{Kind: object.ConfigMap, Name: ConfigMapName}),
	}
	var err error
	r.loop, err = m.Add(manager.Spec{Name: Name, LeaderOnly: true, Workers: 4, Keys: r.namespaces.Refs, Reconcile: r.reconcile})
	if err != nil {
		return err
	}
	r.namespaces.OnChange(func(ref model.Ref, _, _ *core.Namespace) { r.loop.Enqueue(ref) })
	r.configMaps.OnChange(func(ref model.Ref, _, after *core.ConfigMap) {
		// Another control plane with other roots would undo each repair at once. The pause keeps that fight slow.
		var pause time.Duration
		if after != nil {
			pause = time.Second
		}
		r.loop.EnqueueAfter(object.Namespace.Ref("", ref.Namespace), pause)
	})
	authority.OnChange(func() {
		for _, ref := range r.namespaces.Refs() {
			r.loop.Enqueue(ref)
		}
	})
	return nil
}

func (r *reconciler) reconcile(ctx context.Context, key model.Ref) (time.Duration, error) {
	namespace, exists := r.namespaces.Get(key)
	roots := r.authority.Roots()
	if !exists || !runsPods(namespace) || roots == "" {
		return 0, nil
	}
	stored, exists := r.configMaps.Get(object.ConfigMap.Ref(key.Name, ConfigMapName))
	if !exists {
		fresh := &core.ConfigMap{ObjectMeta: meta.ObjectMeta{Namespace: key.Name, Name: ConfigMapName}}
		_, err := r.loop.Writer.Create(ctx, object.ConfigMap, withRoots(fresh, roots))
		if apierrors.HasStatusCause(err, core.NamespaceTerminatingCause) {
			return 0, nil
		}
		return 0, err
	}
	switch {
	case stored.Data[DataKey] == roots && stored.Labels[configLabel] == "true":
		return 0, nil
	case stored.Immutable != nil && *stored.Immutable:
		return 0, r.loop.Writer.Delete(ctx, object.ConfigMap, stored) // The deletion brings the key back.
	default:
		_, err := r.loop.Writer.Update(ctx, object.ConfigMap, withRoots(stored.DeepCopy(), roots))
		return 0, err
	}
}

func runsPods(namespace *core.Namespace) bool {
	return namespace.DeletionTimestamp == nil && namespace.Name != meta.NamespacePublic && namespace.Name != core.NamespaceNodeLease
}

// withRoots sets our key and label, and leaves those of others alone.
func withRoots(configMap *core.ConfigMap, roots string) *core.ConfigMap {
	meta.SetMetaDataLabel(&configMap.ObjectMeta, configLabel, "true")
	if configMap.Data == nil {
		configMap.Data = map[string]string{}
	}
	configMap.Data[DataKey] = roots
	delete(configMap.BinaryData, DataKey) // The API server refuses a key that is in both.
	return configMap
}
