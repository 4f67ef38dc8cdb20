package snapshot

import (
	"iter"
	"slices"
	"time"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/xds"
)

// Subscription keeps one proxy's snapshot current. The compiler's lock guards it.
type Subscription struct {
	compiler *Compiler
	watch    *incremental.Watch
	proxy    model.Proxy
	// demand is what a gRPC process has asked for. Only that is built.
	demand demand
	// own are the secrets that this proxy alone gets.
	own model.List[model.Secret]
}

// Subscribe calls deliver with a proxy's snapshot, and with each later one. It must be quick.
// The first call may have to wait for Secrets. Cause is as in [xds.Stream.Update].
func (c *Compiler) Subscribe(proxy model.Proxy, own []model.Secret, deliver func(_ *xds.Snapshot, cause *time.Time)) *Subscription {
	s := &Subscription{compiler: c, proxy: proxy, own: model.ListOf(own...)}
	started := false
	c.change(nil, func() {
		s.watch = incremental.NewWatch(&c.graph,
			func(r incremental.Reader) built { return c.builder.build(r, s.proxy, s.demand, s.own) },
			func(b built, failure *incremental.Failure) {
				c.logFailure(proxy.Name+"."+proxy.Namespace, failure)
				if started = started || failure == nil && !b.loading; started && failure == nil {
					deliver(b.snapshot, c.cause)
				}
			})
	})
	return s
}

// Demand says which resources of a type the proxy has named. It matters only for gRPC.
func (s *Subscription) Demand(t xds.Type, names iter.Seq[string]) {
	if s.proxy.Role == model.GRPC && int(t) < len(s.demand) {
		list := model.ListOf(slices.Sorted(names)...)
		s.edit(func() { s.demand[t] = list })
	}
}

// KeepWholeTables has the proxy's virtual hosts put in their route tables, although it could take them one by one.
func (s *Subscription) KeepWholeTables() {
	s.edit(func() { s.proxy.Traits.VirtualHosts = false })
}

// SetOwnSecrets replaces the proxy's workload certificate and roots.
func (s *Subscription) SetOwnSecrets(own []model.Secret) {
	s.edit(func() { s.own = model.ListOf(own...) })
}

// Close ends the deliveries, and frees what only this proxy used.
func (s *Subscription) Close() { s.compiler.change(nil, s.watch.Stop) }

func (s *Subscription) edit(edit func()) {
	s.compiler.change(nil, func() {
		edit()
		s.watch.Invalidate()
	})
}
