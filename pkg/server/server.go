// Package server wires the parts of the control plane together, and runs them.
package server

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"fairlead/pkg/identity"
	"fairlead/pkg/identity/rootcert"
	"fairlead/pkg/ingress"
	"fairlead/pkg/ingress/address"
	"fairlead/pkg/manager"
	"fairlead/pkg/mesh"
	"fairlead/pkg/object"
	"fairlead/pkg/snapshot"
	"fairlead/pkg/source"
	"fairlead/pkg/status"
	"fairlead/pkg/validation"
	"fairlead/pkg/validation/webhook"
	"fairlead/pkg/workloadentry"
)

// Server is one replica of the control plane.
type Server struct {
	options  Options
	backend  backend
	manager  *manager.Manager
	compiler *snapshot.Compiler
	problems *problemBoard
	secrets  *secretLoader
	index    *validation.Index
	registry *prometheus.Registry
	metrics  *metrics

	authority     *identity.Authority
	authenticator *identity.Authenticator
	credentials   *credentials
	// These are nil when their controllers are off.
	vms       *workloadentry.Controller
	status    *status.Controller
	addresses *address.Controller

	ports []*port
	// ready is set once every source has synced and the first model is built.
	ready atomic.Bool
}

// New loads a stand-alone server's files and state, and opens the ports. Call [Server.Run] to release them.
func New(options Options) (_ *Server, err error) {
	s := &Server{options: options, registry: prometheus.NewRegistry(), problems: newProblemBoard(options.Log)}
	if s.backend, err = s.openBackend(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	s.problems.locate = s.backend.locate
	s.secrets = newSecretLoader(s.backend.reader, options.Log)
	s.compiler = snapshot.New(snapshot.Options{
		Options:    mesh.Options{Domain: options.Domain, Namespace: options.Namespace},
		MeshConfig: options.meshConfig(),
		OnProblem:  s.problems.setTranslated, OnSecret: s.secrets.want, OnIngress: s.claimIngress, Log: options.Log,
	})
	s.index = validation.NewIndex(validation.IndexOptions{Domain: options.Domain, RootNamespace: options.Namespace, SecretExists: s.secretExists})
	s.metrics = newMetrics(s.registry, s.compiler, s.problems, options.Log)
	if err := s.addControllers(); err != nil {
		return nil, err
	}
	return s, s.openPorts()
}

func (s *Server) addControllers() error {
	o := &s.options
	enabled, err := manager.ParseControllers(o.Controllers, Controllers)
	if err != nil {
		return err
	}
	replica, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("naming this replica: %w", err)
	}
	managerOptions := manager.Options{
		Reader: s.backend.reader, Writer: s.backend.writer, Kubernetes: s.backend.kubernetes, Replica: replica, Log: o.Log,
	}
	if o.LeaderElect && o.Kubernetes != nil {
		managerOptions.Lease = manager.Lease{Namespace: o.Namespace, Name: o.revisioned("fairlead-leader")}
	}
	s.manager = manager.New(managerOptions)
	s.manager.Subscribe(s.inputs(), s.apply)

	if s.authority, err = identity.AddAuthority(s.manager, identity.AuthorityOptions{Namespace: o.Namespace, StateDir: o.StateDir}); err != nil {
		return err
	}
	s.authenticator = &identity.Authenticator{
		Authority: s.authority, Tokens: s.backend.tokens, ClusterID: o.ClusterID, TrustDomains: s.compiler.TrustDomains,
	}
	s.credentials = newCredentials(s.authority, o.CertificateLifetime)

	if enabled[status.Name] {
		if s.status, err = status.Add(s.manager); err != nil {
			return err
		}
		s.problems.publish = s.status.Set
	}
	if enabled[address.Name] {
		if s.addresses, err = address.Add(s.manager); err != nil {
			return err
		}
	}
	if enabled[workloadentry.Name] {
		vms := o.VMs
		vms.Expired, vms.PodAt, vms.Metrics = s.compiler.SetExpired, s.compiler.PodAt, s.registry
		if o.Kubernetes != nil {
			vms.LeaseNamespace = o.Namespace
		}
		if s.vms, err = workloadentry.Add(s.manager, vms); err != nil {
			return err
		}
	}
	if enabled[webhook.Name] && o.Kubernetes != nil {
		if err := webhook.Add(s.manager, s.webhookOptions()); err != nil {
			return err
		}
	}
	if enabled[rootcert.Name] && o.Kubernetes != nil {
		return rootcert.Add(s.manager, s.authority)
	}
	return nil
}

// inputs selects all that proxies' configuration is made from, except Secrets.
func (s *Server) inputs() []source.Selection {
	meshConfig := s.options.meshConfig()
	selections := []source.Selection{{Kind: object.ConfigMap, Namespace: meshConfig.Namespace, Name: meshConfig.Name}}
	for _, kind := range []*object.Kind{
		object.Service, object.EndpointSlice, object.Pod, object.Namespace, object.Node,
		object.ServiceEntry, object.WorkloadEntry, object.WorkloadGroup,
		object.VirtualService, object.DestinationRule, object.Gateway, object.Sidecar, object.Ingress, object.IngressClass,
		object.PeerAuthentication, object.RequestAuthentication, object.AuthorizationPolicy,
	} {
		selections = append(selections, source.Selection{Kind: kind})
	}
	return selections
}

// apply takes each batch of changes. Proxies come first.
func (s *Server) apply(changes []source.Change) {
	s.compiler.Apply(changes)
	s.index.Apply(changes)
	s.problems.setChecked(changes)
	if s.status != nil {
		s.status.Observe(changes)
	}
}

func (s *Server) claimIngress(claim ingress.Claim, present bool) {
	if s.addresses != nil {
		s.addresses.Set(claim.Ingress, claim.Service, present)
	}
}

// Run serves until ctx ends or a part fails.
func (s *Server) Run(ctx context.Context) error {
	defer s.close()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.backend.run(ctx) })
	group.Go(func() error { return s.secrets.run(ctx, s.compiler.SetSecret) })
	group.Go(func() error { return s.awaitReadiness(ctx) })
	for _, p := range s.ports {
		group.Go(p.serve)
	}
	group.Go(func() error {
		// The controllers stop first, so that the streams which close next do not count as VMs that left.
		err := s.manager.Run(ctx)
		s.ready.Store(false)
		for _, p := range s.ports {
			p.stop()
		}
		return err
	})
	return group.Wait()
}

func (s *Server) awaitReadiness(ctx context.Context) error {
	for _, done := range []<-chan struct{}{s.manager.Synced(), s.authority.Ready()} {
		select {
		case <-done:
		case <-ctx.Done():
			return nil
		}
	}
	s.ready.Store(true)
	s.options.Log.Info("ready")
	return nil
}

func (s *Server) close() {
	for _, p := range s.ports {
		_ = p.listener.Close() // Its server has usually closed it.
	}
	if err := s.backend.close(); err != nil {
		s.options.Log.Error("closing the state folder", "error", err)
	}
}
