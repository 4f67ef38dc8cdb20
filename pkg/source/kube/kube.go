// Package kube is the source that reads and writes objects on a Kubernetes API server.
package kube

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

// Options configures a [Source]. Every field may be left out.
type Options struct {
	Check source.Check
	// Report is told why a selection cannot be read, with a description of it as the scope.
	Report source.Report
	Log    *slog.Logger
}

// Source is a [source.Reader], and hands out writers. All of them share one connection.
type Source struct {
	options Options
	client  *client
}

// New returns a source. It does not contact the server.
func New(config *rest.Config, options Options) (*Source, error) {
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	if options.Check == nil {
		options.Check = func(object.Object, []model.Problem) []model.Problem { return nil }
	}
	if options.Report == nil {
		options.Report = func(string, []model.Problem) {}
	}
	client, err := newClient(config)
	if err != nil {
		return nil, fmt.Errorf("client for %s: %w", config.Host, err)
	}
	return &Source{options, client}, nil
}

// Watch implements [source.Reader].
func (s *Source) Watch(ctx context.Context, selections []source.Selection, apply func([]source.Change)) error {
	w := &watch{check: s.options.Check, mailbox: source.NewMailbox()}
	for _, selection := range selections {
		if _, err := labels.Parse(selection.Labels); err != nil {
			return fmt.Errorf("watch %s: %w", selection.Kind.Resource, err)
		}
		w.stores = append(w.stores, newStore(w, selection))
	}

	// client-go takes its logger from the context.
	ctx, cancel := context.WithCancel(logr.NewContextWithSlogLogger(ctx, s.options.Log))
	var feeds sync.WaitGroup
	defer feeds.Wait()
	defer cancel()
	for _, store := range w.stores {
		feeds.Go(func() { (&feed{Source: s, store: store}).run(ctx) })
	}
	for _, store := range w.stores {
		select {
		case <-store.synced:
		case <-ctx.Done():
			return nil
		}
	}
	w.mailbox.Deliver(ctx, apply)
	return nil
}
