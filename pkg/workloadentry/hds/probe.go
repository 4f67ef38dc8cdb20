package hds

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	healthv3 "github.com/envoyproxy/go-control-plane/envoy/service/health/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
	api "istio.io/api/networking/v1alpha3"
)

const clusterName = "readiness-probe"

func seconds(n, fallback int32) time.Duration {
	return time.Duration(cmp.Or(n, fallback)) * time.Second
}

func period(probe *api.ReadinessProbe) time.Duration { return seconds(probe.GetPeriodSeconds(), 10) }

func timeout(probe *api.ReadinessProbe) time.Duration { return seconds(probe.GetTimeoutSeconds(), 1) }

// clusterHealthCheck is the probe in Envoy's terms. Like pilot-agent, it aims at the VM's address by default.
func clusterHealthCheck(probe *api.ReadinessProbe, address string) (*healthv3.ClusterHealthCheck, error) {
	check := &corev3.HealthCheck{
		Timeout:            durationpb.New(timeout(probe)),
		Interval:           durationpb.New(period(probe)),
		NoTrafficInterval:  durationpb.New(period(probe)), // No request ever goes to this cluster.
		HealthyThreshold:   wrapperspb.UInt32(uint32(cmp.Or(probe.GetSuccessThreshold(), 1))),
		UnhealthyThreshold: wrapperspb.UInt32(uint32(cmp.Or(probe.GetFailureThreshold(), 3))),
		ReuseConnection:    wrapperspb.Bool(false),
	}
	cluster := &healthv3.ClusterHealthCheck{ClusterName: clusterName, HealthChecks: []*corev3.HealthCheck{check}}
	var target netip.AddrPort
	var err error
	switch method := probe.GetHealthCheckMethod().(type) {
	case *api.ReadinessProbe_HttpGet:
		target, err = targetOf(cmp.Or(method.HttpGet.GetHost(), address), method.HttpGet.GetPort())
		check.HealthChecker = httpChecker(method.HttpGet, target)
		if method.HttpGet.GetScheme() == "HTTPS" {
			cluster.TransportSocketMatches = unverifiedTLS()
		}
	case *api.ReadinessProbe_TcpSocket:
		target, err = targetOf(cmp.Or(method.TcpSocket.GetHost(), address), method.TcpSocket.GetPort())
		check.HealthChecker = &corev3.HealthCheck_TcpHealthCheck_{TcpHealthCheck: &corev3.HealthCheck_TcpHealthCheck{}}
	case *api.ReadinessProbe_Grpc:
		target, err = targetOf(address, method.Grpc.GetPort())
		check.HealthChecker = grpcChecker(method.Grpc, target)
	case *api.ReadinessProbe_Exec:
		err = errors.New("exec needs pilot-agent; use httpGet, tcpSocket or grpc")
	default:
		err = errors.New("it has none of httpGet, tcpSocket and grpc")
	}
	if err == nil {
		cluster.LocalityEndpoints = endpointAt(target)
		err = cluster.Validate()
	}
	if err != nil {
		return nil, fmt.Errorf("the group's probe cannot be run by Envoy: %w", err)
	}
	return cluster, nil
}

func targetOf(host string, port uint32) (netip.AddrPort, error) {
	if host == "localhost" {
		host = "127.0.0.1"
	}
	ip, err := netip.ParseAddr(host)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("host %q is neither an IP address nor localhost", host)
	}
	if port == 0 || port > math.MaxUint16 {
		return netip.AddrPort{}, fmt.Errorf("%d is not a port", port)
	}
	return netip.AddrPortFrom(ip, uint16(port)), nil
}

func endpointAt(target netip.AddrPort) []*healthv3.LocalityEndpoints {
	socket := &corev3.SocketAddress{
		Address:       target.Addr().String(),
		PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(target.Port())},
	}
	endpoint := &endpointv3.Endpoint{Address: &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: socket}}}
	return []*healthv3.LocalityEndpoints{{Endpoints: []*endpointv3.Endpoint{endpoint}}}
}

func httpChecker(get *api.HTTPHealthCheckConfig, target netip.AddrPort) *corev3.HealthCheck_HttpHealthCheck_ {
	check := &corev3.HealthCheck_HttpHealthCheck{
		Host:             target.String(),
		Path:             "/" + strings.TrimPrefix(get.GetPath(), "/"),
		ExpectedStatuses: []*typev3.Int64Range{{Start: 200, End: 400}},
		// Any other status would fail the VM at once, whatever the threshold.
		RetriableStatuses: []*typev3.Int64Range{{Start: 400, End: 600}},
	}
	for _, h := range get.GetHttpHeaders() {
		if strings.EqualFold(h.GetName(), "host") {
			check.Host = h.GetValue()
		} else {
			check.RequestHeadersToAdd = append(check.RequestHeadersToAdd, header(h.GetName(), h.GetValue()))
		}
	}
	return &corev3.HealthCheck_HttpHealthCheck_{HttpHealthCheck: check}
}

// grpcChecker spells out the call of grpc.health.v1.Health/Check. Envoy's own gRPC checker
// needs a cluster with HTTP/2 options, and HDS has no way to give them.
func grpcChecker(probe *api.GrpcHealthCheckConfig, target netip.AddrPort) *corev3.HealthCheck_HttpHealthCheck_ {
	return &corev3.HealthCheck_HttpHealthCheck_{HttpHealthCheck: &corev3.HealthCheck_HttpHealthCheck{
		Host:                target.String(),
		Path:                grpc_health_v1.Health_Check_FullMethodName,
		Method:              corev3.RequestMethod_POST,
		CodecClientType:     typev3.CodecClientType_HTTP2,
		RequestHeadersToAdd: []*corev3.HeaderValueOption{header("content-type", "application/grpc"), header("te", "trailers")},
		Send:                grpcFrame(&grpc_health_v1.HealthCheckRequest{Service: probe.GetService()}),
		Receive:             []*corev3.HealthCheck_Payload{grpcFrame(&grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_SERVING})},
	}}
}

// grpcFrame is a message as gRPC sends it: a zero for no compression, its length, and its bytes.
func grpcFrame(message proto.Message) *corev3.HealthCheck_Payload {
	frame := binary.BigEndian.AppendUint32([]byte{0}, uint32(proto.Size(message)))
	frame, _ = proto.MarshalOptions{}.MarshalAppend(frame, message) // Its only string came from a valid message.
	return &corev3.HealthCheck_Payload{Payload: &corev3.HealthCheck_Payload_Binary{Binary: frame}}
}

// header escapes the value, in which Envoy would take % to start a variable.
func header(name, value string) *corev3.HeaderValueOption {
	return &corev3.HeaderValueOption{Header: &corev3.HeaderValue{Key: name, Value: strings.ReplaceAll(value, "%", "%%")}}
}

// unverifiedTLS accepts any certificate, as the kubelet's probes do.
func unverifiedTLS() []*clusterv3.Cluster_TransportSocketMatch {
	config := &anypb.Any{TypeUrl: "type.googleapis.com/" + string(proto.MessageName(&tlsv3.UpstreamTlsContext{}))}
	return []*clusterv3.Cluster_TransportSocketMatch{{
		Name:            "tls",
		TransportSocket: &corev3.TransportSocket{Name: "envoy.transport_sockets.tls", ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: config}},
	}}
}
