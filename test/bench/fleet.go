package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"fairlead/test/adsclient"
)

// deadline ends a wait for a server that will never finish.
const deadline = 10 * time.Minute

// changeDeadline is how long one change may take to reach every client, after which they count as stranded.
const changeDeadline = time.Minute

var errStranded = errors.New("it did not arrive within " + changeDeadline.String())

// fleet is the simulated clients.
type fleet struct {
	options []adsclient.Options // by client
	clients []*adsclient.Client

	bytes        atomic.Int64
	lastResponse atomic.Pointer[time.Time]

	mu      sync.RWMutex
	watches []*watch
}

// watch records when each client first meets a condition.
type watch struct {
	met     func(*adsclient.Client) bool
	at      []time.Time // by client; only its goroutine writes here
	waiting atomic.Int64
	done    chan struct{}
}

// newFleet makes a client for each Pod, spread evenly over the Services. With more clients than Pods, some share one.
func newFleet(services []*service, size int, protocol adsclient.Protocol) *fleet {
	f := new(fleet)
	options := adsclient.Options{Protocol: protocol, Cache: adsclient.NewCache()}
	for _, s := range services[:grpcTargets] {
		options.Targets = append(options.Targets, s.authority())
	}
	for i := range size {
		s := services[i%len(services)]
		p := s.pods[i/len(services)%len(subsets)]
		options.Node = adsclient.Node{
			IP: p.ip, Name: p.name, Namespace: s.namespace, ServiceAccount: serviceAccount, Labels: s.labels(p),
			Metadata: map[string]string{"INTERCEPTION_MODE": "REDIRECT"}, Agent: true,
		}
		options.OnResponse = func(c *adsclient.Client, r adsclient.Response) { f.observe(i, c, r.Size, r.At) }
		f.options, f.clients = append(f.options, options), append(f.clients, adsclient.New(options))
	}
	return f
}

func (f *fleet) observe(i int, c *adsclient.Client, size int, at time.Time) {
	f.bytes.Add(int64(size))
	f.lastResponse.Store(&at)
	f.mu.RLock()
	watches := f.watches
	f.mu.RUnlock()
	for _, w := range watches {
		if w.at[i].IsZero() && w.met(c) {
			w.at[i] = at
			if w.waiting.Add(-1) == 0 {
				close(w.done)
			}
		}
	}
}

// watch tests a condition after each response, until it is stopped.
func (f *fleet) watch(met func(*adsclient.Client) bool) (w *watch, stop func()) {
	w = &watch{met: met, at: make([]time.Time, len(f.clients)), done: make(chan struct{})}
	w.waiting.Store(int64(len(f.clients)))
	f.mu.Lock()
	defer f.mu.Unlock()
	f.watches = append(slices.Clip(f.watches), w)
	return w, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.watches = slices.DeleteFunc(slices.Clone(f.watches), func(other *watch) bool { return other == w })
	}
}

// await calls trigger and returns, for each client, the time from then to the response that made it meet a condition.
func (f *fleet) await(ctx context.Context, trigger func(context.Context) error, met func(*adsclient.Client) bool) ([]time.Duration, error) {
	w, stop := f.watch(met)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, changeDeadline, errStranded)
	defer cancel()
	start := time.Now()
	if err := trigger(ctx); err != nil {
		return nil, err
	}
	select {
	case <-w.done:
	case <-ctx.Done():
		return nil, fmt.Errorf("%d clients still lack a change: %w", w.waiting.Load(), context.Cause(ctx))
	}
	delays := make([]time.Duration, len(w.at))
	for i, at := range w.at {
		delays[i] = at.Sub(start)
	}
	return delays, nil
}

// connect connects the clients all at once and waits until each is synced.
func connect(ctx context.Context, clients []*adsclient.Client, address string) error {
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	for _, c := range clients {
		if err := c.Connect(address); err != nil {
			return err
		}
	}
	for _, c := range clients {
		for c.Synced() != nil {
			if err := sleep(ctx, 10*time.Millisecond); err != nil {
				return fmt.Errorf("%w: %w", err, errors.Join(c.Synced(), c.Err()))
			}
		}
	}
	return nil
}

func (f *fleet) disconnect() {
	for _, c := range f.clients {
		c.Disconnect()
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
