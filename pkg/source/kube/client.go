package kube

import (
	"errors"
	"net/http"
	"slices"
	"sync"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"fairlead/pkg/object"
)

// client makes requests about any kind. Built-in kinds travel as protobuf, and custom ones as JSON.
type client struct {
	rest *rest.RESTClient

	mu sync.Mutex
	// served remembers the version of each kind that last answered.
	served map[*object.Kind]string
}

func newClient(config *rest.Config) (*client, error) {
	c := &client{served: make(map[*object.Kind]string)}
	config = rest.CopyConfig(config)
	config.NegotiatedSerializer = scheme.Codecs.WithoutConversion()
	config.GroupVersion = &core.SchemeGroupVersion
	config.ContentType = runtime.ContentTypeJSON
	// The server's priority and fairness queues protect it. A limit here would only delay start-up.
	config.QPS, config.RateLimiter = -1, nil
	// A timeout for whole requests would cut watches short.
	config.Timeout = 0
	var err error
	c.rest, err = rest.RESTClientFor(config)
	return c, err
}

func (c *client) request(method string, kind *object.Kind, version, namespace string) *rest.Request {
	root, accept := "/apis", runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
	if kind.Group == "" {
		root = "/api"
	}
	if kind.Custom {
		accept = runtime.ContentTypeJSON
	}
	return c.rest.Verb(method).AbsPath(root, kind.APIVersion(version)).SetHeader("Accept", accept).
		NamespaceIfScoped(namespace, namespace != "").Resource(kind.Resource)
}

// anyVersion calls attempt with each version of the kind until the server knows one.
func (c *client) anyVersion(kind *object.Kind, attempt func(version string) error) error {
	c.mu.Lock()
	last := c.served[kind]
	c.mu.Unlock()
	first := max(slices.Index(kind.Versions, last), 0)
	var err error
	for i := range kind.Versions {
		version := kind.Versions[(first+i)%len(kind.Versions)]
		if err = attempt(version); err == nil {
			c.mu.Lock()
			c.served[kind] = version
			c.mu.Unlock()
		}
		if !notServed(err) {
			break
		}
	}
	return err
}

// notServed tells a path that the server does not know from an object that it does not have.
func notServed(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || status.ErrStatus.Code != http.StatusNotFound {
		return false
	}
	details := status.ErrStatus.Details
	return details == nil || details.Name == "" || apierrors.IsUnexpectedServerError(err)
}
