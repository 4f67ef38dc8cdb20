package main

import (
	"fmt"
	"slices"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"

	"fairlead/test/adsclient"
)

// expectation is what a client that sees a Service must hold.
type expectation struct {
	routeTable, domain string
	destinations       []string
	weights            []uint32
	clusters           []expectedCluster

	checked map[proto.Message]bool // clients share messages, so each needs reading only once
}

type expectedCluster struct {
	name      string
	addresses []string
}

func (s setup) expect(service *service) *expectation {
	e := &expectation{checked: map[proto.Message]bool{}}
	e.routeTable, e.domain = s.hostOf(service)
	addCluster := func(subset string) {
		cluster := expectedCluster{name: service.subsetCluster(subset)}
		for _, p := range service.pods {
			if subset == "" || subset == p.subset {
				cluster.addresses = append(cluster.addresses, p.address())
			}
		}
		slices.Sort(cluster.addresses)
		e.clusters = append(e.clusters, cluster)
	}
	// gRPC asks only for the clusters that its routes name.
	if !service.routed() || s.protocol != adsclient.GRPC {
		addCluster("")
	}
	if !service.routed() {
		e.destinations = []string{service.cluster}
		return e
	}
	e.weights = []uint32{stableWeight, service.weight}
	for _, subset := range subsets {
		addCluster(subset)
		e.destinations = append(e.destinations, service.subsetCluster(subset))
	}
	return e
}

// verifyClients checks that every client holds the host, clusters and endpoints of each Service that it sees, and
// nothing of the others.
func (t *trial) verifyClients() error {
	expectations := make([]*expectation, len(t.mesh.services))
	for i, service := range t.mesh.services {
		expectations[i] = t.expect(service)
	}
	for i, client := range t.fleet.clients {
		node := t.fleet.options[i].Node
		if err := client.Synced(); err != nil {
			return fmt.Errorf("client %s: %w", node.Name, err)
		}
		for j, e := range expectations {
			verify := e.verifyAbsent
			if t.sees(node.Namespace, j) {
				verify = e.verifyHeld
			}
			if err := verify(client); err != nil {
				return fmt.Errorf("client %s: %w", node.Name, err)
			}
		}
	}
	return nil
}

func (e *expectation) verifyHeld(client *adsclient.Client) error {
	if host := client.VirtualHost(e.routeTable, e.domain); !e.checked[host] {
		destinations, weights := adsclient.ClustersOf(host), weightsOf(host)
		if !slices.Equal(destinations, e.destinations) || e.weights != nil && !slices.Equal(weights, e.weights) {
			return fmt.Errorf("%s leads to %q %v, want %q %v", e.domain, destinations, weights, e.destinations, e.weights)
		}
		e.checked[host] = true
	}
	for _, cluster := range e.clusters {
		if client.Cluster(cluster.name) == nil {
			return fmt.Errorf("the cluster %s is missing", cluster.name)
		}
		if endpoints := client.Endpoints(cluster.name); !e.checked[endpoints] {
			if addresses := adsclient.AddressesOf(endpoints); !slices.Equal(addresses, cluster.addresses) {
				return fmt.Errorf("%s has the endpoints %v, want %v", cluster.name, addresses, cluster.addresses)
			}
			e.checked[endpoints] = true
		}
	}
	return nil
}

func (e *expectation) verifyAbsent(client *adsclient.Client) error {
	if client.Cluster(e.clusters[0].name) != nil || client.VirtualHost(e.routeTable, e.domain) != nil {
		return fmt.Errorf("%s is out of its scope, but it holds it", e.domain)
	}
	return nil
}

// weightsOf returns the weights of a virtual host's first route.
func weightsOf(host *routev3.VirtualHost) []uint32 {
	if len(host.GetRoutes()) == 0 {
		return nil
	}
	var weights []uint32
	for _, cluster := range host.GetRoutes()[0].GetRoute().GetWeightedClusters().GetClusters() {
		weights = append(weights, cluster.GetWeight().GetValue())
	}
	return weights
}
