package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"fairlead/test/adsclient"
)

const (
	vmNamespace = "vms"
	vmCluster   = "outbound|80||vms.example"
	// directWriters is as many writes as the server has under way.
	directWriters = 64

	// The Sidecar keeps the row from measuring the VMs' own first configuration, as connect does.
	vmObjects = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: vm, namespace: vms}}
---
apiVersion: networking.istio.io/v1
kind: WorkloadGroup
metadata: {name: vm, namespace: vms}
spec: {metadata: {labels: {app: vm}}, template: {serviceAccount: vm}}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: vm, namespace: vms}
spec:
  hosts: [vms.example]
  ports: [{name: http, number: 80, protocol: HTTP}]
  location: MESH_INTERNAL
  resolution: STATIC
  workloadSelector: {labels: {app: vm}}
---
apiVersion: networking.istio.io/v1
kind: Sidecar
metadata: {name: default, namespace: vms}
spec: {egress: [{hosts: [istio-system/*]}]}
`
)

var vmsServed = metric{"Until all are done", seconds}

// measureVMs compares the time until a sidecar has every VM with the time that the API server needs to store their entries.
func measureVMs(ctx context.Context, b *bench, _ setup) error {
	if b.ours.command == nil {
		return nil
	}
	cluster := b.mesh.cluster
	if err := errors.Join(b.mesh.createNamespace(ctx, vmNamespace), cluster.Apply(ctx, vmObjects)); err != nil {
		return err
	}
	entries := cluster.Dynamic.Resource(schema.GroupVersionResource{Group: "networking.istio.io", Version: "v1", Resource: "workloadentries"}).Namespace(vmNamespace)
	var registered *unstructured.UnstructuredList
	measured, err := b.runTrial(ctx, b.ours, setup{protocol: adsclient.Delta, clients: 1}, connectWork,
		work{"vms", func(ctx context.Context, t *trial) (figures, error) {
			vms, err := newVMs(ctx, t)
			if err != nil {
				return nil, err
			}
			defer vms.disconnect()
			delays, err := t.fleet.await(ctx,
				func(ctx context.Context) error { return connect(ctx, vms.clients, t.server.secureADS) },
				func(c *adsclient.Client) bool { return len(adsclient.AddressesOf(c.Endpoints(vmCluster))) == b.vms })
			if err != nil {
				return nil, err
			}
			registered, err = entries.List(ctx, metav1.ListOptions{})
			return figures{vmsServed: slices.Max(delays).Seconds()}, err
		}})
	if err != nil {
		return err
	}
	direct, err := createCopies(ctx, entries, registered.Items)
	if err != nil {
		return err
	}
	b.printGrowth(fmt.Sprintf("%d VMs registering at once: %d Services", b.vms, b.services), "Written directly", "Registered and served",
		growth{vmsServed, direct.Seconds(), measured[vmsServed], 2})
	return errors.Join(entries.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}), cluster.Delete(ctx, vmObjects))
}

func newVMs(ctx context.Context, t *trial) (*fleet, error) {
	config, err := t.clientTLS(ctx)
	if err != nil {
		return nil, err
	}
	options := adsclient.Options{TLS: config, Cache: adsclient.NewCache(), OnResponse: func(*adsclient.Client, adsclient.Response) {}}
	if options.Token, err = t.mesh.cluster.Token(ctx, vmNamespace, "vm", "istio-ca"); err != nil {
		return nil, err
	}
	vms, ip := new(fleet), netip.MustParseAddr("10.242.0.0")
	for i := range t.vms {
		ip = ip.Next()
		options.Node = adsclient.Node{
			IP: ip.String(), Name: fmt.Sprint("vm-", i), Namespace: vmNamespace, Metadata: map[string]string{"AUTO_REGISTER_GROUP": "vm"},
		}
		vms.clients = append(vms.clients, adsclient.New(options))
	}
	_, err = t.settle(ctx)
	return vms, err
}

// createCopies returns the time that it takes to store the entries again under other names.
func createCopies(ctx context.Context, entries dynamic.ResourceInterface, originals []unstructured.Unstructured) (time.Duration, error) {
	start := time.Now()
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(directWriters)
	for _, entry := range originals {
		writes.Go(func() error {
			entry.SetName("copy-" + entry.GetName())
			entry.SetResourceVersion("")
			entry.SetManagedFields(nil)
			_, err := entries.Create(ctx, &entry, metav1.CreateOptions{})
			return err
		})
	}
	err := writes.Wait()
	return time.Since(start), err
}
