package server

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"fairlead/pkg/object"
	"fairlead/pkg/source"
	"fairlead/test/adsclient"
	"fairlead/test/rig"
)

func TestNothingIsServedBeforeAllSourcesHaveSynced(t *testing.T) {
	t.Parallel()
	r := newReplica(t, nil, service("cart", "10.2.0.1"))
	reached, released := make(chan struct{}), make(chan struct{})
	r.manager.Subscribe([]source.Selection{{Kind: object.Secret, Namespace: "slow"}}, func([]source.Change) {
		close(reached)
		select {
		case <-released:
		case <-t.Context().Done():
		}
	})
	r.run()
	<-reached

	if err := askOnce(dial(t, r.Addresses().XDS, nil), adsclient.Node{}.Proto(adsclient.SotW)); status.Code(err) != codes.Unavailable {
		t.Errorf("an early stream ended with %v", err)
	}
	if r.checkProbe() == nil {
		t.Error("the server says that it is ready")
	}
	c := adsclient.Run(t, r.Addresses().XDS, adsclient.Options{})
	close(released)
	c.Await(t, c.Synced)
	if first := c.TakeLog()[0]; !slices.Contains(first.Names(), clusterOf("cart")) {
		t.Errorf("the first response is %s", first)
	}
	rig.Check(t, r.checkProbe())
}

func TestMalformedNodesAreToldWhyAndOthersGoOn(t *testing.T) {
	t.Parallel()
	r := startReplica(t, nil, service("cart"))
	good, conn := r.connect(adsclient.Options{}), dial(t, r.Addresses().XDS, nil)
	for reason, node := range map[string]*corev3.Node{
		"no node":             nil,
		"is not <type>~<ip>":  {Id: strings.Repeat("long", 1<<16)},
		"use sidecar or rout": {Id: "waypoint~10.0.0.1~a.b~b.svc.cluster.local"},
		"no valid IP":         {Id: "sidecar~nowhere~a.b~b.svc.cluster.local"},
		"no namespace":        {Id: "sidecar~10.0.0.1~~"},
		"INTERCEPTION_MODE":   adsclient.Node{Metadata: map[string]string{"INTERCEPTION_MODE": "MAGIC"}}.Proto(adsclient.SotW),
	} {
		refusal := status.Convert(askOnce(conn, node))
		if text := refusal.Message(); refusal.Code() != codes.InvalidArgument || !strings.Contains(text, reason) || len(text) > 500 {
			t.Errorf("got %.600s, want a refusal with %q", refusal, reason)
		}
	}
	r.put(0, service("cart", "10.2.0.1"))
	if awaitAddress(t, good, "cart", "10.2.0.1:80"); good.Streams() != 1 {
		t.Errorf("the good client's stream ended with %v", good.Err())
	}
}

func TestAReconnectStormIsPacedAndAllAreServed(t *testing.T) {
	t.Parallel()
	const storm = 100
	r := startReplica(t, func(o *Options) { o.StreamsPerSecond, o.MaxBuilding = 20, 2 }, service("cart"))
	resident, conn := r.connect(adsclient.Options{}), dial(t, r.Addresses().XDS, nil)
	idle := r.metric("fairlead_translation_results")

	start := time.Now()
	var clients sync.WaitGroup
	for i := range storm {
		clients.Go(func() {
			node := adsclient.Node{Name: fmt.Sprint("client-", i)}.Proto(adsclient.SotW)
			for err := askOnce(conn, node); err != nil; err = askOnce(conn, node) {
				if status.Code(err) != codes.ResourceExhausted {
					t.Errorf("a stream ended with %v", err)
					return
				}
				time.Sleep(200 * time.Millisecond)
			}
		})
	}
	r.put(0, service("cart", "10.2.0.1"))
	awaitAddress(t, resident, "cart", "10.2.0.1:80")
	rig.Check(t, r.checkProbe())
	clients.Wait()
	// After the burst, the rest need four seconds. A slow machine only makes that longer.
	if took, least := time.Since(start), 3*time.Second; took < least || resident.Streams() != 1 {
		t.Errorf("the storm took %s, want at least %s; the resident's stream ended with %v", took, least, resident.Err())
	}
	r.awaitMetric("pilot_xds", 1, 1)
	r.put(0, service("cart"))
	r.awaitMetric("fairlead_translation_results", idle, idle)
}

func TestConnectionsAgeAtDifferentTimesOnBothPorts(t *testing.T) {
	t.Parallel()
	const age = 2 * time.Second
	r := startReplica(t, func(o *Options) { o.MaxConnectionAge = age })
	for name, port := range map[string]struct {
		address string
		options adsclient.Options
	}{"plaintext": {r.Addresses().XDS, adsclient.Options{}}, "TLS": {r.Addresses().SecureXDS, r.secure()}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := adsclient.Run(t, port.address, port.options)
			ages := make([]time.Duration, 30)
			var connections sync.WaitGroup
			for i := range ages {
				conn := dial(t, port.address, port.options.TLS)
				connections.Go(func() {
					start := time.Now()
					conn.Connect()
					conn.WaitForStateChange(t.Context(), connectivity.Idle)
					conn.WaitForStateChange(t.Context(), connectivity.Connecting)
					conn.WaitForStateChange(t.Context(), connectivity.Ready)
					ages[i] = time.Since(start)
				})
			}
			connections.Wait()
			if first, last := slices.Min(ages), slices.Max(ages); first < age*9/10 || last-first < age/20 {
				t.Errorf("connections ended after %s to %s", first, last)
			}
			// A stream never finishes by itself, so it is cut off, and its client comes back.
			c.Await(t, func() error {
				if c.Streams() < 2 {
					return fmt.Errorf("%d streams", c.Streams())
				}
				return c.Synced()
			})
		})
	}
}
