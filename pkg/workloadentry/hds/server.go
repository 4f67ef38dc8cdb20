// Package hds has an Envoy with no agent run the probe of its WorkloadGroup, through Envoy's health discovery service.
package hds

import (
	"context"
	"errors"
	"io"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	healthv3 "github.com/envoyproxy/go-control-plane/envoy/service/health/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	api "istio.io/api/networking/v1alpha3"
	"k8s.io/apimachinery/pkg/util/wait"

	"fairlead/pkg/workloadentry"
)

const (
	// registrationWait is how long a stream waits for its ADS stream. Then Envoy tries again, perhaps at another replica.
	registrationWait = 5 * time.Second
	// Envoy reports on a timer, not on a change. It does so quickly until the first result, so that a new VM gets traffic.
	firstInterval = 200 * time.Millisecond
	// idleInterval is how soon a probe that is added to a group is noticed.
	idleInterval = 5 * time.Second
)

// Server implements envoy.service.health.v3.HealthDiscoveryService.
type Server struct {
	healthv3.UnimplementedHealthDiscoveryServiceServer

	Workloads *workloadentry.Controller
	// Authenticate returns the proxy that the node's ADS stream registers as, or a gRPC status.
	Authenticate func(ctx context.Context, node *corev3.Node) (workloadentry.Proxy, error)
}

// StreamHealthCheck tells Envoy what to probe, and passes on the results.
func (s *Server) StreamHealthCheck(stream healthv3.HealthDiscoveryService_StreamHealthCheckServer) error {
	message, err := stream.Recv()
	if err != nil {
		return ignoreEOF(err)
	}
	node := message.GetHealthCheckRequest().GetNode()
	if node == nil {
		return status.Error(codes.InvalidArgument, "the first message must be a health check request with a node")
	}
	proxy, err := s.Authenticate(stream.Context(), node)
	if err != nil {
		return err
	}

	var current *assignment
	var sent *healthv3.HealthCheckSpecifier
	for {
		// Looked up each time, as the ADS stream may have been replaced and the group edited.
		conn, err := s.await(stream.Context(), proxy)
		if err != nil {
			return err
		}
		if probe := conn.Probe(); current == nil || !proto.Equal(probe, current.probe) {
			current = assign(probe, conn.Entry().Spec.Address)
		}
		current.report(conn, message.GetEndpointHealthResponse())
		if next := current.specifier(); !proto.Equal(next, sent) {
			if err := stream.Send(next); err != nil {
				return err
			}
			sent = next
		}
		if message, err = stream.Recv(); err != nil {
			return ignoreEOF(err)
		}
	}
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (s *Server) await(ctx context.Context, proxy workloadentry.Proxy) (conn *workloadentry.Connection, err error) {
	err = wait.PollUntilContextTimeout(ctx, firstInterval/4, registrationWait, true, func(context.Context) (bool, error) {
		conn = s.Workloads.Find(proxy)
		return conn != nil, nil
	})
	if err != nil {
		return nil, status.Error(codes.Unavailable, "this replica has no ADS stream on which the proxy registered a VM")
	}
	return conn, nil
}

// assignment is one probe as given to one Envoy.
type assignment struct {
	probe   *api.ReadinessProbe          // Nil if the group has none.
	check   *healthv3.ClusterHealthCheck // Nil if there is nothing that Envoy can run.
	fault   error                        // Why Envoy cannot run the probe.
	started time.Time
	settled bool // Whether a result has been passed on.
}

func assign(probe *api.ReadinessProbe, address string) *assignment {
	a := &assignment{probe: probe, started: time.Now()}
	if probe != nil {
		a.check, a.fault = clusterHealthCheck(probe, address)
	}
	return a
}

func (a *assignment) specifier() *healthv3.HealthCheckSpecifier {
	if a.check == nil {
		return &healthv3.HealthCheckSpecifier{Interval: durationpb.New(idleInterval)}
	}
	interval := firstInterval
	if a.settled {
		interval = max(period(a.probe)/5, time.Second)
	}
	return &healthv3.HealthCheckSpecifier{ClusterHealthChecks: []*healthv3.ClusterHealthCheck{a.check}, Interval: durationpb.New(interval)}
}

func (a *assignment) report(conn *workloadentry.Connection, response *healthv3.EndpointHealthResponse) {
	if a.fault != nil {
		conn.ReportHealth(false, a.fault.Error())
		return
	}
	result := resultOf(response, a.check.GetClusterName())
	healthy := result == corev3.HealthStatus_HEALTHY
	delay := seconds(a.probe.GetInitialDelaySeconds(), 0)
	if !healthy {
		// Envoy also says UNHEALTHY while its first check is under way, which must not take a serving VM out.
		delay += timeout(a.probe) + time.Second
	}
	if result == corev3.HealthStatus_UNKNOWN || !a.settled && time.Since(a.started) < delay {
		return
	}
	a.settled = true
	switch {
	case healthy:
		conn.ReportHealth(true, "")
	case result == corev3.HealthStatus_TIMEOUT:
		conn.ReportHealth(false, "the probe timed out")
	default:
		conn.ReportHealth(false, "the probe failed")
	}
}

// resultOf returns the health of the cluster's one endpoint, or UNKNOWN.
func resultOf(response *healthv3.EndpointHealthResponse, cluster string) corev3.HealthStatus {
	for _, c := range response.GetClusterEndpointsHealth() {
		for _, locality := range c.GetLocalityEndpointsHealth() {
			if endpoints := locality.GetEndpointsHealth(); c.GetClusterName() == cluster && len(endpoints) > 0 {
				return endpoints[0].GetHealthStatus()
			}
		}
	}
	return corev3.HealthStatus_UNKNOWN
}
