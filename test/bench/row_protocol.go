package main

import (
	"context"

	"fairlead/test/adsclient"
)

func compareSotW(ctx context.Context, b *bench, s setup) error {
	s.protocol = adsclient.SotW
	return compareChanges(ctx, b, s)
}

// compareGRPC uses a tenth of the clients, because with all of them each change would take istiod minutes.
func compareGRPC(ctx context.Context, b *bench, s setup) error {
	s.protocol, s.clients = adsclient.GRPC, max(1, s.clients/10)
	return compareChanges(ctx, b, s)
}

func compareChanges(ctx context.Context, b *bench, s setup) error {
	return b.compare(ctx, s, []work{connectWork, routeWork, endpointWork}, []target{{routeCPU, 5}, {endpointCPU, 2}})
}
