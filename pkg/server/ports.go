package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	healthv3 "github.com/envoyproxy/go-control-plane/envoy/service/health/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpccredentials "google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	securityapi "istio.io/api/security/v1alpha1"

	"fairlead/pkg/identity"
	"fairlead/pkg/workloadentry/hds"
	"fairlead/pkg/xds"
)

// port is a listener and the server behind it.
type port struct {
	listener net.Listener
	serve    func() error
	stop     func()
}

// openPorts listens on every address, so that a server which is ready answers on all of them.
func (s *Server) openPorts() error {
	o := &s.options
	ads := xds.NewServer(xds.Options{
		Provider: provider{s}, Observer: s.metrics,
		StreamsPerSecond: o.StreamsPerSecond, MaxBuilding: o.MaxBuilding, Patience: o.Patience, ResponseTimeout: o.ResponseTimeout,
	})
	for _, p := range []struct {
		name    string
		address *string
		start   func(net.Listener) *port
	}{
		{"xds", &o.Addresses.XDS, grpcPort(ads.GRPCServer(s.grpcOptions()...))},
		{"secure-xds", &o.Addresses.SecureXDS, grpcPort(s.secureGRPCServer(ads))},
		{"webhook", &o.Addresses.Webhook, s.httpPort(s.webhookServer())},
		{"monitoring", &o.Addresses.Monitoring, s.httpPort(&http.Server{Handler: s.monitoringHandler()})},
		{"health", &o.Addresses.Health, s.httpPort(&http.Server{Handler: s.healthHandler()})},
	} {
		if *p.address == "" {
			continue
		}
		// gRPC and HTTP/2 have pings of their own, and TCP's would wake every connection for nothing.
		listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", *p.address)
		if err != nil {
			return fmt.Errorf("%w; --%s-address moves this port", err, p.name)
		}
		*p.address = listener.Addr().String()
		s.ports = append(s.ports, p.start(listener))
		o.Log.Info("listening", "port", p.name, "address", *p.address)
	}
	return nil
}

// Addresses returns where the server listens, with any port 0 filled in.
func (s *Server) Addresses() Addresses { return s.options.Addresses }

func (s *Server) serverNames() []string {
	o := &s.options
	return slices.Concat(identity.ServiceNames(o.Namespace, o.Revision), []string{"localhost", "127.0.0.1", "::1"}, o.ServerNames)
}

func (s *Server) grpcOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		// gRPC spreads the age by a tenth either way, so that proxies do not all move at once.
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time: 30 * time.Second, Timeout: 10 * time.Second,
			MaxConnectionAge: s.options.MaxConnectionAge, MaxConnectionAgeGrace: min(10*time.Second, s.options.MaxConnectionAge),
		}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 15 * time.Second, PermitWithoutStream: true}),
		grpc.MaxConcurrentStreams(1000),
		grpc.ConnectionTimeout(30 * time.Second),
		grpc.WaitForHandlers(true),
		grpc.ChainStreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			if err := s.checkReady(); err != nil {
				return err
			}
			return next(service, stream)
		}),
	}
}

// checkReady refuses calls until all sources have synced. An empty snapshot would wipe a proxy that reconnects.
func (s *Server) checkReady() error {
	if !s.ready.Load() {
		return status.Error(codes.Unavailable, "the control plane has not read all its sources yet")
	}
	return nil
}

func (s *Server) secureGRPCServer(ads *xds.Server) *grpc.Server {
	server := ads.GRPCServer(append(s.grpcOptions(),
		grpc.Creds(grpccredentials.NewTLS(s.authority.MutualTLS(s.serverNames()))),
		grpc.ChainStreamInterceptor(s.authenticateStream),
	)...)
	server.RegisterService(s.guarded(securityapi.IstioCertificateService_ServiceDesc), &identity.CertificateService{Authenticator: s.authenticator})
	if s.vms != nil {
		healthv3.RegisterHealthDiscoveryServiceServer(server, &hds.Server{Workloads: s.vms, Authenticate: identifyVM})
	}
	return server
}

func grpcPort(server *grpc.Server) func(net.Listener) *port {
	return func(listener net.Listener) *port {
		return &port{listener, func() error { return unless(server.Serve(listener), grpc.ErrServerStopped) }, server.Stop}
	}
}

func (s *Server) httpPort(server *http.Server) func(net.Listener) *port {
	server.ReadTimeout, server.IdleTimeout = 30*time.Second, 5*time.Minute
	server.ErrorLog = slog.NewLogLogger(s.options.Log.Handler(), slog.LevelDebug)
	return func(listener net.Listener) *port {
		serve := func() error {
			if server.TLSConfig != nil {
				return unless(server.ServeTLS(listener, "", ""), http.ErrServerClosed)
			}
			return unless(server.Serve(listener), http.ErrServerClosed)
		}
		return &port{listener, serve, func() { _ = server.Close() }}
	}
}

func unless(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}
