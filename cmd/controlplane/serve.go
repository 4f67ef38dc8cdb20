package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"fairlead/pkg/server"
)

func newServeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the control plane",
		Long: `Run the control plane on a folder of files, on the cluster of a kubeconfig, or with neither flag, in its own cluster.

An empty address turns its port off. With --config-dir, every port but the TLS one defaults to loopback.`,
		Example: `  controlplane serve --config-dir examples/quickstart --state-dir /var/lib/fairlead
  controlplane serve --kubeconfig ~/.kube/config --controllers='*,-status'`,
		Args: cobra.NoArgs,
	}
	o := server.DefaultOptions()
	var kubeconfig string
	var level slog.Level

	flags := cmd.Flags()
	flags.StringVar(&o.ConfigDir, "config-dir", "", "`folder` of YAML and JSON files to serve, without Kubernetes")
	flags.StringVar(&o.StateDir, "state-dir", "", "`folder` that keeps the CA, registered VMs and status; without it they are lost on exit")
	flags.StringVar(&kubeconfig, "kubeconfig", "", "`file` that names the cluster to serve")
	cmd.MarkFlagsMutuallyExclusive("config-dir", "kubeconfig")

	flags.StringVar(&o.Namespace, "namespace", o.Namespace, "the control plane's namespace, which has the mesh's settings and CA")
	flags.StringVar(&o.Revision, "revision", o.Revision, "Istio revision to act as")
	flags.StringVar((*string)(&o.Domain), "domain", string(o.Domain), "DNS suffix of Kubernetes Services")
	flags.StringVar(&o.ClusterID, "cluster-id", o.ClusterID, "name by which proxies know this cluster")
	flags.StringVar(&o.Controllers, "controllers", o.Controllers, "controllers to run, as *, name or -name: "+strings.Join(server.Controllers, ", "))
	flags.BoolVar(&o.LeaderElect, "leader-elect", o.LeaderElect, "compete for a Lease before running the controllers that need one writer")

	local := server.LocalAddresses()
	addresses := []struct {
		flag, serves string
		value        *string
		local        string
	}{
		{"xds-address", "ADS in plaintext, with no authentication", &o.Addresses.XDS, local.XDS},
		{"secure-xds-address", "ADS and the CA over TLS", &o.Addresses.SecureXDS, local.SecureXDS},
		{"webhook-address", "the validating webhook", &o.Addresses.Webhook, local.Webhook},
		{"monitoring-address", "/metrics, /version and /debug", &o.Addresses.Monitoring, local.Monitoring},
		{"health-address", "/ready and /healthz", &o.Addresses.Health, local.Health},
	}
	for _, a := range addresses {
		flags.StringVar(a.value, a.flag, *a.value, "where to serve "+a.serves)
	}
	flags.StringSliceVar(&o.ServerNames, "server-name", nil, "further DNS names or IP addresses for the serving certificate")
	flags.DurationVar(&o.CertificateLifetime, "certificate-lifetime", o.CertificateLifetime,
		"lifetime of the certificates of proxies without an agent")
	flags.BoolVar(&o.WebhookPolicyFromManifest, "webhook-policy-from-manifest", false, "write only the webhook's caBundle, never its failurePolicy")

	flags.IntVar(&o.StreamsPerSecond, "streams-per-second", o.StreamsPerSecond, "most new ADS streams in a second")
	flags.IntVar(&o.MaxBuilding, "max-first-builds", o.MaxBuilding, "most streams whose first configuration is being built")
	flags.DurationVar(&o.MaxConnectionAge, "max-connection-age", o.MaxConnectionAge, "age at which a proxy is asked to reconnect; 0 for never")
	flags.DurationVar(&o.ResponseTimeout, "response-timeout", o.ResponseTimeout, "how long a proxy may leave a response unanswered")

	flags.DurationVar(&o.VMs.GracePeriod, "vm-grace-period", o.VMs.GracePeriod, "how long a disconnected VM stays in service")
	flags.DurationVar(&o.VMs.OrphanPeriod, "vm-orphan-period", o.VMs.OrphanPeriod, "how long the VMs of a dead replica stay in service")
	flags.Float64Var(&o.VMs.DeleteRate, "vm-delete-rate", o.VMs.DeleteRate, "most WorkloadEntries deleted in a second")
	flags.TextVar(&level, "log-level", level, "`level` of the least message to log: debug, info, warn or error")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		switch {
		case o.ConfigDir != "":
			for _, a := range addresses {
				if !flags.Changed(a.flag) {
					*a.value = a.local
				}
			}
		case o.StateDir != "":
			return errors.New("--state-dir goes with --config-dir; on Kubernetes, the API server keeps the state")
		default:
			if o.Kubernetes, err = kubernetesConfig(kubeconfig); err != nil {
				return err
			}
		}
		if o.StreamsPerSecond <= 0 || o.MaxBuilding <= 0 || o.ResponseTimeout <= 0 || o.CertificateLifetime <= 0 || o.VMs.DeleteRate <= 0 {
			return errors.New("rates, limits, timeouts and lifetimes must be above zero")
		}
		o.Version, o.Log = version(), slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
		klog.SetSlogLogger(o.Log)
		if os.Getenv("GOGC") == "" {
			// The heap is mostly long-lived and a push allocates little, so collecting sooner costs next to nothing.
			debug.SetGCPercent(50)
		}
		s, err := server.New(o)
		if err != nil {
			return err
		}
		return s.Run(cmd.Context())
	}
	return cmd
}

// kubernetesConfig reads a kubeconfig or, given none, the settings that a Pod has.
func kubernetesConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig != "" {
		return clientcmd.BuildConfigFromFlags("", kubeconfig)
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return nil, fmt.Errorf("outside a cluster, give --config-dir or --kubeconfig: %w", err)
	}
	return config, nil
}
