package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	scaleFactor = 10
	// Were all clients to load a large mesh at once, their half-received messages would exhaust the machine's memory.
	scaleWave = 100
)

var startUp = metric{"Start-up, until a first proxy is synced", seconds}

// measureScale compares Fairlead with itself in a mesh with ten times the Services and the same proxies.
func measureScale(ctx context.Context, b *bench, s setup) error {
	if b.ours.command == nil {
		return nil
	}
	works := []work{{"start", connectInWaves}, routeWork, endpointWork}
	small, err := b.runTrial(ctx, b.ours, s, works...)
	if err != nil {
		return err
	}
	services := b.services * scaleFactor
	b.log.Info("growing the mesh", "services", services)
	if err := b.mesh.grow(ctx, services); err != nil {
		return err
	}
	large, err := b.runTrial(ctx, b.ours, s, works...)
	if err != nil {
		return err
	}
	row := func(m metric, limit float64) growth { return growth{m, small[m], large[m], limit} }
	b.printGrowth("Ten times the Services: "+b.describe(s), fmt.Sprint(b.services, " Services"), fmt.Sprint(services, " Services"),
		row(routeCPU, 1.5), row(endpointCPU, 1.5), row(startUp, 12), row(memory, 12))
	return nil
}

func connectInWaves(ctx context.Context, t *trial) (figures, error) {
	// A server may put work off until it is asked, so being ready is not yet having started.
	if err := connect(ctx, t.fleet.clients[:1], t.server.ads); err != nil {
		return nil, err
	}
	measured := figures{startUp: time.Since(t.started).Seconds()}
	for wave := range slices.Chunk(t.fleet.clients[1:], scaleWave) {
		if err := connect(ctx, wave, t.server.ads); err != nil {
			return nil, err
		}
	}
	_, err := t.settle(ctx)
	return measured, err
}
