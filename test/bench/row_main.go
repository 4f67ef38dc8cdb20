package main

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"fairlead/test/adsclient"
)

var (
	routeCPU      = metric{"Route edit, CPU", seconds}
	routeDelay    = metric{"Route edit, p99 delay", seconds}
	routeBytes    = metric{"Route edit, sent to each proxy", bytes}
	serviceCPU    = metric{"New Service, CPU", seconds}
	serviceDelay  = metric{"New Service, p99 delay", seconds}
	serviceBytes  = metric{"New Service, sent to each proxy", bytes}
	endpointCPU   = metric{"New endpoint, CPU", seconds}
	endpointDelay = metric{"New endpoint, p99 delay", seconds}
	endpointBytes = metric{"New endpoint, sent to each proxy", bytes}
	churnDelay    = metric{"Churn, p99 delay", seconds}
	churnCPU      = metric{"Churn, CPU", seconds}
	connectCPU    = metric{"All connect at once, CPU", seconds}
	connectTime   = metric{"All connect at once, until synced", seconds}
	connectBytes  = metric{"All connect at once, sent to each proxy", bytes}
	memory        = metric{"Peak resident memory", bytes}
)

// mainTargets say how many times less than istiod Fairlead is to need, over delta ADS.
var mainTargets = []struct {
	metric       metric
	open, scoped float64
}{
	{routeCPU, 50, 10},
	{routeDelay, 25, 5},
	{routeBytes, 100, 20},
	{serviceCPU, 25, 5},
	{serviceDelay, 15, 3},
	{endpointCPU, 5, 2},
	{endpointDelay, 2.5, 1.5},
	{churnDelay, 50, 0},
	{churnCPU, 5, 0},
	{connectCPU, 10, 3},
	{connectTime, 4, 4},
	{memory, 8, 2},
}

var (
	connectWork  = work{"connect", measureConnect}
	routeWork    = work{"route", repeated((*trial).editRoute, routeCPU, routeDelay, routeBytes)}
	serviceWork  = work{"service", repeated((*trial).addService, serviceCPU, serviceDelay, serviceBytes)}
	endpointWork = work{"endpoint", repeated((*trial).addEndpoint, endpointCPU, endpointDelay, endpointBytes)}
	churnWork    = work{"churn", measureChurn}

	mainWorks = []work{connectWork, routeWork, serviceWork, endpointWork, churnWork}
)

// compareMain prints the main table for one mesh, if any of its rows is chosen.
func compareMain(ctx context.Context, b *bench, s setup) error {
	works := slices.DeleteFunc(slices.Clone(mainWorks), func(w work) bool {
		return !slices.Contains(b.rows, w.name) ||
			w.name == churnWork.name && s.scoped || // it has no target there
			w.name == serviceWork.name && s.protocol == adsclient.GRPC // whose clients ask only for names they know
	})
	if len(works) == 0 {
		return nil
	}
	if works[0].name != connectWork.name {
		works = slices.Insert(works, 0, connectWork)
	}
	var targets []target
	for _, t := range mainTargets {
		switch {
		case s.protocol != adsclient.Delta:
			targets = append(targets, target{t.metric, 0})
		case s.scoped:
			targets = append(targets, target{t.metric, t.scoped})
		default:
			targets = append(targets, target{t.metric, t.open})
		}
	}
	return b.compare(ctx, s, works, targets)
}

func measureConnect(ctx context.Context, t *trial) (figures, error) {
	if _, err := t.settle(ctx); err != nil {
		return nil, err
	}
	start := time.Now()
	spent, err := t.costOf(ctx, func() error { return connect(ctx, t.fleet.clients, t.server.ads) })
	if err != nil {
		return nil, err
	}
	// Counting to the last response gives no credit for an early answer that was incomplete.
	synced := t.fleet.lastResponse.Load().Sub(start)
	return figures{connectCPU: spent.cpu.Seconds(), connectTime: synced.Seconds(), connectBytes: spent.bytes}, t.verifyClients()
}

// repeated makes one change at a time. It takes the mean cost, so that an occasional garbage collection counts.
func repeated(next func(*trial) change, cpu, delay, sent metric) func(context.Context, *trial) (figures, error) {
	return func(ctx context.Context, t *trial) (figures, error) {
		var total cost
		var delays []time.Duration
		count := 0
		for start := time.Now(); count == 0 || count < t.repeat && time.Since(start) < t.budget; count++ {
			spent, err := t.costOf(ctx, func() error {
				more, err := t.apply(ctx, next(t))
				delays = append(delays, more...)
				return err
			})
			if err != nil {
				return nil, err
			}
			total.cpu += spent.cpu
			total.bytes += spent.bytes
		}
		return figures{cpu: total.cpu.Seconds() / float64(count), delay: p99(delays).Seconds(), sent: total.bytes / float64(count)}, nil
	}
}

const (
	churnInterval   = 100 * time.Millisecond
	churnRouteEvery = 10
)

// measureChurn starts each change on time, whether or not the earlier ones have arrived.
func measureChurn(ctx context.Context, t *trial) (figures, error) {
	count := int(t.churn / churnInterval)
	delays := make([][]time.Duration, count)
	spent, err := t.costOf(ctx, func() error {
		group, ctx := errgroup.WithContext(ctx)
		start := time.Now()
		for i := 0; i < count && sleep(ctx, time.Until(start.Add(time.Duration(i)*churnInterval))) == nil; i++ {
			next := t.addEndpoint
			if i%churnRouteEvery == churnRouteEvery/2 {
				next = t.editRoute
			}
			c := next()
			group.Go(func() (err error) {
				delays[i], err = t.apply(ctx, c)
				return err
			})
		}
		return group.Wait()
	})
	if err != nil {
		return nil, err
	}
	return figures{churnCPU: spent.cpu.Seconds() / float64(count), churnDelay: p99(slices.Concat(delays...)).Seconds()}, nil
}
