package adsclient

import (
	"cmp"
	"fmt"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

// Node says who a client is. The zero value is a sidecar in the namespace "default".
type Node struct {
	Gateway        bool
	IP             string
	Name           string
	Namespace      string
	ServiceAccount string
	Labels         map[string]string
	Metadata       map[string]string // further keys, such as INTERCEPTION_MODE
	Locality       *corev3.Locality
	// Agent has the node say, as Istio's agent does, that it serves its Envoy's certificates.
	Agent bool
	// Version is the build that Envoy announces, by default 1.40.0.
	Version *typev3.SemanticVersion
}

// Proto returns the node as a client of the protocol sends it, with Istio's ID and metadata.
func (n Node) Proto(protocol Protocol) *corev3.Node {
	role := "sidecar"
	if n.Gateway {
		role = "router"
	}
	ip, name, namespace := cmp.Or(n.IP, "10.240.0.2"), cmp.Or(n.Name, "client"), cmp.Or(n.Namespace, "default")
	metadata := stringStruct(n.Metadata)
	metadata.Fields["LABELS"] = structpb.NewStructValue(stringStruct(n.Labels))
	if n.Agent {
		metadata.Fields["PROXY_CONFIG"] = structpb.NewStructValue(stringStruct(map[string]string{"controlPlaneAuthPolicy": "MUTUAL_TLS"}))
	}
	defaults := map[string]string{
		"NAMESPACE": namespace, "SERVICE_ACCOUNT": n.ServiceAccount, "INSTANCE_IPS": ip, "CLUSTER_ID": "Kubernetes",
	}
	node := &corev3.Node{
		Id:       fmt.Sprintf("%s~%s~%s.%s~%s.svc.cluster.local", role, ip, name, namespace, namespace),
		Cluster:  name + "." + namespace,
		Metadata: metadata,
		Locality: n.Locality,
	}
	if protocol == GRPC {
		defaults["GENERATOR"] = "grpc"
		node.UserAgentName = "gRPC Go"
	} else {
		node.UserAgentName = "envoy"
		node.UserAgentVersionType = &corev3.Node_UserAgentBuildVersion{UserAgentBuildVersion: &corev3.BuildVersion{
			Version: cmp.Or(n.Version, &typev3.SemanticVersion{MajorNumber: 1, MinorNumber: 40}),
		}}
	}
	for key, value := range defaults {
		if value != "" && metadata.Fields[key] == nil {
			metadata.Fields[key] = structpb.NewStringValue(value)
		}
	}
	return node
}

func stringStruct(values map[string]string) *structpb.Struct {
	fields := make(map[string]*structpb.Value, len(values))
	for key, value := range values {
		fields[key] = structpb.NewStringValue(value)
	}
	return &structpb.Struct{Fields: fields}
}
