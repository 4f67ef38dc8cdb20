// Package address writes a gateway's addresses into the status of its Ingresses.
package address

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"fairlead/pkg/manager"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

// Name is the controller's name in --controllers.
const Name = "ingress-address"

// rivalPause keeps a fight slow, should another controller claim the same Ingress and undo each write.
const rivalPause = time.Second

type addresses = []networking.IngressLoadBalancerIngress

// Controller keeps status.loadBalancer current while this replica leads. Any goroutine may use it.
type Controller struct {
	loop      *manager.Controller
	ingresses *manager.Cache[*networking.Ingress]
	services  *manager.Cache[*core.Service]

	mu sync.Mutex
	// serviceOf has the Ingresses that are ours, and served the same the other way round.
	serviceOf map[model.Ref]model.Ref
	served    map[model.Ref]map[model.Ref]bool
	// published is what we last saw to it that an Ingress has. Nothing else is ever taken out of a status.
	published map[model.Ref]addresses
}

// Add puts the controller on m.
func Add(m *manager.Manager) (c *Controller, err error) {
	c = &Controller{
		ingresses: manager.Watch[*networking.Ingress](m, source.Selection{Kind: object.Ingress}),
		services:  manager.Watch[*core.Service](m, source.Selection{Kind: object.Service}),
		serviceOf: map[model.Ref]model.Ref{}, served: map[model.Ref]map[model.Ref]bool{}, published: map[model.Ref]addresses{},
	}
	c.loop, err = m.Add(manager.Spec{Name: Name, LeaderOnly: true, Workers: 2, Keys: c.ingresses.Refs, Reconcile: c.reconcile})
	c.ingresses.OnChange(func(ref model.Ref, before, after *networking.Ingress) {
		if before != nil && after != nil {
			c.loop.EnqueueAfter(ref, rivalPause)
		} else {
			c.loop.Enqueue(ref)
		}
	})
	c.services.OnChange(func(ref model.Ref, _, _ *core.Service) {
		c.mu.Lock()
		defer c.mu.Unlock()
		for served := range c.served[ref] {
			c.loop.Enqueue(served)
		}
	})
	return c, err
}

// Set records that an Ingress has come to be ours, behind a Service, or has ceased to be. Call it on every replica.
// It does not block. When an Ingress changes gateways, the two calls may come in either order.
func (c *Controller) Set(ingress, service model.Ref, present bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if present {
		if c.served[service] == nil {
			c.served[service] = map[model.Ref]bool{}
		}
		c.serviceOf[ingress], c.served[service][ingress] = service, true
	} else {
		if delete(c.served[service], ingress); len(c.served[service]) == 0 {
			delete(c.served, service)
		}
		if c.serviceOf[ingress] == service {
			delete(c.serviceOf, ingress)
		}
	}
	c.loop.Enqueue(ingress)
}

func (c *Controller) reconcile(ctx context.Context, ref model.Ref) (time.Duration, error) {
	// Ownership is read last. It changes before the cache does, so it is never older than the Ingress.
	stored, exists := c.ingresses.Get(ref)
	c.mu.Lock()
	serviceRef, published := c.serviceOf[ref], c.published[ref]
	c.mu.Unlock()

	var want addresses
	service, ours := c.services.Get(serviceRef)
	if ours && exists {
		want = addressesOf(service)
	}
	if exists {
		has := func(a addresses) bool { return equality.Semantic.DeepEqual(stored.Status.LoadBalancer.Ingress, a) }
		if !has(want) && (ours || has(published)) {
			updated := stored.DeepCopy()
			updated.Status.LoadBalancer.Ingress = want
			if _, err := c.loop.Writer.UpdateStatus(ctx, object.Ingress, updated); err != nil && !apierrors.IsNotFound(err) {
				return 0, err
			}
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.published[ref] = want; want == nil {
		delete(c.published, ref)
	}
	return 0, nil
}

func addressesOf(service *core.Service) (all addresses) {
	if service.Spec.Type == core.ServiceTypeExternalName {
		return addresses{{Hostname: string(model.HostOf(service.Spec.ExternalName))}}
	}
	for _, balancer := range service.Status.LoadBalancer.Ingress {
		if balancer.IP != "" {
			all = append(all, networking.IngressLoadBalancerIngress{IP: balancer.IP})
		} else if balancer.Hostname != "" {
			all = append(all, networking.IngressLoadBalancerIngress{Hostname: balancer.Hostname})
		}
	}
	for _, ip := range service.Spec.ExternalIPs {
		all = append(all, networking.IngressLoadBalancerIngress{IP: ip})
	}
	order := func(a, b networking.IngressLoadBalancerIngress) int {
		return cmp.Or(cmp.Compare(a.Hostname, b.Hostname), cmp.Compare(a.IP, b.IP))
	}
	slices.SortFunc(all, order)
	return slices.CompactFunc(all, func(a, b networking.IngressLoadBalancerIngress) bool { return order(a, b) == 0 })
}
