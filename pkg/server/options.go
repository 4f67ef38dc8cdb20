package server

import (
	"log/slog"
	"time"

	"k8s.io/client-go/rest"

	"fairlead/pkg/identity/rootcert"
	"fairlead/pkg/ingress/address"
	"fairlead/pkg/model"
	"fairlead/pkg/object"
	"fairlead/pkg/status"
	"fairlead/pkg/validation"
	"fairlead/pkg/validation/webhook"
	"fairlead/pkg/workloadentry"
)

// DefaultRevision is the revision whose names have no suffix.
const DefaultRevision = "default"

// Controllers lists the names that [Options.Controllers] may use.
var Controllers = []string{address.Name, rootcert.Name, status.Name, webhook.Name, workloadentry.Name}

// Options configure a server. Start from [DefaultOptions].
type Options struct {
	// Exactly one of Kubernetes and ConfigDir is set.
	Kubernetes *rest.Config
	ConfigDir  string
	// StateDir keeps what a stand-alone server writes. Without it, that lasts as long as the process.
	StateDir string

	Namespace string
	Revision  string
	Domain    model.Domain
	ClusterID string
	// Controllers is a list such as "*,-status".
	Controllers string
	LeaderElect bool

	Addresses Addresses
	// ServerNames are put in the serving certificates, beside Istio's names and loopback.
	ServerNames []string
	// CertificateLifetime is that of the certificates which proxies without an agent are sent.
	CertificateLifetime time.Duration
	// WebhookPolicyFromManifest leaves each webhook's failurePolicy alone.
	WebhookPolicyFromManifest bool

	StreamsPerSecond int
	MaxBuilding      int
	// MaxConnectionAge spreads proxies over new replicas. Zero turns it off.
	MaxConnectionAge time.Duration
	// Patience and ResponseTimeout are as in xds.Options.
	Patience, ResponseTimeout time.Duration

	// VMs has the timing of auto-registration. The server fills in the rest.
	VMs workloadentry.Options

	Version string
	Log     *slog.Logger
}

// Addresses are where a server listens. An empty one is turned off.
type Addresses struct {
	XDS, SecureXDS, Webhook, Monitoring, Health string
}

// DefaultOptions returns the defaults on Kubernetes. Stand-alone, use [LocalAddresses] too.
func DefaultOptions() Options {
	return Options{
		Namespace: "istio-system", Revision: DefaultRevision, Domain: "cluster.local", ClusterID: "Kubernetes",
		Controllers: "*", LeaderElect: true,
		Addresses:           Addresses{XDS: "127.0.0.1:15010", SecureXDS: ":15012", Webhook: ":15017", Monitoring: ":15014", Health: ":8080"},
		CertificateLifetime: 24 * time.Hour,
		StreamsPerSecond:    2000, MaxBuilding: 64, MaxConnectionAge: 30 * time.Minute,
		Patience: 5 * time.Second, ResponseTimeout: 2 * time.Minute,
		VMs: workloadentry.Options{
			GracePeriod: workloadentry.DefaultGracePeriod, OrphanPeriod: workloadentry.DefaultOrphanPeriod,
			DeleteRate: workloadentry.DefaultDeleteRate,
		},
		Version: "unknown", Log: slog.New(slog.DiscardHandler),
	}
}

// LocalAddresses are the defaults of a stand-alone server: only the port that authenticates is open to others.
func LocalAddresses() Addresses {
	return Addresses{XDS: "127.0.0.1:15010", SecureXDS: ":15012", Webhook: "127.0.0.1:15017", Monitoring: "127.0.0.1:15014", Health: "127.0.0.1:8080"}
}

// revisioned returns the name that Istio gives a thing of this revision.
func (o *Options) revisioned(name string) string {
	if o.Revision == DefaultRevision {
		return name
	}
	return name + "-" + o.Revision
}

func (o *Options) meshConfig() model.Ref {
	return object.ConfigMap.Ref(o.Namespace, o.revisioned(validation.DefaultMeshConfigName))
}
