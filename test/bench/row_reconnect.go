package main

import (
	"context"

	"fairlead/test/adsclient"
)

var reconnectBytes = metric{"Reconnect, sent to each proxy", bytes}

// measureReconnect moves all delta sidecars to a replica that has never seen them.
func measureReconnect(ctx context.Context, b *bench, s setup) error {
	if b.ours.command == nil {
		return nil
	}
	s.protocol = adsclient.Delta
	measured, err := b.runTrial(ctx, b.ours, s, connectWork, work{"reconnect", moveToReplica})
	if err != nil {
		return err
	}
	b.printGrowth("Reconnect to another replica: "+b.describe(s), "First connect", "Reconnect",
		growth{metric{"Sent to each proxy", bytes}, measured[connectBytes], measured[reconnectBytes], 0.05})
	return nil
}

func moveToReplica(ctx context.Context, t *trial) (figures, error) {
	replica, err := t.contender.start(t.mesh.cluster.Kubeconfig, 1)
	if err != nil {
		return nil, err
	}
	defer replica.Close()
	defer t.fleet.disconnect()
	moved := *t
	moved.server = replica
	spent, err := moved.costOf(ctx, func() error {
		t.fleet.disconnect()
		if err := connect(ctx, t.fleet.clients, replica.ads); err != nil {
			return err
		}
		// A client that lacks nothing may be sent nothing. Only a change proves that the replica serves it.
		_, err := moved.apply(ctx, t.addEndpoint())
		return err
	})
	return figures{reconnectBytes: spent.bytes}, err
}
