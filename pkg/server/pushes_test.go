package server

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"fairlead/test/adsclient"
	"fairlead/test/rig"
)

func envoyForms(t *testing.T, test func(*testing.T, adsclient.Protocol)) {
	t.Parallel()
	for _, protocol := range []adsclient.Protocol{adsclient.Delta, adsclient.SotW} {
		t.Run(protocol.String(), func(t *testing.T) {
			t.Parallel()
			test(t, protocol)
		})
	}
}

func endpointsOf(service string) string { return adsclient.EDS.String() + " " + clusterOf(service) }

func TestPodChurnSendsOnlyThatServicesEndpoints(t *testing.T) {
	envoyForms(t, func(t *testing.T, protocol adsclient.Protocol) {
		r := startReplica(t, nil, service("cart"), manyServices(10))
		c := r.connect(adsclient.Options{Protocol: protocol})
		for range 3 {
			r.put(0, service("cart", "10.2.0.9"))
			awaitAddress(t, c, "cart", "10.2.0.9:80")
			r.put(0, service("cart"))
			awaitAddress(t, c, "cart")
		}
		wantSent(t, c, slices.Repeat([]string{endpointsOf("cart")}, 6)...)
	})
}

func TestAGatewayGetsOnlyWhatItRoutesTo(t *testing.T) {
	envoyForms(t, func(t *testing.T, protocol adsclient.Protocol) {
		r := startReplica(t, nil, service("cart"), manyServices(50), gateway, route("cart", 1))
		edge, sidecar := r.connect(adsclient.Options{Protocol: protocol, Node: gatewayNode}), r.connect(adsclient.Options{})
		outbound := func() []string {
			return slices.DeleteFunc(edge.Names(adsclient.CDS), func(name string) bool { return !strings.HasPrefix(name, "outbound|") })
		}
		if got := outbound(); !slices.Equal(got, []string{clusterOf("cart")}) {
			t.Errorf("the gateway has the clusters %q", got)
		}

		r.put(1, service("s0", "10.2.0.2")+service("added", "10.2.0.3"))
		awaitAddress(t, sidecar, "added", "10.2.0.3:80")
		r.put(0, service("cart", "10.2.0.9"))
		awaitAddress(t, edge, "cart", "10.2.0.9:80")
		wantSent(t, edge, endpointsOf("cart"))

		r.put(3, route("added", 1))
		edge.Await(t, func() error {
			if got := outbound(); !slices.Equal(got, []string{clusterOf("added")}) {
				return fmt.Errorf("the gateway has the clusters %q", got)
			}
			return nil
		})
		var order []adsclient.Type
		for _, response := range edge.TakeLog() {
			order = append(order, response.Type)
		}
		routes := map[adsclient.Protocol]adsclient.Type{adsclient.Delta: adsclient.VHDS, adsclient.SotW: adsclient.RDS}[protocol]
		if want := []adsclient.Type{adsclient.CDS, adsclient.EDS, routes, adsclient.CDS}; !slices.Equal(order, want) {
			t.Errorf("moving the route sent %v, want %v", order, want)
		}
	})
}

func TestEndpointsArriveWhileRoutesKeepChanging(t *testing.T) {
	envoyForms(t, func(t *testing.T, protocol adsclient.Protocol) {
		r := startReplica(t, nil, service("cart", "10.2.0.1", "10.2.0.2"), route("cart", 1))
		c := r.connect(adsclient.Options{Protocol: protocol})
		edits, removed := 1, false
		c.Await(t, func() error {
			edits++
			r.put(1, route("cart", edits))
			if timeout := c.VirtualHost("80", "shop.test").GetRoutes()[0].GetRoute().GetTimeout(); timeout.GetSeconds() > 2 && !removed {
				r.put(0, service("cart", "10.2.0.1"))
				removed = true
			}
			if addresses := adsclient.AddressesOf(c.Endpoints(clusterOf("cart"))); len(addresses) != 1 {
				return fmt.Errorf("the endpoints are %q", addresses)
			}
			return nil
		})
		r.awaitMetric(`fairlead_xds_ack_delay_seconds_count{type="eds"}`, 1, 1)
		r.awaitMetric(`fairlead_xds_ack_delay_seconds_sum{type="eds"}`, math.SmallestNonzeroFloat64, rig.Patience.Seconds())
	})
}

func TestReplicasAgreeSoMovingBetweenThemCostsNothing(t *testing.T) {
	t.Parallel()
	manifests := []string{service("cart", "10.2.0.1", "10.2.0.2"), manyServices(30), gateway, route("cart", 1)}
	one := startReplica(t, nil, manifests...)

	// The other gets there by another way.
	other := startReplica(t, nil, route("s1", 5), service("gone"))
	witness := other.connect(adsclient.Options{})
	for i, manifest := range slices.Backward(manifests[1:]) {
		other.put(2-i, manifest)
	}
	other.put(3, manifests[0])
	awaitAddress(t, witness, "cart", "10.2.0.1:80", "10.2.0.2:80")

	for _, node := range []adsclient.Node{{}, gatewayNode} {
		mover, native := one.connect(adsclient.Options{Node: node}), other.connect(adsclient.Options{Node: node})
		types := []adsclient.Type{adsclient.CDS, adsclient.EDS, adsclient.LDS, adsclient.RDS, adsclient.VHDS}
		native.Await(t, func() error {
			for _, typ := range types {
				if held := mover.Held(typ); len(held) == 0 || !maps.EqualFunc(held, native.Held(typ), proto.Equal) {
					return fmt.Errorf("the replicas differ in %s", typ)
				}
			}
			return nil
		})

		// Versions are hashes of the bytes, so any that differed would be sent.
		rig.Check(t, mover.Connect(other.Addresses().XDS))
		var log []adsclient.Response
		mover.Await(t, func() error {
			if log = append(log, mover.TakeLog()...); len(log) < len(types) {
				return fmt.Errorf("the answers are %v", log)
			}
			return nil
		})
		for _, response := range log {
			if len(response.Names())+len(response.Removed) > 0 {
				t.Errorf("after moving, the client was sent %s", response)
			}
		}
	}
}

func TestAGRPCServerKeepsItsListenerWhenItDials(t *testing.T) {
	t.Parallel()
	const own = "xds.istio.io/grpc/lds/inbound/0.0.0.0:9000"
	r := startReplica(t, nil, service("cart", "10.2.0.1"), manyServices(5))
	c := adsclient.Run(t, r.Addresses().XDS, adsclient.Options{Protocol: adsclient.GRPC, Targets: []string{own, "cart:80", "later:80"}})
	awaitAddress(t, c, "cart", "10.2.0.1:80")
	if tables := c.Names(adsclient.RDS); len(tables) != 1 || len(c.RouteTable(tables[0]).GetVirtualHosts()) != 1 {
		t.Errorf("the route tables are %v", c.Held(adsclient.RDS))
	}
	r.put(2, service("later", "10.2.0.2"))
	awaitAddress(t, c, "later", "10.2.0.2:80")
	for _, response := range c.TakeLog() {
		if response.Type == adsclient.LDS && !slices.Contains(response.Names(), own) ||
			response.Type == adsclient.CDS && !slices.Contains(response.Names(), clusterOf("cart")) {
			t.Errorf("%s leaves out what the client has", response)
		}
	}
}
