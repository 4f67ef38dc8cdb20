package envoy

import (
	"net/netip"

	"fairlead/pkg/model"
	"fairlead/proto/nds"
)

// NameTable builds part of the table from which Istio's agent answers DNS queries. Parts can be concatenated.
func NameTable(entries model.List[model.DNSEntry]) *nds.NameTable {
	table := &nds.NameTable{Table: map[string]*nds.NameTable_NameInfo{}}
	for _, entry := range entries.Items() {
		info := &nds.NameTable_NameInfo{Ips: convertAll(entry.IPs, netip.Addr.String), Registry: "External"}
		if entry.Name != "" {
			info.Registry, info.Shortname, info.Namespace = "Kubernetes", entry.Name, entry.Namespace
		}
		table.Table[string(entry.Host)] = info
	}
	return table
}
