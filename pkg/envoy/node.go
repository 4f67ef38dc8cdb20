package envoy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"fairlead/pkg/model"
)

// Node is what a client says of itself when it connects, in Istio's terms. None of it is verified.
type Node struct {
	model.Proxy
	Network string
	// Group is the WorkloadGroup in which a VM asks to be registered.
	Group    string
	Locality model.Optional[model.Locality]
	// ReportsHealth says that an agent runs a readiness probe of its own.
	ReportsHealth bool
}

// The keys of a node's metadata. All but the last three are Istio's.
const (
	keyNamespace    = "NAMESPACE"
	keyAccount      = "SERVICE_ACCOUNT"
	keyIPs          = "INSTANCE_IPS"
	keyLabels       = "LABELS"
	keyNetwork      = "NETWORK"
	keyInterception = "INTERCEPTION_MODE"
	keyGenerator    = "GENERATOR"
	keyGroup        = "AUTO_REGISTER_GROUP"
	keyEntry        = "WORKLOAD_ENTRY"
	keyProxyConfig  = "PROXY_CONFIG"

	// keyCredentials is "none" for a gRPC process whose bootstrap has no certificate provider.
	keyCredentials = "CREDENTIALS"
	// keyWholeTables is "true" for an Envoy that should not be sent virtual hosts one by one.
	keyWholeTables = "WHOLE_ROUTE_TABLES"
	// keyFiles lists the certificate files that an Envoy without an agent has.
	keyFiles = "TLS_FILES"
)

var interceptions = []string{model.InterceptRedirect: "REDIRECT", model.InterceptTProxy: "TPROXY", model.InterceptNone: "NONE"}

// ParseNode reads the node of a stream, which may be a delta one and may be authenticated.
func ParseNode(node *corev3.Node, delta, authenticated bool) (Node, error) {
	parts := strings.Split(node.GetId(), "~")
	if len(parts) != 4 {
		return Node{}, fmt.Errorf("node ID %.200q is not <type>~<ip>~<name>.<namespace>~<namespace>.svc.<domain>", node.GetId())
	}
	fields := node.GetMetadata().GetFields()
	text := func(key string) string { return fields[key].GetStringValue() }
	domainNamespace, _, _ := strings.Cut(parts[3], ".")

	n := Node{Network: text(keyNetwork), Group: text(keyGroup)}
	n.Namespace, n.ServiceAccount, n.Entry = cmp.Or(text(keyNamespace), domainNamespace), text(keyAccount), text(keyEntry)
	n.Name = strings.TrimSuffix(parts[2], "."+n.Namespace)
	if n.Namespace == "" {
		return Node{}, fmt.Errorf("node %.200q names no namespace", node.GetId())
	}
	switch {
	case parts[0] == "router":
		n.Role = model.Gateway
	case parts[0] != "sidecar":
		return Node{}, fmt.Errorf("node type %.40q is not served; use sidecar or router", parts[0])
	case text(keyGenerator) == "grpc":
		n.Role = model.GRPC
	}
	if n.IPs = cmp.Or(parseIPs(text(keyIPs)), parseIPs(parts[1])); n.IPs.Empty() {
		return Node{}, fmt.Errorf("node %.200q has no valid IP address", node.GetId())
	}
	interception := slices.Index(interceptions, cmp.Or(text(keyInterception), "REDIRECT"))
	if interception < 0 {
		return Node{}, fmt.Errorf("%s %.40q is none of %s", keyInterception, text(keyInterception), strings.Join(interceptions, ", "))
	}

	labels := stringsOf(fields["STATIC_LABELS"])
	maps.Copy(labels, stringsOf(fields[keyLabels]))
	n.Labels, n.Ports = model.LabelsOf(labels), parsePodPorts(text("POD_PORTS"))
	if l := node.GetLocality(); l != nil {
		n.Locality = model.Some(model.Locality{Region: l.GetRegion(), Zone: l.GetZone(), Subzone: l.GetSubZone()})
	}

	// Istio's agent, and nothing else, always sends its settings.
	agent := fields[keyProxyConfig].GetStructValue()
	n.ReportsHealth = agent.GetFields()["readinessProbe"] != nil
	n.Traits = model.Traits{
		Interception: model.Interception(interception),
		IPv4:         slices.ContainsFunc(n.IPs.Items(), netip.Addr.Is4),
		IPv6:         slices.ContainsFunc(n.IPs.Items(), func(ip netip.Addr) bool { return ip.Is6() && !ip.IsLinkLocalUnicast() }),
		Unprivileged: text("UNPRIVILEGED_POD") == "true",
		NameTable:    text("DNS_CAPTURE") == "true",
		VirtualHosts: delta && takesVirtualHosts(node) && text(keyWholeTables) != "true",
		Files:        model.ListOf(strings.FieldsFunc(text(keyFiles), func(r rune) bool { return r == ',' })...),
		TrustedHops:  uint32(agent.GetFields()["gatewayTopology"].GetStructValue().GetFields()["numTrustedProxies"].GetNumberValue()),
	}
	switch {
	case text(keyCredentials) == "none":
	case agent != nil || n.Role == model.GRPC:
		n.Traits.Credentials = model.AgentCredentials
	case authenticated:
		n.Traits.Credentials = model.ADSCredentials
	}
	return n, nil
}

// takesVirtualHosts reports whether a client is an Envoy that is known to take virtual hosts over ADS.
func takesVirtualHosts(node *corev3.Node) bool {
	version := node.GetUserAgentBuildVersion().GetVersion()
	return node.GetUserAgentName() == "envoy" && (version.GetMajorNumber() > 1 || version.GetMinorNumber() >= 40)
}

func parseIPs(list string) model.List[netip.Addr] {
	var ips []netip.Addr
	for text := range strings.SplitSeq(list, ",") {
		if ip, err := netip.ParseAddr(strings.TrimSpace(text)); err == nil {
			ips = append(ips, ip.WithZone("").Unmap())
		}
	}
	return model.ListOf(ips...)
}

// parsePodPorts reads the ports that stand in for those of a Pod that is not known yet. They are only a hint.
func parsePodPorts(text string) model.List[model.NamedPort] {
	var listed []struct {
		Name          string
		ContainerPort uint16
	}
	if json.Unmarshal([]byte(text), &listed) != nil {
		return model.List[model.NamedPort]{}
	}
	var ports []model.NamedPort
	for _, port := range listed {
		ports = append(ports, model.NamedPort{Name: port.Name, Number: uint32(port.ContainerPort)})
	}
	return model.ListOf(ports...)
}

func stringsOf(value *structpb.Value) map[string]string {
	entries := map[string]string{}
	for key, field := range value.GetStructValue().GetFields() {
		entries[key] = field.GetStringValue()
	}
	return entries
}

// message is the inverse of [ParseNode], for a bootstrap.
func (n Node) message(domain model.Domain) *corev3.Node {
	labels := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for _, label := range n.Labels.Items() {
		labels.Fields[label.Key] = structpb.NewStringValue(label.Value)
	}
	kind, texts := "sidecar", map[string]string{
		keyNamespace: n.Namespace, keyAccount: n.ServiceAccount, keyNetwork: n.Network, keyGroup: n.Group, keyEntry: n.Entry,
		keyIPs: strings.Join(convertAll(n.IPs, netip.Addr.String), ","), keyFiles: strings.Join(n.Traits.Files.Items(), ","),
	}
	switch n.Role {
	case model.Sidecar:
		texts[keyInterception] = interceptions[n.Traits.Interception]
	case model.Gateway:
		kind = "router"
	case model.GRPC:
		if texts[keyGenerator] = "grpc"; n.Traits.Credentials == model.NoCredentials {
			texts[keyCredentials] = "none"
		}
	}
	node := &corev3.Node{
		Id:       fmt.Sprintf("%s~%s~%s.%s~%[4]s.svc.%s", kind, n.IPs.Items()[0], n.Name, n.Namespace, domain),
		Cluster:  n.Name + "." + n.Namespace,
		Metadata: &structpb.Struct{Fields: map[string]*structpb.Value{keyLabels: structpb.NewStructValue(labels)}},
	}
	for key, text := range texts {
		if text != "" {
			node.Metadata.Fields[key] = structpb.NewStringValue(text)
		}
	}
	if l := n.Locality; l.Set {
		node.Locality = &corev3.Locality{Region: l.Value.Region, Zone: l.Value.Zone, SubZone: l.Value.Subzone}
	}
	return node
}
