package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"fairlead/pkg/object"
)

// decodeCustom decodes one custom object. Faults in it are its own problems, and do not fail the list or watch.
func decodeCustom(data []byte) (*received, error) {
	doc := object.Decode(data)
	if doc.Object == nil {
		return nil, fmt.Errorf("the server sent something other than the kind asked for: %v %v", doc.Ref, doc.Problems)
	}
	return &received{doc.Object, doc.Problems}, nil
}

func body(result rest.Result) ([]byte, error) {
	// Unlike Raw, Error gives the server's own account of a failure.
	if err := result.Error(); err != nil {
		return nil, err
	}
	return result.Raw()
}

func decodeList(result rest.Result) (runtime.Object, error) {
	data, err := body(result)
	if err != nil {
		return nil, err
	}
	var raw struct {
		Metadata meta.ListMeta     `json:"metadata"`
		Items    []json.RawMessage `json:"items"`
	}
	if err := json.Unmarshal(data, &raw); err != nil {
		return nil, err
	}
	list := &internalversion.List{ListMeta: raw.Metadata, Items: make([]runtime.Object, len(raw.Items))}
	for i, item := range raw.Items {
		if list.Items[i], err = decodeCustom(item); err != nil {
			return nil, err
		}
	}
	return list, nil
}

func watchCustom(ctx context.Context, request *rest.Request) (apiwatch.Interface, error) {
	stream, err := request.Stream(ctx)
	if err != nil {
		return nil, err
	}
	reporter := apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")
	return apiwatch.NewStreamWatcher(&eventDecoder{stream, json.NewDecoder(stream)}, reporter), nil
}

type eventDecoder struct {
	stream io.Closer
	events *json.Decoder
}

func (d *eventDecoder) Decode() (apiwatch.EventType, runtime.Object, error) {
	var event struct {
		Type   apiwatch.EventType `json:"type"`
		Object json.RawMessage    `json:"object"`
	}
	if err := d.events.Decode(&event); err != nil {
		return "", nil, err
	}
	if event.Type == apiwatch.Error {
		status := new(meta.Status)
		return event.Type, status, json.Unmarshal(event.Object, status)
	}
	o, err := decodeCustom(event.Object)
	return event.Type, o, err
}

func (d *eventDecoder) Close() { d.stream.Close() }
