package mesh

import (
	"cmp"
	"fmt"
	"slices"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
	"fairlead/pkg/registry"
)

// destination is a host as one scope sees it, with a cluster for each of its ports and subsets.
type destination struct {
	known    bool
	service  model.Service
	clusters model.List[model.Cluster]
}

func (d *destination) cluster(port uint32, subset string) (model.Cluster, bool) {
	name := model.OutboundClusterName(d.service.Host, port, subset)
	for _, cluster := range d.clusters.Items() {
		if cluster.Name == name {
			return cluster, true
		}
	}
	return model.Cluster{}, false
}

func (m *Mesh) findDestination(v *Viewer, host model.Host) destination {
	service, known := m.serviceOf(v, host)
	if !known || service.Resolution == model.Alias {
		return destination{known: known, service: service}
	}

	// Rules merge: the first top-level policy wins whole, as does the first subset of each name.
	var top policyLayer
	subsets := []subset{{}}
	for _, rule := range m.rulesOf(v, &service) {
		if top.policy == nil {
			top = policyLayer{rule, "spec.trafficPolicy", rule.Spec.GetTrafficPolicy()}
		}
		for i, s := range rule.Spec.GetSubsets() {
			path := fmt.Sprintf("spec.subsets[%d]", i)
			taken := slices.ContainsFunc(subsets, func(other subset) bool { return other.name == s.GetName() })
			// A subset with a fault in its name or labels might take in the wrong endpoints.
			if !taken && (!rule.Faulty(path) || rule.Faulty(path+".trafficPolicy")) && !rule.Faulty(path+".name") {
				subsets = append(subsets, subset{
					name: s.GetName(), labels: model.LabelsOf(s.GetLabels()),
					policy: policyLayer{rule, path + ".trafficPolicy", s.GetTrafficPolicy()},
				})
			}
		}
	}

	var clusters []model.Cluster
	for _, port := range service.Ports.Items() {
		for _, s := range subsets {
			clusters = append(clusters, m.buildCluster(v, &service, port, s, top.forPort(port.Number).under(s.policy.forPort(port.Number))))
		}
	}
	return destination{known: true, service: service, clusters: model.ListOf(clusters...)}
}

type subset struct {
	name   string
	labels model.Labels
	policy policyLayer
}

func (m *Mesh) buildCluster(v *Viewer, service *model.Service, port model.ServicePort, s subset, policy policy) model.Cluster {
	settings := m.meshSettings(v.Reader)
	cluster := model.Cluster{
		Name:       model.OutboundClusterName(service.Host, port.Number, s.name),
		Protocol:   port.Protocol,
		Resolution: service.Resolution,
		Balancer:   balancerOf(policy.balancer),
		Pool:       poolOf(policy.pool, settings.pool),
		Outliers:   outliersOf(policy.outliers),
	}
	if v.Role() == model.Gateway && port.Protocol == model.Sniffed {
		// That a browser speaks HTTP/2 says nothing of the backend.
		cluster.Protocol, cluster.Pool.UpgradeToHTTP2 = model.HTTP, false
	}
	query := model.EndpointQuery{
		Host: service.Host, Namespace: service.Origin.Namespace, Port: port.Number, Subset: s.labels,
		OmitUnhealthy: cluster.Outliers.Value.MinHealthPercent > 0,
	}
	if policy.passesThrough() && v.scope.captures() {
		cluster.Resolution = model.OriginalDestination
	} else if cluster.Resolution == model.OriginalDestination && !v.scope.captures() {
		cluster.Resolution = model.Discovered
	}

	var usable bool
	if cluster.TLS, usable = m.clientTLS(v, service, &cluster, query, s.name, policy); !usable {
		// No endpoints, rather than less protection than was asked for.
		return model.Cluster{Name: cluster.Name, Protocol: port.Protocol, Pool: cluster.Pool}
	}
	switch cluster.Resolution {
	case model.Discovered:
		cluster.Query = query
	case model.DNS, model.LogicalDNS:
		cluster.Endpoints, cluster.DNSRefresh = m.Endpoints(v.Reader, query), settings.dnsRefresh
	case model.OriginalDestination:
		if !service.Kubernetes && port.Target != port.Number {
			cluster.Port = port.Target
		}
	case model.Alias:
	}
	return cluster
}

// Endpoints answers a cluster's query.
func (m *Mesh) Endpoints(r incremental.Reader, query model.EndpointQuery) model.List[model.Endpoint] {
	var endpoints []model.Endpoint
	for _, instance := range m.registry.Instances(r, servicePortOf(query)) {
		if !instance.Labels.Match(query.Subset) || query.OmitUnhealthy && !instance.Healthy {
			continue
		}
		if instance.MutualTLS {
			modes := m.peerModes.Get(r, workloadLabels{query.Namespace, instance.Labels})
			instance.MutualTLS = modes.of(instance.Port) != disabled
		}
		endpoints = append(endpoints, instance.Endpoint)
	}
	slices.SortStableFunc(endpoints, func(a, b model.Endpoint) int { return a.Locality.Compare(b.Locality) })
	return model.ListOf(endpoints...)
}

func servicePortOf(query model.EndpointQuery) registry.ServicePort {
	return registry.ServicePort{Host: query.Host, Namespace: query.Namespace, Port: query.Port}
}

// resolve finds the cluster that a route means. Without a port, that is the service's only one, else the listener's.
// A cluster that does not exist has only its name, and its share of the traffic fails.
func (m *Mesh) resolve(v *Viewer, host model.Host, port, listenerPort uint32, subset string) (model.Cluster, bool) {
	d := m.destinations.Get(v, host)
	if d.service.Resolution == model.Alias {
		host = d.service.AliasOf
		d = m.destinations.Get(v, host)
	}
	if ports := d.service.Ports.Items(); port == 0 && len(ports) == 1 {
		port = ports[0].Number
	}
	port = cmp.Or(port, listenerPort)
	if cluster, found := d.cluster(port, subset); found {
		return cluster, true
	}
	return model.Cluster{Name: model.OutboundClusterName(host, port, subset)}, false
}
