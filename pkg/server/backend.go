package server

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"fairlead/pkg/identity"
	"fairlead/pkg/model"
	"fairlead/pkg/source"
	"fairlead/pkg/source/dir"
	"fairlead/pkg/source/kube"
	"fairlead/pkg/validation"
)

// backend is all that differs between running on Kubernetes and running alone.
type backend struct {
	reader source.Reader
	writer func(userAgent string) (source.Writer, error)
	tokens identity.TokenVerifier
	// kubernetes is nil stand-alone.
	kubernetes kubernetes.Interface
	locate     func(model.Problem) model.Problem
	run        func(context.Context) error
	close      func() error
}

func (s *Server) openBackend() (backend, error) {
	if s.options.Kubernetes != nil {
		return s.openKubernetes()
	}
	return s.openDirectory()
}

func (s *Server) openKubernetes() (backend, error) {
	objects, err := kube.New(s.options.Kubernetes, kube.Options{Check: s.check(), Report: s.problems.setReported, Log: s.options.Log})
	if err != nil {
		return backend{}, err
	}
	config := rest.CopyConfig(s.options.Kubernetes)
	config.QPS = -1 // Each user of this client limits itself, and a shared limit would let token reviews starve the Lease.
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return backend{}, err
	}
	return backend{
		reader: objects, kubernetes: client,
		writer: func(userAgent string) (source.Writer, error) { return objects.Writer(userAgent), nil },
		tokens: identity.NewTokenReviewer(client.AuthenticationV1().TokenReviews(), s.options.Log),
		locate: func(p model.Problem) model.Problem { return p },
		run:    func(context.Context) error { return nil },
		close:  func() error { return nil },
	}, nil
}

func (s *Server) openDirectory() (backend, error) {
	o := &s.options
	files, err := dir.Open(dir.Options{ConfigDir: o.ConfigDir, StateDir: o.StateDir, Check: s.check(), Report: s.problems.setReported, Log: o.Log})
	if err != nil {
		return backend{}, err
	}
	var tokens identity.TokenVerifier = noTokens{}
	if o.StateDir != "" {
		if tokens, err = identity.EnsureTokenKey(o.StateDir); err != nil {
			_ = files.Close() // The first error is the one to tell.
			return backend{}, err
		}
	}
	return backend{
		reader: files, tokens: tokens, locate: files.Locate, run: files.Run, close: files.Close,
		writer: func(string) (source.Writer, error) { return files, nil },
	}, nil
}

type noTokens struct{}

func (noTokens) Verify(context.Context, string) (identity.Caller, error) {
	return identity.Caller{}, status.Error(codes.Unauthenticated, "this server has no --state-dir, so it has issued no tokens")
}

func (s *Server) check() source.Check { return validation.CheckLoaded(s.options.meshConfig().Name) }
