package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"fairlead/test/adsclient"
)

const (
	grpcTargets = 10 // the Services that each gRPC client calls

	// A server is idle once it has sent nothing, and used next to no CPU, for longer than istiod debounces.
	idleWindow = 250 * time.Millisecond
	idleCPU    = 5 * time.Millisecond
)

// setup is the kind of mesh, and the kind and number of clients.
type setup struct {
	scoped   bool
	protocol adsclient.Protocol
	clients  int
}

func (s setup) String() string {
	mesh := "open"
	if s.scoped {
		mesh = "scoped"
	}
	return fmt.Sprintf("%s mesh, %d %s clients", mesh, s.clients, s.protocol)
}

// hostOf returns where a client finds a Service's virtual host.
func (s setup) hostOf(target *service) (routeTable, domain string) {
	if s.protocol == adsclient.GRPC {
		return target.cluster, target.authority()
	}
	return strconv.Itoa(servicePort), target.host
}

// sees reports whether the clients in a namespace are to hold the mesh's i-th Service.
func (t *trial) sees(namespace string, i int) bool {
	if t.protocol == adsclient.GRPC {
		return i < grpcTargets
	}
	home := t.mesh.services[i].namespace
	return !t.scoped || home == namespace || home == sharedNamespace
}

// work is something that a trial has its server do.
type work struct {
	name    string
	measure func(context.Context, *trial) (figures, error)
}

// trial is the life of one server process with its clients.
type trial struct {
	*bench
	setup
	contender contender
	started   time.Time
	server    *server
	fleet     *fleet
	targets   []*service // those that every client sees
}

// runTrial starts a server, has it do the works in order, verifies what the clients hold, and restores the mesh.
// The first work must connect the clients.
func (b *bench) runTrial(ctx context.Context, c contender, s setup, works ...work) (figures, error) {
	if s.scoped {
		if err := b.mesh.scope(ctx); err != nil {
			return nil, err
		}
	}
	t := &trial{bench: b, setup: s, contender: c, fleet: newFleet(b.mesh.services[:b.services], s.clients, s.protocol)}
	for i, service := range b.mesh.services {
		if t.sees(sharedNamespace, i) {
			t.targets = append(t.targets, service)
		}
	}
	result, err := t.run(ctx, works)
	if err != nil {
		return nil, fmt.Errorf("%s, %s: %w", c.name, s, err)
	}
	return result, b.mesh.restore(ctx)
}

func (t *trial) run(ctx context.Context, works []work) (_ figures, err error) {
	debug.FreeOSMemory() // of the last trial's clients
	t.started = time.Now()
	if t.server, err = t.contender.start(t.mesh.cluster.Kubeconfig, 0); err != nil {
		return nil, err
	}
	defer t.server.Close()
	defer t.fleet.disconnect()
	ctx, cancel := t.server.WhileRunning(ctx)
	defer cancel()

	result := figures{}
	for _, w := range works {
		measured, err := t.measure(ctx, w)
		if errors.Is(err, errStranded) && t.contender.name != t.ours.name {
			// Under churn, istiod can leave clients behind for good. Its earlier figures still count.
			t.log.Warn("no figure for this work or later ones", "work", w.name, "server", t.contender.name, "error", err)
			result[memory], err = peakMemory(t.server.PID())
			return result, err
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w\n%s", w.name, err, t.server.Tail())
		}
		maps.Copy(result, measured)
		runtime.GC() // now, so that it does not delay the clients during the next work
	}
	if result[memory], err = peakMemory(t.server.PID()); err != nil {
		return nil, err
	}
	if err := t.verifyClients(); err != nil {
		return nil, err
	}
	if t.contender.stockEnvoy && t.protocol != adsclient.GRPC {
		err = t.verifyEnvoy()
	}
	return result, err
}

// measure runs a work and logs its figures beside what it cost this process, which competes with the server.
func (t *trial) measure(ctx context.Context, w work) (figures, error) {
	start := time.Now()
	before, beforeErr := cpuTime(os.Getpid())
	measured, err := w.measure(ctx, t)
	after, afterErr := cpuTime(os.Getpid())
	if err := errors.Join(err, beforeErr, afterErr); err != nil {
		return nil, err
	}
	t.log.Info(w.name, "server", t.contender.name, "setup", t.setup, "figures", measured.String(),
		"took", time.Since(start).Round(time.Millisecond), "clientCPU", (after - before).Round(time.Millisecond))
	return measured, nil
}

// cost is what the server spent on something.
type cost struct {
	cpu   time.Duration
	bytes float64 // sent to each client
}

// costOf counts from before do until the server is idle again, so it includes the handling of ACKs.
func (t *trial) costOf(ctx context.Context, do func() error) (cost, error) {
	bytes := t.fleet.bytes.Load()
	before, err := cpuTime(t.server.PID())
	if err != nil {
		return cost{}, err
	}
	if err := do(); err != nil {
		return cost{}, err
	}
	after, err := t.settle(ctx)
	return cost{cpu: after - before, bytes: float64(t.fleet.bytes.Load()-bytes) / float64(len(t.fleet.clients))}, err
}

// settle waits until the server is idle and returns its CPU time.
func (t *trial) settle(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	for lastCPU, lastBytes := time.Duration(0), int64(-1); ; {
		cpu, err := cpuTime(t.server.PID())
		bytes := t.fleet.bytes.Load()
		if err != nil || bytes == lastBytes && cpu-lastCPU < idleCPU {
			return cpu, err
		}
		lastCPU, lastBytes = cpu, bytes
		if err := sleep(ctx, idleWindow); err != nil {
			return 0, fmt.Errorf("wait for the server to be idle: %w", err)
		}
	}
}

// apply makes a change and returns each client's delay.
func (t *trial) apply(ctx context.Context, c change) ([]time.Duration, error) {
	if c.prepare != nil {
		if err := c.prepare(ctx); err != nil {
			return nil, err
		}
	}
	return t.fleet.await(ctx, c.write, c.arrived)
}

// p99 returns the least delay that 99% do not exceed.
func p99(delays []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(delays))[(len(delays)*99+99)/100-1]
}
