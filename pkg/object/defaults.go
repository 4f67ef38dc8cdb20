package object

import (
	"cmp"

	core "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// SetDefaults fills in those of the API server's defaults that bear on a mesh,
// so that an object means the same with and without Kubernetes.
func SetDefaults(o Object) {
	switch o := o.(type) {
	case *core.Service:
		defaultService(&o.Spec)
	case *core.Pod:
		defaultPod(o)
	case *core.Secret:
		o.Type = cmp.Or(o.Type, core.SecretTypeOpaque)
		for key, text := range o.StringData {
			put(&o.Data, key, []byte(text))
		}
		o.StringData = nil
	case *core.Namespace:
		put(&o.Labels, core.LabelMetadataName, o.Name)
	case *discovery.EndpointSlice:
		for i := range o.Ports {
			port := &o.Ports[i]
			port.Name = cmp.Or(port.Name, new(""))
			port.Protocol = cmp.Or(port.Protocol, new(core.ProtocolTCP))
		}
	}
}

func defaultService(spec *core.ServiceSpec) {
	spec.Type = cmp.Or(spec.Type, core.ServiceTypeClusterIP)
	if len(spec.ClusterIPs) > 0 {
		spec.ClusterIP = cmp.Or(spec.ClusterIP, spec.ClusterIPs[0])
	} else if spec.ClusterIP != "" {
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		port.Protocol = cmp.Or(port.Protocol, core.ProtocolTCP)
		if port.TargetPort == intstr.FromInt32(0) || port.TargetPort == intstr.FromString("") {
			port.TargetPort = intstr.FromInt32(port.Port)
		}
	}
}

func defaultPod(pod *core.Pod) {
	pod.Spec.ServiceAccountName = cmp.Or(pod.Spec.ServiceAccountName, pod.Spec.DeprecatedServiceAccount, "default")
	for _, containers := range [][]core.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			for j := range containers[i].Ports {
				port := &containers[i].Ports[j]
				port.Protocol = cmp.Or(port.Protocol, core.ProtocolTCP)
			}
		}
	}
	if status := &pod.Status; len(status.PodIPs) > 0 {
		status.PodIP = cmp.Or(status.PodIP, status.PodIPs[0].IP)
	} else if status.PodIP != "" {
		status.PodIPs = []core.PodIP{{IP: status.PodIP}}
	}
}

func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = make(map[string]V)
	}
	(*m)[key] = value
}
