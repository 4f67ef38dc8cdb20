package main

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"fairlead/test/rig/kube"
)

const (
	servicesPerNamespace = 20
	routedEvery          = 10     // one Service in so many has subsets and a VirtualService
	maxServices          = 20_000 // for which there are addresses
	rootNamespace        = "istio-system"
	sharedNamespace      = "ns-0" // visible to all in the scoped mesh
	servicePort          = 80
	targetPort           = 9080
	stableWeight         = 100 // of the first subset; edits raise that of the second
	concurrentWrites     = 16
)

var subsets = []string{"v1", "v2"}

// mesh is the objects in the API server. One goroutine owns it; writes that run beside it get copies.
type mesh struct {
	cluster *kube.Cluster
	core    kubernetes.Interface

	namespaces []string
	services   []*service

	lastPodIP, lastClusterIP netip.Addr
	undo                     []func(context.Context) error
}

type service struct {
	name, namespace string
	host            string
	cluster         string // Envoy's
	clusterIP       string
	pods            []pod
	weight          uint32 // of the second subset, or 0 if there is no VirtualService
}

type pod struct {
	name, ip, subset string
}

func (s *service) routed() bool { return s.weight > 0 }

func (s *service) subsetCluster(subset string) string {
	return fmt.Sprintf("outbound|%d|%s|%s", servicePort, subset, s.host)
}

func (s *service) authority() string { return fmt.Sprintf("%s:%d", s.host, servicePort) }

func (s *service) labels(p pod) map[string]string {
	return map[string]string{"app": s.name, "version": p.subset}
}

func (p pod) address() string { return fmt.Sprintf("%s:%d", p.ip, targetPort) }

func newMesh(ctx context.Context, cluster *kube.Cluster, services int) (*mesh, error) {
	config := rest.CopyConfig(cluster.Config)
	config.ContentType = "application/vnd.kubernetes.protobuf"
	core, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	m := &mesh{
		cluster: cluster, core: core,
		lastPodIP: netip.MustParseAddr("10.240.64.0"), lastClusterIP: netip.MustParseAddr("10.96.1.0"),
	}
	if err := m.createNamespace(ctx, rootNamespace); err != nil {
		return nil, err
	}
	return m, m.grow(ctx, services)
}

// grow adds Services, and namespaces for them, until there are total.
func (m *mesh) grow(ctx context.Context, total int) error {
	var added []*service
	for i := len(m.services); i < total; i++ {
		namespace := fmt.Sprintf("ns-%d", i/servicesPerNamespace)
		if i%servicesPerNamespace == 0 {
			m.namespaces = append(m.namespaces, namespace)
			if err := m.createNamespace(ctx, namespace); err != nil {
				return err
			}
		}
		s := m.addService(namespace)
		if i%routedEvery == 0 {
			s.weight = 1
		}
		added = append(added, s)
	}
	return inParallel(ctx, added, func(ctx context.Context, s *service) error {
		if err := m.createBackends(ctx, *s); err != nil {
			return err
		}
		return m.createService(ctx, *s)
	})
}

// addService adds to the model only.
func (m *mesh) addService(namespace string) *service {
	m.lastClusterIP = m.lastClusterIP.Next()
	s := &service{name: fmt.Sprintf("svc-%d", len(m.services)), namespace: namespace, clusterIP: m.lastClusterIP.String()}
	s.host = s.name + "." + namespace + ".svc.cluster.local"
	s.cluster = s.subsetCluster("")
	for range subsets {
		m.addPod(s)
	}
	m.services = append(m.services, s)
	return s
}

// addPod adds to the model only.
func (m *mesh) addPod(s *service) pod {
	m.lastPodIP = m.lastPodIP.Next()
	n := len(s.pods)
	p := pod{name: fmt.Sprintf("%s-%d", s.name, n), ip: m.lastPodIP.String(), subset: subsets[n%len(subsets)]}
	s.pods = append(s.pods, p)
	return p
}

// restore takes back all changes, so that the next server meets the same mesh.
func (m *mesh) restore(ctx context.Context) error {
	for _, undo := range slices.Backward(m.undo) {
		if err := undo(ctx); err != nil {
			return err
		}
	}
	m.undo = nil
	return nil
}

// scope gives each namespace a Sidecar object until the mesh is restored.
func (m *mesh) scope(ctx context.Context) error {
	m.undo = append(m.undo, func(ctx context.Context) error {
		return inParallel(ctx, m.namespaces, func(ctx context.Context, namespace string) error {
			return m.cluster.Delete(ctx, sidecarObject(namespace))
		})
	})
	return inParallel(ctx, m.namespaces, func(ctx context.Context, namespace string) error {
		return m.cluster.Apply(ctx, sidecarObject(namespace))
	})
}

func inParallel[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentWrites)
	for _, item := range items {
		group.Go(func() error { return do(ctx, item) })
	}
	return group.Wait()
}
