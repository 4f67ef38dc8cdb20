package vms_test

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"

	"fairlead/test/rig"
)

// balancer stands for the load balancer in front of the replicas.
type balancer struct {
	address string

	mu     sync.Mutex
	target string
	// era ends when the connections to the target are to be cut.
	era    context.Context
	endEra context.CancelFunc
}

func runBalancer(t *testing.T, target string) *balancer {
	b := &balancer{address: rig.FreshIP() + ":15012", endEra: func() {}}
	b.moveTo(target)
	listener, err := net.Listen("tcp", b.address)
	rig.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go b.forward(client)
		}
	}()
	return b
}

func (b *balancer) moveTo(target string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.endEra()
	b.target = target
	b.era, b.endEra = context.WithCancel(context.Background())
}

func (b *balancer) forward(client net.Conn) {
	defer client.Close()
	b.mu.Lock()
	target, era := b.target, b.era
	b.mu.Unlock()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer context.AfterFunc(era, func() { _ = server.Close() })()
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}
