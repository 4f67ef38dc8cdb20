package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const serviceAccount = "default"

func (m *mesh) createNamespace(ctx context.Context, name string) error {
	_, err := m.core.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	return err
}

// createService creates the Service and any routing rules for it.
func (m *mesh) createService(ctx context.Context, s service) error {
	_, err := m.core.CoreV1().Services(s.namespace).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: s.name},
		Spec: corev1.ServiceSpec{
			ClusterIP: s.clusterIP,
			Selector:  map[string]string{"app": s.name},
			Ports:     []corev1.ServicePort{{Name: "http", Port: servicePort, TargetPort: intstr.FromInt32(targetPort)}},
		},
	}, metav1.CreateOptions{})
	if err != nil || !s.routed() {
		return err
	}
	return m.cluster.Apply(ctx, fmt.Sprintf(`
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: %[1]s, namespace: %[2]s}
spec:
  host: %[3]s
  subsets: [{name: v1, labels: {version: v1}}, {name: v2, labels: {version: v2}}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: %[1]s, namespace: %[2]s}
spec:
  hosts: [%[3]s]
  http:
  - route:
    - {destination: {host: %[3]s, subset: v1}, weight: %[4]d}
    - {destination: {host: %[3]s, subset: v2}, weight: %[5]d}
`, s.name, s.namespace, s.host, stableWeight, s.weight))
}

// createBackends creates the Pods and the EndpointSlice of a Service.
func (m *mesh) createBackends(ctx context.Context, s service) error {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: s.name, Labels: map[string]string{discoveryv1.LabelServiceName: s.name}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   endpointsOf(s),
		Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(targetPort))}},
	}
	for _, p := range s.pods {
		if err := m.createPod(ctx, s, p); err != nil {
			return err
		}
	}
	_, err := m.core.DiscoveryV1().EndpointSlices(s.namespace).Create(ctx, slice, metav1.CreateOptions{})
	return err
}

// createPod also plays the kubelet, and makes the Pod Ready.
func (m *mesh) createPod(ctx context.Context, s service, p pod) error {
	pods := m.core.CoreV1().Pods(s.namespace)
	created, err := pods.Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: p.name, Labels: s.labels(p)},
		Spec: corev1.PodSpec{
			ServiceAccountName: serviceAccount,
			Containers:         []corev1.Container{{Name: "app", Image: "app", Ports: []corev1.ContainerPort{{ContainerPort: targetPort}}}},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	created.Status.Phase, created.Status.PodIP = corev1.PodRunning, p.ip
	created.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	_, err = pods.UpdateStatus(ctx, created, metav1.UpdateOptions{})
	return err
}

func endpointsOf(s service) []discoveryv1.Endpoint {
	var endpoints []discoveryv1.Endpoint
	for _, p := range s.pods {
		endpoints = append(endpoints, endpointOf(s, p))
	}
	return endpoints
}

func endpointOf(s service, p pod) discoveryv1.Endpoint {
	return discoveryv1.Endpoint{
		Addresses:  []string{p.ip},
		Conditions: discoveryv1.EndpointConditions{Ready: new(true)},
		TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: s.namespace, Name: p.name},
	}
}

func (m *mesh) deletePod(ctx context.Context, s service, p pod) error {
	return m.core.CoreV1().Pods(s.namespace).Delete(ctx, p.name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
}

func (m *mesh) deleteService(ctx context.Context, s service) error {
	err := errors.Join(
		m.core.CoreV1().Services(s.namespace).Delete(ctx, s.name, metav1.DeleteOptions{}),
		m.core.DiscoveryV1().EndpointSlices(s.namespace).Delete(ctx, s.name, metav1.DeleteOptions{}))
	for _, p := range s.pods {
		err = errors.Join(err, m.deletePod(ctx, s, p))
	}
	return err
}

var (
	virtualServices = schema.GroupVersionResource{Group: "networking.istio.io", Version: "v1", Resource: "virtualservices"}
	endpointSlices  = discoveryv1.SchemeGroupVersion.WithResource("endpointslices")
)

// patch edits one of a Service's objects in a single request, with one JSON Patch operation.
func (m *mesh) patch(ctx context.Context, resource schema.GroupVersionResource, s service, op, path string, value any) error {
	patch, err := json.Marshal([]map[string]any{{"op": op, "path": path, "value": value}})
	if err == nil {
		_, err = m.cluster.Dynamic.Resource(resource).Namespace(s.namespace).Patch(ctx, s.name, types.JSONPatchType, patch, metav1.PatchOptions{})
	}
	return err
}

func (m *mesh) writeWeight(ctx context.Context, s service) error {
	return m.patch(ctx, virtualServices, s, "replace", "/spec/http/0/route/1/weight", s.weight)
}

func sidecarObject(namespace string) string {
	return fmt.Sprintf(`
apiVersion: networking.istio.io/v1
kind: Sidecar
metadata: {name: default, namespace: %s}
spec:
  egress: [{hosts: ["./*", "%s/*"]}]
`, namespace, sharedNamespace)
}
