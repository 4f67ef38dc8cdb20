package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	"fairlead/pkg/envoy"
	"fairlead/pkg/mesh"
	"fairlead/pkg/model"
)

func newBootstrapCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "bootstrap", Short: "Print the bootstrap of a client", Args: cobra.NoArgs,
		Example: "  controlplane bootstrap envoy --role gateway > envoy.yaml",
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newEnvoyBootstrapCommand(), newGRPCBootstrapCommand(), newRenewCommand())
	return cmd
}

func newEnvoyBootstrapCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "envoy",
		Short: "Print the bootstrap of a stock Envoy: a gateway, a sidecar or a VM",
		Long:  "Print the bootstrap of a stock Envoy: a gateway, a sidecar or a VM.\n\n" + bundleHelp,
		Example: `  controlplane bootstrap envoy --role gateway --label istio=ingressgateway > envoy.yaml
  controlplane bootstrap envoy --namespace shop --name cart-1 --ip 10.0.0.7 --interception none > envoy.yaml
  controlplane bootstrap envoy --bundle /etc/fairlead --state-dir /var/lib/fairlead --xds-address mesh.example.com:15012 \
      --namespace shop --service-account cart --workload-group cart --ip 10.0.0.7`,
		Args: cobra.NoArgs,
	}
	client := addClientFlags(cmd)
	role := addChoiceFlag(cmd, "role", "", "what the proxy does", "sidecar", "gateway")
	interception := addChoiceFlag(cmd, "interception", "", "how a sidecar gets its workload's traffic", "redirect", "none")
	protocol := addChoiceFlag(cmd, "protocol", "", "form of ADS: incremental, or state of the world", "delta", "sotw")
	flags := cmd.Flags()
	flags.TextVar(&client.Admin, "admin-address", netip.MustParseAddrPort("127.0.0.1:15000"), "`address` of Envoy's admin interface; empty for none")
	flags.StringVar(&client.bundle.projectedToken, "projected-token", "", "`file` in which a Pod has its token, to use in place of a certificate")
	tlsFiles := flags.StringSlice("tls-file", nil, "certificate and key `files` that this Envoy has, and that Gateways and DestinationRules may name")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if role.value == "gateway" {
			client.Node.Role = model.Gateway
		}
		if interception.value == "none" {
			client.Node.Traits.Interception = model.InterceptNone
		}
		client.StateOfTheWorld, client.Node.Traits.Files = protocol.value == "sotw", model.ListOf(*tlsFiles...)
		if err := client.complete(cmd); err != nil {
			return err
		}
		messages := map[string]proto.Message{"envoy.yaml": client.Envoy()}
		for name, secret := range client.SecretFiles() {
			messages[name] = secret
		}
		files := map[string][]byte{}
		for name, message := range messages {
			text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
			if err != nil {
				return err
			}
			if files[name], err = yaml.JSONToYAML(text); err != nil {
				return err
			}
		}
		return client.bundle.deliver(cmd, "envoy.yaml", files)
	}
	return cmd
}

func newGRPCBootstrapCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "grpc",
		Short: "Print the bootstrap of a proxyless gRPC client or server",
		Long:  "Print the bootstrap of a proxyless gRPC client or server, for GRPC_XDS_BOOTSTRAP.\n\n" + bundleHelp,
		Example: `  controlplane bootstrap grpc --namespace shop > bootstrap.json
  GRPC_XDS_BOOTSTRAP=bootstrap.json ./client xds:///cart:8080`,
		Args: cobra.NoArgs,
	}
	client := addClientFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client.Node.Role = model.GRPC
		if err := client.complete(cmd); err != nil {
			return err
		}
		text, err := client.GRPC(mesh.GRPCServerPrefix)
		if err != nil {
			return err
		}
		return client.bundle.deliver(cmd, "grpc.json", map[string][]byte{"grpc.json": append(text, '\n')})
	}
	return cmd
}

// clientFlags are the flags that both kinds of bootstrap have.
type clientFlags struct {
	envoy.Bootstrap
	address, locality string
	ips               []string
	labels            map[string]string
	bundle            bundle
}

func addClientFlags(cmd *cobra.Command) *clientFlags {
	c, flags := &clientFlags{}, cmd.Flags()
	flags.StringVar(&c.address, "xds-address", "", "`host:port` of the control plane (default 127.0.0.1:15010, or 15012 with --bundle)")
	flags.StringVar(&c.Node.Name, "name", "", "name of the client, which is its Pod's if it has one (default: the host's name)")
	flags.StringVarP(&c.Node.Namespace, "namespace", "n", "default", "namespace of the client")
	flags.StringVar(&c.Node.ServiceAccount, "service-account", "", "service account of the client")
	flags.StringSliceVar(&c.ips, "ip", []string{"127.0.0.1"}, "addresses of the client")
	flags.StringToStringVarP(&c.labels, "label", "l", nil, "labels of the client, used while it has no Pod or WorkloadEntry")
	flags.StringVar((*string)(&c.Domain), "domain", "cluster.local", "DNS suffix of Kubernetes Services")
	flags.StringVar(&c.Node.Group, "workload-group", "", "WorkloadGroup in which a VM registers itself")
	flags.StringVar(&c.Node.Entry, "workload-entry", "", "hand-written WorkloadEntry that describes a VM")
	flags.StringVar(&c.Node.Network, "network", "", "network of a VM")
	flags.StringVar(&c.locality, "locality", "", "`region/zone/subzone` of a VM")
	cmd.MarkFlagsMutuallyExclusive("workload-group", "workload-entry")
	c.bundle.addFlags(cmd)
	return c
}

// complete checks the flags, fills in the bootstrap, and obtains the credentials of a bundle.
func (c *clientFlags) complete(cmd *cobra.Command) error {
	secure := c.bundle.dir != ""
	if c.address == "" {
		if c.address = "127.0.0.1:15010"; secure {
			c.address = "127.0.0.1:15012"
		}
	}
	host, portText, _ := net.SplitHostPort(c.address)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || host == "" {
		return fmt.Errorf("--xds-address %q is not host:port", c.address)
	}
	c.Host, c.Port = host, uint16(port)

	ips := make([]netip.Addr, len(c.ips))
	for i, text := range c.ips {
		if ips[i], err = netip.ParseAddr(text); err != nil {
			return fmt.Errorf("--ip: %w", err)
		}
	}
	hostname, _ := os.Hostname()
	node := &c.Node
	node.Name, node.IPs, node.Labels = cmp.Or(node.Name, hostname), model.ListOf(ips...), model.LabelsOf(c.labels)
	node.Locality = model.Optional[model.Locality]{Value: model.ParseLocality(c.locality), Set: c.locality != ""}
	switch {
	case len(ips) == 0:
		return errors.New("--ip must give at least one address")
	case node.Namespace == "" || strings.Contains(node.Name+node.Namespace+string(c.Domain), "~"):
		return errors.New("--namespace must not be empty, and no name may hold a ~")
	case node.Group != "" && !cmd.Flags().Changed("ip"):
		return errors.New("--workload-group needs --ip, the address at which others reach the VM")
	case secure:
		return c.bundle.prepare(cmd, &c.Bootstrap, c.address)
	case node.Group != "" || c.bundle.wantsTLS():
		return errors.New("registration and credentials need --bundle, since the plaintext port knows no identities")
	}
	return nil
}
