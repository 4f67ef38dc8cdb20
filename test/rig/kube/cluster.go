// Package kube starts a real Kubernetes API server for tests and the benchmark. It needs [rig.Main] or [rig.Isolate].
package kube

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"fairlead/test/rig"
)

// ServiceRange holds the cluster IPs. Nothing answers at them.
const ServiceRange = "10.96.0.0/16"

// Options says what a cluster starts with.
type Options struct {
	// WithoutIstioCRDs leaves them to [Cluster.InstallIstioCRDs].
	WithoutIstioCRDs bool
	// Controllers names those of kube-controller-manager to run, such as "endpointslice" or "garbagecollector".
	Controllers []string
	// APIServerFlags are further flags, named without their dashes.
	APIServerFlags map[string]string
}

// Cluster is etcd and kube-apiserver, with RBAC and service account tokens. Its clients are the administrator's and
// have no rate limit.
type Cluster struct {
	Config     *rest.Config
	Kubeconfig string // a file's path
	Client     kubernetes.Interface
	Dynamic    dynamic.Interface

	env         *envtest.Environment
	dir         string
	controllers *rig.Process
}

// Start returns a cluster that is ready for use.
func Start(options Options) (*Cluster, error) {
	if !rig.Isolated() {
		return nil, rig.ErrNotIsolated
	}
	log.SetLogger(log.Log.WithSink(log.NullLogSink{})) // envtest prints a stack trace if it has no logger after 30 s
	etcdPath, etcdErr := rig.KubePath("etcd")
	serverPath, serverErr := rig.KubePath("kube-apiserver")
	if err := errors.Join(etcdErr, serverErr); err != nil {
		return nil, err
	}
	server := &envtest.APIServer{Path: serverPath}
	flags := server.Configure().
		Set("advertise-address", rig.HostIP). // there is no default route to take it from
		Set("service-cluster-ip-range", ServiceRange)
	for name, value := range options.APIServerFlags {
		flags.Set(name, value)
	}
	dir, err := os.MkdirTemp("", "cluster")
	if err != nil {
		return nil, err
	}
	c := &Cluster{dir: dir, Kubeconfig: filepath.Join(dir, "kubeconfig"), env: &envtest.Environment{
		ControlPlane:             envtest.ControlPlane{APIServer: server, Etcd: &envtest.Etcd{Path: etcdPath}},
		UseExistingCluster:       new(false),
		ControlPlaneStartTimeout: rig.Patience,
		ControlPlaneStopTimeout:  rig.Patience,
	}}
	if err := c.start(options); err != nil {
		return nil, errors.Join(fmt.Errorf("start the API server: %w", err), c.Close())
	}
	return c, nil
}

func (c *Cluster) start(options Options) (err error) {
	if c.Config, err = c.env.Start(); err != nil {
		return err
	}
	c.Config.QPS = -1
	if c.Client, err = kubernetes.NewForConfig(c.Config); err != nil {
		return err
	}
	if c.Dynamic, err = dynamic.NewForConfig(c.Config); err != nil {
		return err
	}
	if err := os.WriteFile(c.Kubeconfig, c.env.KubeConfig, 0o600); err != nil {
		return err
	}
	if !options.WithoutIstioCRDs {
		if err := c.InstallIstioCRDs(); err != nil {
			return err
		}
	}
	if len(options.Controllers) == 0 {
		return nil
	}
	path, err := rig.KubePath("kube-controller-manager")
	if err != nil {
		return err
	}
	c.controllers, err = rig.StartProcess(exec.Command(path, "--kubeconfig", c.Kubeconfig, "--leader-elect=false",
		"--secure-port=0", "--controllers", strings.Join(options.Controllers, ",")))
	return err
}

// Run is [Start] for a test.
func Run(t testing.TB, options Options) *Cluster {
	t.Helper()
	c, err := Start(options)
	rig.Check(t, err)
	t.Cleanup(func() { rig.Check(t, c.Close()) })
	return c
}

var shared = sync.OnceValues(func() (*Cluster, error) { return Start(Options{}) })

// Shared returns one cluster, with Istio's CRDs, to all the tests of a package, which saves each of them seconds.
// It ends with the test binary.
func Shared(t testing.TB) *Cluster {
	t.Helper()
	c, err := shared()
	rig.Check(t, err)
	return c
}

// InstallIstioCRDs installs those of the pinned istio.io/api module and waits until they are served.
func (c *Cluster) InstallIstioCRDs() error {
	module, err := rig.ModuleDir("istio.io/api")
	if err != nil {
		return err
	}
	return c.InstallCRDs(filepath.Join(module, "kubernetes"))
}

// InstallCRDs installs the CRDs in a file or folder and waits until they are served.
func (c *Cluster) InstallCRDs(path string) error {
	_, err := envtest.InstallCRDs(c.Config, envtest.CRDInstallOptions{
		Paths: []string{path}, ErrorIfPathMissing: true, MaxTime: rig.Patience,
	})
	return err
}

// Close stops the cluster and removes its data.
func (c *Cluster) Close() error {
	if c.controllers != nil {
		c.controllers.Close()
	}
	return errors.Join(c.env.Stop(), os.RemoveAll(c.dir))
}
