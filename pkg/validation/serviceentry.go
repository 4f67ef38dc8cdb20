package validation

import (
	"math"
	"slices"
	"strings"

	api "istio.io/api/networking/v1alpha3"

	"fairlead/pkg/model"
)

const maxServiceEntryItems = 256

func checkServiceEntry(f *field, entry *api.ServiceEntry, labels map[string]string) {
	checkEntryHosts(f.child("hosts"), entry)
	checkCount(f.child("addresses"), len(entry.Addresses), maxServiceEntryItems)
	for f, address := range items(f.child("addresses"), entry.Addresses) {
		checkIPOrCIDR(f, address)
		if strings.Contains(address, "/") && entry.Resolution != api.ServiceEntry_NONE && entry.Resolution != api.ServiceEntry_STATIC {
			f.errorf("a CIDR block requires the resolution NONE or STATIC")
		}
	}
	portNames := checkEntryPorts(f.child("ports"), entry)
	checkEntryEndpoints(f.child("endpoints"), entry, portNames)
	checkExportTo(f.child("exportTo"), entry.ExportTo, true)
	if f := f.child("workloadSelector"); entry.WorkloadSelector != nil {
		checkWorkloadSelector(f, entry.WorkloadSelector)
		if len(entry.Endpoints) > 0 {
			f.errorf("cannot be combined with endpoints")
		} else if entry.Resolution == api.ServiceEntry_NONE {
			f.warnf("has no effect with the resolution NONE")
		}
	}
	if entry.Resolution != api.ServiceEntry_DYNAMIC_DNS {
		return
	}
	f.child("resolution").warnf("acts as NONE: connections go to the address that was dialled")
	if len(entry.Addresses) > 0 {
		f.child("addresses").errorf("cannot be set with the resolution DYNAMIC_DNS")
	}
	waypoint := labels["istio.io/use-waypoint"]
	if entry.Location == api.ServiceEntry_MESH_INTERNAL && waypoint != "" && !strings.EqualFold(waypoint, "none") {
		f.child("location").errorf("must be MESH_EXTERNAL for the resolution DYNAMIC_DNS behind a waypoint")
	}
}

func resolvesByDNS(entry *api.ServiceEntry) bool {
	return entry.Resolution == api.ServiceEntry_DNS || entry.Resolution == api.ServiceEntry_DNS_ROUND_ROBIN
}

func checkEntryHosts(f *field, entry *api.ServiceEntry) {
	f.require(len(entry.Hosts) > 0)
	checkCount(f, len(entry.Hosts), maxServiceEntryItems)
	for f, host := range items(f, entry.Hosts) {
		switch {
		case host == "*":
			f.errorf(`must be narrower than "*"`)
		case !isHostPattern(host):
			checkHostPattern(f, host)
		case entry.Resolution == api.ServiceEntry_DYNAMIC_DNS && !model.Host(host).IsWildcard():
			f.errorf("must be a wildcard for the resolution DYNAMIC_DNS")
		case resolvesByDNS(entry) && len(entry.Endpoints) == 0 && !isDomain(host):
			f.errorf("%q cannot be looked up in DNS: add endpoints, or use the resolution NONE", host)
		case isPartialWildcard(host):
			f.warnf("the wildcard in %q is not a whole label, so it matches no TLS server name", host)
		}
	}
	opaque := func(port *api.ServicePort) bool { return !isHTTP(port.GetProtocol()) && !isTLS(port.GetProtocol()) }
	if len(entry.Hosts) > 1 && entry.Resolution != api.ServiceEntry_NONE && slices.ContainsFunc(entry.Ports, opaque) {
		f.errorf("several hosts can be told apart only on HTTP and TLS ports: write one ServiceEntry for each")
	}
}

// checkEntryPorts returns the names of the ports.
func checkEntryPorts(f *field, entry *api.ServiceEntry) distinct[string] {
	checkCount(f, len(entry.Ports), maxServiceEntryItems)
	names, numbers := distinct[string]{}, distinct[uint32]{}
	for f, port := range items(f, entry.Ports) {
		checkDNSLabel(f.child("name"), port.GetName())
		names.check(f.child("name"), port.GetName())
		checkPort(f.child("number"), port.GetNumber())
		numbers.check(f.child("number"), port.GetNumber())
		checkOptionalPort(f.child("targetPort"), port.GetTargetPort())
		if entry.Resolution == api.ServiceEntry_DYNAMIC_DNS {
			checkOneOf(f.child("protocol"), strings.ToUpper(port.GetProtocol()), "HTTP", "HTTP2", "GRPC", "TLS")
		} else {
			checkProtocol(f.child("protocol"), port.GetProtocol())
		}
	}
	return names
}

func checkEntryEndpoints(f *field, entry *api.ServiceEntry, portNames distinct[string]) {
	switch count := len(entry.Endpoints); {
	case count > 0 && entry.Resolution != api.ServiceEntry_STATIC && !resolvesByDNS(entry):
		f.errorf("cannot be set with the resolution %s: use STATIC or DNS", entry.Resolution)
	case count > 1 && entry.Resolution == api.ServiceEntry_DNS_ROUND_ROBIN:
		f.errorf("can have only one entry with the resolution DNS_ROUND_ROBIN")
	default:
		checkCount(f, count, 4096)
	}
	var totalWeight uint64
	for f, endpoint := range items(f, entry.Endpoints) {
		if !f.require(endpoint != nil) {
			continue
		}
		checkWorkloadEntry(f, endpoint)
		warnOfNetwork(f, endpoint)
		totalWeight += uint64(max(endpoint.Weight, 1))
		for name := range sorted(endpoint.Ports) {
			if portNames[name] == nil {
				f.child("ports").key(name).errorf("spec.ports has no port named %q", name)
			}
		}
		switch f, address := f.child("address"), endpoint.Address; {
		case resolvesByDNS(entry):
			if isUnixAddress(address) || address == "" && endpoint.Network != "" {
				f.errorf("must be a DNS name or an IP address for the resolution %s", entry.Resolution)
			}
		case isUnixAddress(address):
			if len(entry.Ports) != 1 {
				f.errorf("a Unix socket requires exactly one entry in spec.ports")
			}
		case entry.Resolution == api.ServiceEntry_STATIC && isDomain(address):
			f.errorf("%q is not an IP address: a name requires the resolution DNS", address)
		}
	}
	if totalWeight > math.MaxUint32 {
		f.errorf("the weights add up to %d; the limit is %d", totalWeight, uint32(math.MaxUint32))
	}
}
