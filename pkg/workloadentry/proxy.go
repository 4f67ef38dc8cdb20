package workloadentry

import (
	"net/netip"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// Proxy is what a VM's proxy says of itself, and what was proved of it.
type Proxy struct {
	// Identity is the verified identity, or zero.
	Identity  model.Identity
	Namespace string
	// Group names the WorkloadGroup to register in.
	Group string
	// EntryName names a hand-written WorkloadEntry. It counts only if Group is empty.
	EntryName string
	// IPs are the VM's addresses. The entry gets the first.
	IPs     []netip.Addr
	Network string
	Labels  map[string]string
	// Locality, as "region/zone/subzone", overrides the group's unless it is nil.
	Locality *string
	// HasReadinessProbe says that the proxy reports on a probe of its own, as pilot-agent does.
	HasReadinessProbe bool
	// RunsGroupProbe says that the proxy will run the group's probe, if that has one: see [Connection.Probe].
	RunsGroupProbe bool
}

func (p *Proxy) groupRef() model.Ref { return object.WorkloadGroup.Ref(p.Namespace, p.Group) }

// entryRef names the proxy's entry, once it has checked all that can be checked of a proxy alone.
func (p *Proxy) entryRef() (model.Ref, error) {
	if p.Identity == (model.Identity{}) {
		return model.Ref{}, status.Error(codes.Unauthenticated, "a WorkloadEntry needs a verified identity: connect over TLS, with a token or a mesh certificate")
	}
	if p.Identity.Namespace != p.Namespace {
		return model.Ref{}, status.Errorf(codes.PermissionDenied, "%s may not have a WorkloadEntry in namespace %q", p.Identity, p.Namespace)
	}
	name := p.EntryName
	if p.Group != "" {
		if err := p.checkRegistration(); err != nil {
			return model.Ref{}, err
		}
		name = p.generatedName()
	}
	if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 {
		return model.Ref{}, status.Errorf(codes.InvalidArgument, "%q cannot name a WorkloadEntry: %s", name, faults[0])
	}
	return object.WorkloadEntry.Ref(p.Namespace, name), nil
}

func (p *Proxy) checkRegistration() error {
	if len(p.IPs) == 0 {
		return status.Error(codes.InvalidArgument, "a VM needs an IP address to register")
	}
	// Link-local addresses would aim other proxies at services of their own hosts, such as a cloud's metadata.
	if ip := p.ip(); ip.Zone() != "" || !ip.IsGlobalUnicast() && !ip.IsLoopback() {
		return status.Errorf(codes.InvalidArgument, "%s cannot be the address of a VM", ip)
	}
	if faults := metavalidation.ValidateLabels(p.Labels, field.NewPath("labels")); len(faults) > 0 {
		return status.Error(codes.InvalidArgument, faults[0].Error())
	}
	return nil
}

func (p *Proxy) ip() netip.Addr { return p.IPs[0].Unmap() }

// generatedName is istiod's, so that a VM keeps its entry when it moves between the two.
func (p *Proxy) generatedName() string {
	name := p.Group + "-" + strings.ReplaceAll(p.ip().String(), ":", "-")
	if p.Network != "" {
		name += "-" + p.Network
	}
	name = name[max(0, len(name)-validation.DNS1123SubdomainMaxLength):]
	if strings.HasSuffix(name, "--") && p.Network == "" {
		name += "0" // An address that ends in "::".
	}
	return strings.TrimLeft(name, "-.")
}
