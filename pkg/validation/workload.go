package validation

import (
	api "istio.io/api/networking/v1alpha3"
)

const maxWorkloadLabels = 256

func checkWorkloadEntry(f *field, entry *api.WorkloadEntry) {
	checkWorkloadTemplate(f, entry)
	checkLabels(f.child("labels"), entry.Labels)
	switch f, address := f.child("address"), entry.Address; {
	case address == "" && entry.Network == "":
		f.errorf("is required, unless network is set")
	case address == "":
		f.warnf("is unset, so the workload gets no traffic: proxies do not use the gateways of the network %q", entry.Network)
	case isUnixAddress(address):
		f.warnf("is a Unix socket, to which proxies send no traffic")
	case !isIP(address) && !isDomain(address):
		f.errorf("%q is not an IP address, a DNS name or unix:///PATH", address)
	}
}

func warnOfNetwork(f *field, entry *api.WorkloadEntry) {
	if entry.Network != "" {
		f.child("network").warnf("does not affect routing: proxies on every network dial the address directly")
	}
}

// checkSelectableEntry checks a WorkloadEntry that is an object of its own, which any kind of service may select.
func checkSelectableEntry(f *field, entry *api.WorkloadEntry, annotations map[string]string) {
	checkWorkloadEntry(f, entry)
	// A group has the warning for all the VMs that register in it.
	if entry.Address != "" && annotations["istio.io/autoRegistrationGroup"] == "" {
		warnOfNetwork(f, entry)
	}
	if !isIP(entry.Address) && isDomain(entry.Address) {
		f.child("address").warnf("is a name, so only a ServiceEntry that is resolved by DNS sends traffic to it")
	}
}

// checkWorkloadTemplate checks what an entry shares with a group's template, which registration completes.
func checkWorkloadTemplate(f *field, entry *api.WorkloadEntry) {
	if isUnixAddress(entry.Address) {
		checkUnixAddress(f.child("address"), entry.Address)
		if len(entry.Ports) > 0 {
			f.child("ports").errorf("cannot be set for a Unix socket")
		}
	}
	checkLength(f.child("address"), entry.Address, 256)
	checkLength(f.child("locality"), entry.Locality, 2048)
	checkLength(f.child("network"), entry.Network, 2048)
	checkLength(f.child("serviceAccount"), entry.ServiceAccount, 253)
	checkCount(f.child("labels"), len(entry.Labels), maxWorkloadLabels)
	checkCount(f.child("ports"), len(entry.Ports), 128)
	for name, number := range sorted(entry.Ports) {
		f := f.child("ports").key(name)
		if !isDNSLabel(name) || len(name) == maxLabelLength { // the CRD allows one less than DNS does
			f.errorf("the name %q must be at most 62 letters, digits and inner hyphens", name)
		}
		checkPort(f, number)
	}
}

func checkWorkloadGroup(f *field, group *api.WorkloadGroup) {
	if f := f.child("template"); f.require(group.Template != nil) {
		checkWorkloadTemplate(f, group.Template)
		warnOfNetwork(f, group.Template)
	}
	checkLabels(f.child("metadata.labels"), group.Metadata.GetLabels())
	checkCount(f.child("metadata.labels"), len(group.Metadata.GetLabels()), maxWorkloadLabels)
	checkCount(f.child("metadata.annotations"), len(group.Metadata.GetAnnotations()), maxWorkloadLabels)
	if group.Probe != nil {
		checkProbe(f.child("probe"), group.Probe)
	}
}

func checkProbe(f *field, probe *api.ReadinessProbe) {
	checkNotNegative(f.child("initialDelaySeconds"), probe.InitialDelaySeconds)
	checkNotNegative(f.child("timeoutSeconds"), probe.TimeoutSeconds)
	checkNotNegative(f.child("periodSeconds"), probe.PeriodSeconds)
	checkNotNegative(f.child("successThreshold"), probe.SuccessThreshold)
	checkNotNegative(f.child("failureThreshold"), probe.FailureThreshold)
	switch method := probe.HealthCheckMethod.(type) {
	case *api.ReadinessProbe_HttpGet:
		f := f.child("httpGet")
		checkPort(f.child("port"), method.HttpGet.GetPort())
		if scheme := method.HttpGet.GetScheme(); scheme != "" {
			checkOneOf(f.child("scheme"), scheme, "HTTP", "HTTPS")
		}
		for f, header := range items(f.child("httpHeaders"), method.HttpGet.GetHttpHeaders()) {
			if !consistsOf(header.GetName(), "-") {
				f.child("name").errorf("%q must be letters, digits and hyphens", header.GetName())
			}
		}
	case *api.ReadinessProbe_TcpSocket:
		checkPort(f.child("tcpSocket.port"), method.TcpSocket.GetPort())
	case *api.ReadinessProbe_Grpc:
		checkPort(f.child("grpc.port"), method.Grpc.GetPort())
	case *api.ReadinessProbe_Exec:
		f.child("exec.command").require(len(method.Exec.GetCommand()) > 0)
		each(f.child("exec.command"), method.Exec.GetCommand(), checkNotEmpty)
	default:
		f.errorf("needs httpGet, tcpSocket, grpc or exec")
	}
}
