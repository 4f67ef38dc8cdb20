package tls_test

import (
	"errors"
	"fmt"
	"testing"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"fairlead/pkg/xds"
	"fairlead/proto/nds"
	"fairlead/test/adsclient"
	"fairlead/test/rig"
	"fairlead/test/site"
)

func TestProxyBehindIstiosAgent(t *testing.T) {
	t.Parallel()
	s := site.Directory(t)
	agent := callerWithToken(t, s, "shop", "web")
	node := adsclient.Node{Namespace: "shop", Agent: true, Metadata: map[string]string{"DNS_CAPTURE": "true"}}
	cart := &workload{Pod: &rig.Pod{IP: "10.241.9.9"}, name: "cart"}

	t.Run("name table", func(t *testing.T) {
		// The agent asks for the table without a node, after Envoy's first request.
		relay, err := agent.open(t, &discoveryv3.DeltaDiscoveryRequest{Node: node.Proto(adsclient.Delta), TypeUrl: xds.Listener.URL()})
		rig.Check(t, errors.Join(err, relay.Send(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: xds.NameTable.URL()})))
		next := func() *nds.NameTable {
			for {
				response, err := relay.Recv()
				rig.Check(t, err)
				rig.Check(t, relay.Send(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: response.GetTypeUrl(), ResponseNonce: response.GetNonce()}))
				if response.GetTypeUrl() == xds.NameTable.URL() {
					// It reads only the first resource, and never becomes ready without one.
					rig.Check(t, equal("the number of resources", len(response.GetResources()), 1))
					table := new(nds.NameTable)
					rig.Check(t, response.GetResources()[0].GetResource().UnmarshalTo(table))
					return table
				}
			}
		}
		rig.Check(t, equal("names in an empty mesh", len(next().GetTable()), 0))

		s.Put(t, "services", documents(cart.manifest("istio"), service("cart", cartIP, httpPort, cart), service("headless", "None", httpPort, cart), `
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: db, namespace: plum}
spec: {hosts: [db.test], addresses: [10.97.0.1], ports: [{name: tcp, number: 5432, protocol: TCP}]}
`))
		want := &nds.NameTable{Table: map[string]*nds.NameTable_NameInfo{
			"cart.shop.svc.cluster.local":     {Ips: []string{cartIP}, Registry: "Kubernetes", Shortname: "cart", Namespace: "shop"},
			"headless.shop.svc.cluster.local": {Ips: []string{cart.IP}, Registry: "Kubernetes", Shortname: "headless", Namespace: "shop"},
			"db.test":                         {Ips: []string{"10.97.0.1"}, Registry: "External"},
		}}
		if diff := cmp.Diff(want, next(), protocmp.Transform()); diff != "" {
			t.Error(diff)
		}
	})

	t.Run("certificates come from the agent", func(t *testing.T) {
		client := adsclient.Run(t, s.SecureXDS, adsclient.Options{Node: node, TLS: agent.tls, Token: agent.token})
		client.Await(t, client.Synced)
		const name = "outbound|8080||cart.shop.svc.cluster.local"
		cluster, upstream := client.Cluster(name), new(tlsv3.UpstreamTlsContext)
		rig.Check(t, equal("the number of sockets", len(cluster.GetTransportSocketMatches()), 1))
		rig.Check(t, cluster.GetTransportSocketMatches()[0].GetTransportSocket().GetTypedConfig().UnmarshalTo(upstream))
		common := upstream.GetCommonTlsContext()
		var sources []string
		for _, secret := range append(common.GetTlsCertificateSdsSecretConfigs(), common.GetCombinedValidationContext().GetValidationContextSdsSecretConfig()) {
			for _, service := range secret.GetSdsConfig().GetApiConfigSource().GetGrpcServices() {
				sources = append(sources, secret.GetName()+"@"+service.GetEnvoyGrpc().GetClusterName())
			}
		}
		sent, err := agent.secrets(t, node, "default", "ROOTCA")
		rig.Check(t, errors.Join(err,
			equal("what we send", sent, ""),
			equal("the sources", fmt.Sprint(sources), "[default@sds-grpc ROOTCA@sds-grpc]"),
			equal("the protocols", fmt.Sprint(common.GetAlpnProtocols()), "[istio-http/1.1 istio]"),
			equal("the server name", upstream.GetSni(), "outbound_.8080_._.cart.shop.svc.cluster.local"),
			equal("the name in statistics", cluster.GetAltStatName(), name+";")))
	})
}
