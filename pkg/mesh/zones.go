package mesh

import (
	"hash/crc32"
	"slices"
	"strconv"

	"fairlead/pkg/incremental"
	"fairlead/pkg/model"
)

// Zone is a set of hosts that are built together: the Kubernetes names of one namespace, or a share of
// all other names. Zones fall into a fixed number of groups. A change rebuilds one zone and one group,
// so its cost hardly depends on the size of the mesh.
type Zone string

// Group is a set of zones.
type Group uint8

const (
	groupCount        = 32
	externalZoneCount = 64
)

// Groups returns all groups.
func Groups() (groups [groupCount]Group) {
	for i := range groups {
		groups[i] = Group(i)
	}
	return groups
}

// The hashes are fixed, since zones set the order of virtual hosts, on which replicas must agree.
func (m *Mesh) zoneOf(host model.Host) Zone {
	if namespace, _, ok := m.options.Domain.Split(host); ok {
		return Zone(namespace)
	}
	return Zone("#" + strconv.Itoa(int(crc32.ChecksumIEEE([]byte(host))%externalZoneCount)))
}

func (z Zone) group() Group { return Group(crc32.ChecksumIEEE([]byte(z)) % groupCount) }

// Zones returns the zones of a group that have hosts, in order.
func (m *Mesh) Zones(r incremental.Reader, group Group) []Zone { return m.zones.Get(r, group).Items() }

// Hosts returns the hosts of a zone that have a service or routes for sidecars, in order.
func (m *Mesh) Hosts(r incremental.Reader, zone Zone) []model.Host {
	return m.hosts.Get(r, zone).Items()
}

func (m *Mesh) listZones(r incremental.Reader, group Group) model.List[Zone] {
	var zones []Zone
	for _, service := range m.index.servicesByGroup.Get(r, group) {
		zones = append(zones, m.zoneOf(service.Host))
	}
	for _, vs := range m.index.routesByGroup.Get(r, group) {
		zones = append(zones, convertAll(m.hostsOf(vs), m.zoneOf)...)
	}
	zones = slices.DeleteFunc(zones, func(zone Zone) bool { return zone.group() != group })
	slices.Sort(zones)
	return model.ListOf(slices.Compact(zones)...)
}

func (m *Mesh) listHosts(r incremental.Reader, zone Zone) model.List[model.Host] {
	var hosts []model.Host
	for _, service := range m.index.servicesByZone.Get(r, zone) {
		hosts = append(hosts, service.Host)
	}
	for _, vs := range m.index.routesByZone.Get(r, zone) {
		hosts = append(hosts, slices.DeleteFunc(m.hostsOf(vs), func(host model.Host) bool { return m.zoneOf(host) != zone })...)
	}
	slices.Sort(hosts)
	return model.ListOf(slices.Compact(hosts)...)
}
