package main

import (
	"context"
	"errors"
	"slices"

	"fairlead/test/adsclient"
)

// change is one edit of the mesh. Making one updates the model at once; the API server follows when it is run.
type change struct {
	// prepare, if set, creates what must exist first. It counts towards CPU, but not towards delay.
	prepare func(context.Context) error
	write   func(context.Context) error
	// arrived stays true after later changes, which a server may merge with this one.
	arrived func(*adsclient.Client) bool
}

// editRoute raises the weight of a subset.
func (t *trial) editRoute() change {
	target := t.nextTarget(true)
	before := *target
	target.weight++
	after := *target
	t.mesh.undo = append(t.mesh.undo, func(ctx context.Context) error {
		*target = before
		return t.mesh.writeWeight(ctx, before)
	})
	table, domain := t.hostOf(target)
	return change{
		write: func(ctx context.Context) error { return t.mesh.writeWeight(ctx, after) },
		arrived: func(c *adsclient.Client) bool {
			weights := weightsOf(c.VirtualHost(table, domain))
			return len(weights) == len(subsets) && weights[1] >= after.weight
		},
	}
}

// addEndpoint adds a Ready Pod to a Service's EndpointSlice.
func (t *trial) addEndpoint() change {
	target := t.nextTarget(false)
	before := *target
	added := t.mesh.addPod(target)
	t.mesh.undo = append(t.mesh.undo, func(ctx context.Context) error {
		*target = before
		return errors.Join(t.mesh.patch(ctx, endpointSlices, before, "replace", "/endpoints", endpointsOf(before)),
			t.mesh.deletePod(ctx, before, added))
	})
	address := added.address()
	return change{
		prepare: func(ctx context.Context) error { return t.mesh.createPod(ctx, before, added) },
		write: func(ctx context.Context) error {
			return t.mesh.patch(ctx, endpointSlices, before, "add", "/endpoints/-", endpointOf(before, added))
		},
		arrived: func(c *adsclient.Client) bool {
			return slices.Contains(adsclient.AddressesOf(c.Endpoints(before.cluster)), address)
		},
	}
}

// addService creates a Service for Pods that are already there. It has arrived when a request could reach them.
func (t *trial) addService() change {
	count := len(t.mesh.services)
	added := *t.mesh.addService(sharedNamespace)
	t.mesh.undo = append(t.mesh.undo, func(ctx context.Context) error {
		t.mesh.services = t.mesh.services[:count]
		return t.mesh.deleteService(ctx, added)
	})
	table, domain := t.hostOf(&added)
	return change{
		prepare: func(ctx context.Context) error { return t.mesh.createBackends(ctx, added) },
		write:   func(ctx context.Context) error { return t.mesh.createService(ctx, added) },
		arrived: func(c *adsclient.Client) bool {
			return c.VirtualHost(table, domain) != nil && c.Cluster(added.cluster) != nil &&
				len(adsclient.AddressesOf(c.Endpoints(added.cluster))) == len(added.pods)
		},
	}
}

// nextTarget takes turns among the Services that every client sees, with or without a VirtualService.
func (t *trial) nextTarget(routed bool) *service {
	i := slices.IndexFunc(t.targets, func(s *service) bool { return s.routed() == routed })
	target := t.targets[i]
	t.targets = append(slices.Delete(t.targets, i, i+1), target)
	return target
}
