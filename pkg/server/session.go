package server

import (
	"context"
	"iter"
	"maps"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"fairlead/pkg/model"
	"fairlead/pkg/snapshot"
	"fairlead/pkg/workloadentry"
	"fairlead/pkg/xds"
)

// healthTypeURL is the request with which Istio's agent reports its probe. An error detail means unhealthy.
const healthTypeURL = "type.googleapis.com/istio.v1.HealthInformation"

// provider is the server as the ADS service sees it.
type provider struct {
	*Server
}

// session ties one stream to its configuration, its certificate and its WorkloadEntry.
type session struct {
	server *Server
	client client
	// vm is nil for a proxy that has no entry to keep.
	vm           *workloadentry.Connection
	subscription *snapshot.Subscription
	cleanups     []func()
}

func (p provider) Admit(ctx context.Context, node *corev3.Node, delta bool) (xds.Session, error) {
	c, err := identify(ctx, node, delta)
	if err != nil {
		return nil, err
	}
	s := &session{server: p.Server, client: c}
	switch {
	case c.Group != "" && p.vms == nil:
		return nil, status.Error(codes.FailedPrecondition, "auto-registration is turned off")
	case c.Group != "" || c.Entry != "" && c.Verified && p.vms != nil:
		if s.vm, err = p.vms.Connect(ctx, c.asVM()); err != nil {
			return nil, err
		}
		s.cleanups = append(s.cleanups, s.vm.Close)
		// The entry may not be back from the source yet. Policies that select its labels must hold from the start.
		entry, labels := s.vm.Entry(), map[string]string{}
		maps.Copy(labels, entry.Spec.GetLabels())
		maps.Copy(labels, entry.Labels)
		s.client.Entry, s.client.Labels = entry.Name, model.LabelsOf(labels)
	case c.caller.PodName != "" && c.Labels.Empty():
		// Without labels, no policy would select the proxy before its Pod is known, nor after that has been deleted.
		labels := p.compiler.PodLabels(c.Namespace, c.Name)
		if !labels.Set {
			return nil, status.Errorf(codes.Unavailable, "the Pod %s/%s is not known yet", c.Namespace, c.Name)
		}
		s.client.Labels = labels.Value
	}
	return s, nil
}

func (s *session) Start(stream *xds.Stream) error {
	c, server := &s.client, s.server
	var own grant
	if c.Traits.Credentials == model.ADSCredentials {
		var err error
		if own, err = server.credentials.issue(c.caller.Identity); err != nil {
			return err
		}
	}
	s.subscription = server.compiler.Subscribe(c.Proxy, own.secrets, stream.Update)
	server.metrics.connected.Inc()
	s.cleanups = append(s.cleanups, s.subscription.Close, server.metrics.connected.Dec)
	if own.secrets != nil {
		s.cleanups = append(s.cleanups, server.credentials.rotate(c.caller.Identity, own, s.subscription.SetOwnSecrets, stream.End))
	}
	if c.Verified {
		expiry := time.AfterFunc(time.Until(c.caller.Expires.Add(server.options.MaxConnectionAge)), func() {
			stream.End(status.Error(codes.Unauthenticated, "the credential with which this stream was opened has expired"))
		})
		s.cleanups = append(s.cleanups, func() { expiry.Stop() })
	}
	return nil
}

func (s *session) Subscribed(t xds.Type, names iter.Seq[string]) { s.subscription.Demand(t, names) }

func (s *session) KeepWholeTables() { s.subscription.KeepWholeTables() }

func (s *session) Unserved(typeURL string, errorDetail *statuspb.Status) {
	if typeURL == healthTypeURL && s.vm != nil {
		s.vm.ReportHealth(errorDetail == nil, errorDetail.GetMessage())
	}
}

func (s *session) Close() {
	for _, cleanup := range s.cleanups {
		cleanup()
	}
}
