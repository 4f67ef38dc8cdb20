package registry

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	istiometa "istio.io/api/meta/v1alpha1"
	networking "istio.io/api/networking/v1alpha3"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	core "k8s.io/api/core/v1"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/store"
)

// TLSModeLabel is "istio" on a workload whose proxy accepts the mesh's TLS.
const TLSModeLabel = "security.istio.io/tlsMode"

const defaultAccount = "default"

func (reg *Registry) indexWorkloads() {
	byRef := func(a, b *model.Workload) int { return a.Origin.Ref.Compare(b.Origin.Ref) }
	reg.workloadsByLabel = incremental.NewIndex(reg.workloads, byRef, func(w *model.Workload) []store.LabelKey {
		return labelKeys(w.Origin.Namespace, w.Labels)
	})
	reg.workloadsByAddress = incremental.NewIndex(reg.workloads, byRef, func(w *model.Workload) []string {
		return w.Addresses.Items()
	})
}

func labelKeys(namespace string, labels model.Labels) []store.LabelKey {
	keys := make([]store.LabelKey, len(labels.Items()))
	for i, label := range labels.Items() {
		keys[i] = store.LabelKey{Namespace: namespace, Label: label}
	}
	return keys
}

// selected returns the workloads of a namespace that a selector picks. The empty one picks none.
func (reg *Registry) selected(r incremental.Reader, namespace string, selector model.Labels) (found []*model.Workload) {
	if selector.Empty() {
		return nil
	}
	for _, w := range reg.workloadsByLabel.Smallest(r, labelKeys(namespace, selector)) {
		if w.Labels.Match(selector) {
			found = append(found, w)
		}
	}
	return found
}

// WorkloadOf returns the Pod or WorkloadEntry that a proxy runs beside. While there is none, as happens
// for a moment after each Pod starts, the proxy's own description stands in.
func (reg *Registry) WorkloadOf(r incremental.Reader, proxy model.Proxy) model.Workload {
	fits := func(w *model.Workload) bool {
		return w != nil && w.Origin.Namespace == proxy.Namespace &&
			(!proxy.Verified || cmp.Or(w.ServiceAccount, proxy.ServiceAccount) == proxy.ServiceAccount)
	}
	addresses := model.MapList(proxy.IPs.Items(), netip.Addr.String)
	named := object.Pod.Ref(proxy.Namespace, proxy.Name)
	if proxy.Entry != "" {
		named = object.WorkloadEntry.Ref(proxy.Namespace, proxy.Entry)
	}
	if w := reg.workloads.Get(r, named); fits(w) {
		known := *w
		known.Addresses = addresses
		return known
	}
	for _, w := range reg.workloadsByAddress.Get(r, addresses.Items()[0]) {
		// A Pod's address may have passed on, so its labels are used only in place of none.
		if proxy.Entry == "" && (!isPod(w) || proxy.Labels.Empty()) && fits(w) {
			return *w
		}
	}
	return model.Workload{
		Origin: model.Origin{Ref: named}, Addresses: addresses,
		Labels: proxy.Labels, ServiceAccount: proxy.ServiceAccount, Ports: proxy.Ports,
	}
}

// Vouches reports whether an object that users wrote gives a service account the labels of a selector.
// A proxy's own word, and so an entry that it registered, does not count.
func (reg *Registry) Vouches(r incremental.Reader, namespace, account string, selector model.Labels) bool {
	return slices.ContainsFunc(reg.selected(r, namespace, selector), func(w *model.Workload) bool {
		return w.Registered == 0 && cmp.Or(w.ServiceAccount, defaultAccount) == account
	})
}

// Pod returns a Pod that has not finished, or nil.
func (reg *Registry) Pod(r incremental.Reader, namespace, name string) *model.Workload {
	return reg.workloads.Get(r, object.Pod.Ref(namespace, name))
}

// PodAt returns the Pod that has an address, or nil.
func (reg *Registry) PodAt(r incremental.Reader, address netip.Addr) *model.Workload {
	for _, w := range reg.workloadsByAddress.Get(r, address.String()) {
		if isPod(w) {
			return w
		}
	}
	return nil
}

func isPod(w *model.Workload) bool { return w.Origin.Kind == object.Pod.Name }

func fromPod(origin model.Origin, o *core.Pod) *model.Workload {
	if o.Status.Phase == core.PodSucceeded || o.Status.Phase == core.PodFailed {
		return nil // Its address may already belong to another.
	}
	var addresses []string
	for _, ip := range o.Status.PodIPs {
		addresses = append(addresses, ip.IP)
	}
	if len(addresses) == 0 && o.Status.PodIP != "" {
		addresses = []string{o.Status.PodIP}
	}
	var ports []model.NamedPort
	for _, container := range slices.Concat(o.Spec.Containers, o.Spec.InitContainers) {
		for _, port := range container.Ports {
			if port.Name != "" {
				ports = append(ports, model.NamedPort{Name: port.Name, Number: uint32(port.ContainerPort)})
			}
		}
	}
	return &model.Workload{
		Origin:         origin,
		Addresses:      model.ListOf(addresses...),
		Labels:         model.LabelsOf(o.Labels),
		ServiceAccount: cmp.Or(o.Spec.ServiceAccountName, defaultAccount),
		Ports:          model.ListOf(ports...),
		Node:           o.Spec.NodeName,
		Locality:       labelledLocality(o.Labels),
		MutualTLS:      o.Labels[TLSModeLabel] == "istio",
		Ready: o.DeletionTimestamp == nil && slices.ContainsFunc(o.Status.Conditions, func(c core.PodCondition) bool {
			return c.Type == core.PodReady && c.Status == core.ConditionTrue
		}),
	}
}

func fromWorkloadEntry(origin model.Origin, o *networkingv1.WorkloadEntry) *model.Workload {
	w := entryWorkload(origin, &o.Spec, o.Labels)
	if o.Annotations["proxy.istio.io/health-checks-enabled"] == "true" {
		w.Ready = slices.ContainsFunc(o.Status.GetConditions(), func(c *istiometa.IstioCondition) bool {
			return c.GetType() == "Healthy" && c.GetStatus() == "True"
		})
	}
	if o.Annotations["istio.io/autoRegistrationGroup"] != "" {
		w.Registered = 1
		// We refresh Istio's stamp while a VM stays connected, so we keep the first in one of our own.
		stamp := o.Annotations["istio.io/connectedAt"]
		if at, err := time.Parse(time.RFC3339Nano, cmp.Or(o.Annotations["fairlead.io/connectedSince"], stamp)); err == nil && stamp != "" {
			w.Registered = at.UnixNano()
		}
	}
	return &w
}

// fromWorkloadGroup makes a workload without an address. It is never an endpoint, but vouches for its labels.
func fromWorkloadGroup(origin model.Origin, o *networkingv1.WorkloadGroup) *model.Workload {
	w := entryWorkload(origin, o.Spec.GetTemplate(), o.Spec.GetMetadata().GetLabels())
	w.Addresses = model.List[string]{}
	return &w
}

// entryWorkload converts the spec of a WorkloadEntry. The object's own labels beat those of the spec.
func entryWorkload(origin model.Origin, spec *networking.WorkloadEntry, objectLabels map[string]string) model.Workload {
	labels := map[string]string{}
	maps.Copy(labels, spec.GetLabels())
	maps.Copy(labels, objectLabels)
	w := model.Workload{
		Origin:         origin,
		Addresses:      model.ListOf(spec.GetAddress()),
		Labels:         model.LabelsOf(labels),
		ServiceAccount: spec.GetServiceAccount(),
		Locality:       cmp.Or(model.ParseLocality(spec.GetLocality()), labelledLocality(labels)),
		Weight:         spec.GetWeight(),
		Ready:          true,
		MutualTLS:      spec.GetServiceAccount() != "",
		Ports: model.MapList(slices.Sorted(maps.Keys(spec.GetPorts())), func(name string) model.NamedPort {
			return model.NamedPort{Name: name, Number: spec.GetPorts()[name]}
		}),
	}
	if mode, labelled := labels[TLSModeLabel]; labelled {
		w.MutualTLS = mode == "istio"
	}
	return w
}

// labelledLocality reads a workload's override of its locality. A label cannot hold slashes, so dots stand in.
func labelledLocality(labels map[string]string) model.Locality {
	text := cmp.Or(labels["topology.istio.io/locality"], labels["istio-locality"])
	return model.ParseLocality(strings.ReplaceAll(text, ".", "/"))
}

func fromNode(_ model.Origin, o *core.Node) *model.Locality {
	return &model.Locality{
		Region:  o.Labels[core.LabelTopologyRegion],
		Zone:    o.Labels[core.LabelTopologyZone],
		Subzone: o.Labels["topology.istio.io/subzone"],
	}
}
