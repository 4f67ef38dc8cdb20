package webhook

import (
	"context"
	"fmt"
	"slices"
	"time"

	registration "k8s.io/api/admissionregistration/v1"

	"fairlead/pkg/manager"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/source"
)

const (
	// Name is the controller's name.
	Name          = "webhook-config"
	revisionLabel = "istio.io/rev"
)

// Authority is the source of the roots that the webhook's certificate leads to.
type Authority interface {
	// Roots returns PEM, or nothing while the roots are unknown.
	Roots() string
	OnChange(handler func())
}

// Options configure the controller.
type Options struct {
	// Revision selects the configurations by their istio.io/rev label.
	Revision  string
	Authority Authority
	// Probe, usually from [DryRunProbe], returns nil once it has seen the API server consult the webhook.
	// Without one, the manifest owns failurePolicy, and only caBundle is written.
	Probe func(context.Context) error
}

// reconciler's state belongs to its one worker.
type reconciler struct {
	Options
	configurations *manager.Cache[*registration.ValidatingWebhookConfiguration]
	loop           *manager.Controller
	foreign        map[model.Ref]foreignRoots
}

// Add declares the controller. It runs on every replica, since each must see to it that its own roots are trusted.
func Add(m *manager.Manager, options Options) error {
	r := &reconciler{
		Options: options,
		configurations: manager.Watch[*registration.ValidatingWebhookConfiguration](m, source.Selection{
			Kind: object.ValidatingWebhookConfiguration, Labels: revisionLabel + "=" + options.Revision,
		}),
		foreign: map[model.Ref]foreignRoots{},
	}
	var err error
	r.loop, err = m.Add(manager.Spec{Name: Name, Workers: 1, Keys: r.configurations.Refs, Reconcile: r.reconcile})
	if err != nil {
		return err
	}
	r.configurations.OnChange(func(ref model.Ref, _, _ *registration.ValidatingWebhookConfiguration) { r.loop.Enqueue(ref) })
	options.Authority.OnChange(func() {
		for _, ref := range r.configurations.Refs() {
			r.loop.Enqueue(ref)
		}
	})
	return nil
}

// reconcile makes at most one write. Its event brings the key back for the next step.
func (r *reconciler) reconcile(ctx context.Context, key model.Ref) (time.Duration, error) {
	stored, found := r.configurations.Get(key)
	roots := r.Authority.Roots()
	if !found || roots == "" {
		delete(r.foreign, key)
		return 0, nil
	}
	wanted := stored.DeepCopy()
	merge := newBundleMerge(roots, r.foreign[key], time.Now())
	changed := false
	for i := range wanted.Webhooks {
		client := &wanted.Webhooks[i].ClientConfig
		if bundle, differs := merge.bundle(client.CABundle); differs {
			client.CABundle, changed = bundle, true
		}
	}
	r.foreign[key] = merge.foreign
	if changed {
		return merge.untilNextRemoval(), r.write(ctx, wanted, "caBundle")
	}

	if r.Probe == nil || !slices.ContainsFunc(wanted.Webhooks, failsOpen) {
		return merge.untilNextRemoval(), nil
	}
	if err := r.Probe(ctx); err != nil {
		return 0, fmt.Errorf("failurePolicy stays Ignore for now: %w", err)
	}
	for i := range wanted.Webhooks {
		wanted.Webhooks[i].FailurePolicy = new(registration.Fail)
	}
	return merge.untilNextRemoval(), r.write(ctx, wanted, "failurePolicy")
}

func failsOpen(webhook registration.ValidatingWebhook) bool {
	return webhook.FailurePolicy != nil && *webhook.FailurePolicy == registration.Ignore
}

func (r *reconciler) write(ctx context.Context, configuration *registration.ValidatingWebhookConfiguration, field string) error {
	if _, err := r.loop.Writer.Update(ctx, object.ValidatingWebhookConfiguration, configuration); err != nil {
		return fmt.Errorf("writing %s: %w", field, err)
	}
	r.loop.Log.Info("updated the webhook configuration", "name", configuration.Name, "field", field)
	return nil
}
