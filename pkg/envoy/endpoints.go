package envoy

import (
	"math"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"fairlead/pkg/model"
)

// LoadAssignment builds the endpoints of a cluster, which come in the order of their localities.
// Envoy and gRPC read the same message.
func LoadAssignment(cluster string, endpoints []model.Endpoint) *endpointv3.ClusterLoadAssignment {
	// Clients refuse weights that add up to more than 32 bits.
	var total uint64
	for _, e := range endpoints {
		total += uint64(e.Weight)
	}
	divisor := uint32(1)
	if total > math.MaxUint32 {
		divisor = uint32(total/math.MaxInt32 + 1)
	}

	assignment := &endpointv3.ClusterLoadAssignment{ClusterName: cluster}
	meshMetadata := &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{"envoy.transport_socket_match": meshEndpoint()}}
	var group *endpointv3.LocalityLbEndpoints
	for i, e := range endpoints {
		if i == 0 || e.Locality != endpoints[i-1].Locality {
			// gRPC refuses a group without a locality, and ignores one without a weight.
			group = &endpointv3.LocalityLbEndpoints{
				Locality:            &corev3.Locality{Region: e.Locality.Region, Zone: e.Locality.Zone, SubZone: e.Locality.Subzone},
				LoadBalancingWeight: wrapperspb.UInt32(0),
			}
			assignment.Endpoints = append(assignment.Endpoints, group)
		}
		weight := max(e.Weight/divisor, 1)
		endpoint := &endpointv3.LbEndpoint{
			HostIdentifier:      &endpointv3.LbEndpoint_Endpoint{Endpoint: &endpointv3.Endpoint{Address: addressOf(e.Address, e.Port)}},
			HealthStatus:        corev3.HealthStatus_HEALTHY,
			LoadBalancingWeight: wrapperspb.UInt32(weight),
		}
		if !e.Healthy {
			endpoint.HealthStatus = corev3.HealthStatus_UNHEALTHY
		}
		if e.MutualTLS {
			endpoint.Metadata = meshMetadata
		}
		group.LbEndpoints = append(group.LbEndpoints, endpoint)
		group.LoadBalancingWeight.Value += weight
	}
	return assignment
}

// meshEndpoint marks an endpoint that takes the mesh's TLS, and is what a cluster's socket for those matches.
func meshEndpoint() *structpb.Struct {
	return &structpb.Struct{Fields: map[string]*structpb.Value{"tlsMode": structpb.NewStringValue("istio")}}
}
