package server

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"fairlead/pkg/envoy"
	"fairlead/pkg/identity"
	"fairlead/pkg/model"
	"fairlead/pkg/workloadentry"
)

type authenticatedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s authenticatedStream) Context() context.Context { return s.ctx }

// authenticateStream runs before anything is read, so that a stranger can neither send a large request
// nor use up the allowance of new streams.
func (s *Server) authenticateStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	ctx, err := s.authenticator.Admit(stream.Context())
	if err != nil {
		return err
	}
	return next(service, authenticatedStream{stream, ctx})
}

// guarded has a service's unary methods check readiness and the caller first. An interceptor would run only once the request was read.
func (s *Server) guarded(service grpc.ServiceDesc) *grpc.ServiceDesc {
	service.Methods = slices.Clone(service.Methods)
	for i, method := range service.Methods {
		service.Methods[i].Handler = func(server any, ctx context.Context, read func(any) error, next grpc.UnaryServerInterceptor) (any, error) {
			if err := s.checkReady(); err != nil {
				return nil, err
			}
			ctx, err := s.authenticator.Admit(ctx)
			if err != nil {
				return nil, err
			}
			return method.Handler(server, ctx, read, next)
		}
	}
	return &service
}

// client is a node, and on the TLS port, the caller who sent it.
type client struct {
	envoy.Node
	caller identity.Caller
}

// identify reads a node, and holds its claims against the caller's identity.
func identify(ctx context.Context, message *corev3.Node, delta bool) (client, error) {
	caller, authenticated := identity.CallerOf(ctx)
	node, err := envoy.ParseNode(message, delta, authenticated)
	if err != nil {
		return client{}, status.Error(codes.InvalidArgument, err.Error())
	}
	if authenticated {
		if node.Namespace != caller.Namespace || node.ServiceAccount != "" && node.ServiceAccount != caller.ServiceAccount {
			return client{}, status.Errorf(codes.PermissionDenied, "the node claims to be %.100s/%.100s, but the caller is %s/%s",
				node.Namespace, node.ServiceAccount, caller.Namespace, caller.ServiceAccount)
		}
		node.Name, node.ServiceAccount, node.Verified = cmp.Or(caller.PodName, node.Name), caller.ServiceAccount, true
	}
	return client{node, caller}, nil
}

func identifyVM(ctx context.Context, message *corev3.Node) (workloadentry.Proxy, error) {
	c, err := identify(ctx, message, false)
	return c.asVM(), err
}

func (c *client) asVM() workloadentry.Proxy {
	vm := workloadentry.Proxy{
		Identity: c.caller.Identity, Namespace: c.Namespace, Group: c.Group, EntryName: c.Entry,
		IPs: c.IPs.Items(), Network: c.Network, Labels: map[string]string{},
		HasReadinessProbe: c.ReportsHealth, RunsGroupProbe: c.Traits.Credentials == model.ADSCredentials,
	}
	for _, label := range c.Labels.Items() {
		vm.Labels[label.Key] = label.Value
	}
	if l := c.Locality.Value; c.Locality.Set {
		vm.Locality = new(strings.TrimRight(l.Region+"/"+l.Zone+"/"+l.Subzone, "/"))
	}
	return vm
}
