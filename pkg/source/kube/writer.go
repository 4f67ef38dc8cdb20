package kube

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"fairlead/pkg/object"
)

// Writer is a [source.Writer] that makes one API call for each of its own.
type Writer struct {
	client    *client
	userAgent string
}

// Writer returns a writer that names itself to the server's audit log and field managers. It costs nothing.
func (s *Source) Writer(userAgent string) *Writer {
	return &Writer{s.client, userAgent}
}

// Get implements [source.Writer].
func (w *Writer) Get(ctx context.Context, kind *object.Kind, namespace, name string) (object.Object, error) {
	return w.fetch(ctx, kind, func(version string) (*rest.Request, error) {
		return w.request(http.MethodGet, kind, version, namespace).Name(name), nil
	})
}

// Create implements [source.Writer].
func (w *Writer) Create(ctx context.Context, kind *object.Kind, o object.Object) (object.Object, error) {
	return w.fetch(ctx, kind, func(version string) (*rest.Request, error) {
		return withBody(w.request(http.MethodPost, kind, version, o.GetNamespace()), kind, version, o)
	})
}

// Update implements [source.Writer].
func (w *Writer) Update(ctx context.Context, kind *object.Kind, o object.Object) (object.Object, error) {
	return w.put(ctx, kind, o)
}

// UpdateStatus implements [source.Writer].
func (w *Writer) UpdateStatus(ctx context.Context, kind *object.Kind, o object.Object) (object.Object, error) {
	return w.put(ctx, kind, o, "status")
}

// Delete implements [source.Writer].
func (w *Writer) Delete(ctx context.Context, kind *object.Kind, o object.Object) error {
	preconditions := &meta.Preconditions{ResourceVersion: new(o.GetResourceVersion())}
	if uid := o.GetUID(); uid != "" {
		preconditions.UID = &uid
	}
	return w.client.anyVersion(kind, func(version string) error {
		return w.request(http.MethodDelete, kind, version, o.GetNamespace()).Name(o.GetName()).
			Body(&meta.DeleteOptions{Preconditions: preconditions}).Do(ctx).Error()
	})
}

func (w *Writer) put(ctx context.Context, kind *object.Kind, o object.Object, subresource ...string) (object.Object, error) {
	if o.GetResourceVersion() == "" {
		// The server would take this for an order to overwrite whatever it has.
		return nil, apierrors.NewConflict(kind.GroupResource(), o.GetName(), errors.New("the object has no resource version"))
	}
	return w.fetch(ctx, kind, func(version string) (*rest.Request, error) {
		request := w.request(http.MethodPut, kind, version, o.GetNamespace()).Name(o.GetName()).SubResource(subresource...)
		return withBody(request, kind, version, o)
	})
}

func (w *Writer) request(method string, kind *object.Kind, version, namespace string) *rest.Request {
	return w.client.request(method, kind, version, namespace).SetHeader("User-Agent", w.userAgent)
}

func withBody(request *rest.Request, kind *object.Kind, version string, o object.Object) (*rest.Request, error) {
	typed := o.DeepCopyObject()
	typed.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{Group: kind.Group, Version: version, Kind: string(kind.Name)})
	data, err := json.Marshal(typed)
	return request.SetHeader("Content-Type", runtime.ContentTypeJSON).Body(data), err
}

// fetch makes a request that is answered with an object.
func (w *Writer) fetch(ctx context.Context, kind *object.Kind, build func(version string) (*rest.Request, error)) (object.Object, error) {
	var result rest.Result
	err := w.client.anyVersion(kind, func(version string) error {
		request, err := build(version)
		if err != nil {
			return err
		}
		result = request.Do(ctx)
		return result.Error()
	})
	if err != nil {
		return nil, err
	}
	if !kind.Custom {
		o := kind.New()
		if err := result.Into(o); err != nil {
			return nil, err
		}
		o.SetManagedFields(nil)
		return o, nil
	}
	data, err := result.Raw()
	if err != nil {
		return nil, err
	}
	r, err := decodeCustom(data)
	if err != nil {
		return nil, err
	}
	return r.Object, nil
}
