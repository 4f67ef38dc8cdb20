package server

import (
	"context"
	"net/http"

	"k8s.io/apimachinery/pkg/api/errors"

	"fairlead/pkg/object"
	"fairlead/pkg/validation/webhook"
)

func (s *Server) webhookServer() *http.Server {
	validate := webhook.NewHandler(s.index, s.registry)
	mux := http.NewServeMux()
	mux.Handle("/validate", validate)
	mux.Handle("/validate/", validate)
	mux.HandleFunc("GET /ready", s.serveReady)
	return &http.Server{Handler: mux, TLSConfig: s.authority.ServingTLS(s.serverNames())}
}

func (s *Server) webhookOptions() webhook.Options {
	o := &s.options
	options := webhook.Options{Revision: o.Revision, Authority: s.authority}
	if !o.WebhookPolicyFromManifest {
		options.Probe = webhook.DryRunProbe(s.backend.kubernetes, o.Namespace, o.Revision)
	}
	return options
}

// secretExists asks the source, since only the Secrets that are in use are watched.
func (s *Server) secretExists(ctx context.Context, namespace, name string) (bool, error) {
	objects, err := s.backend.writer("fairlead/webhook")
	if err == nil {
		_, err = objects.Get(ctx, object.Secret, namespace, name)
	}
	if errors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}
