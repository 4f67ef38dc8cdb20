// Package manager is the loop that every controller runs on, with or without Kubernetes:
// shared caches, a queue of keys, workers, leader election and health checks.
//
// A controller declares its caches and its loop before [Manager.Run]:
//
//	func Add(m *manager.Manager) error {
//		r := &reconciler{namespaces: manager.Watch[*core.Namespace](m, source.Selection{Kind: object.Namespace})}
//		loop, err := m.Add(manager.Spec{
//			Name:       "greeting",
//			LeaderOnly: true,
//			Keys:       r.namespaces.Refs,
//			Reconcile:  r.reconcile, // Reads r.namespaces.Get(key), writes through r.loop.Writer.
//		})
//		if err != nil {
//			return err
//		}
//		r.loop = loop
//		r.namespaces.OnChange(func(ref model.Ref, _, _ *core.Namespace) { loop.Enqueue(ref) })
//		return nil
//	}
package manager
