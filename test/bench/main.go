// Command bench measures Fairlead, and istiod beside it, as black boxes. docs/benchmark.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"fairlead/test/adsclient"
	"fairlead/test/rig"
	"fairlead/test/rig/kube"
)

// experiment prints rows beyond the main table. To add one, write its file and list it here.
type experiment struct {
	name string
	run  func(context.Context, *bench, setup) error
}

var experiments = []experiment{
	{"sotw", compareSotW},
	{"policy", comparePolicies},
	{"grpc", compareGRPC},
	{"reconnect", measureReconnect},
	{"tls", measureTLS},
	{"certificates", compareCertificates},
	{"vms", measureVMs},
	{"validation", measureValidation},
	{"ingress", compareIngress},
	{"scale", measureScale}, // last, because it leaves the mesh larger
}

// settings are the flags.
type settings struct {
	fairlead, istiod   string
	istiodEnv          []string
	servers            []string
	meshes, rows       []string
	mainProtocol       adsclient.Protocol
	services, sidecars int
	tlsSidecars        int
	vms, hosts         int
	repeat             int
	budget, churn      time.Duration
}

func (s settings) setupOf(mesh string) setup {
	return setup{scoped: mesh == "scoped", protocol: s.mainProtocol, clients: s.sidecars}
}

// bench is what all measurements of a run share.
type bench struct {
	settings
	mesh    *mesh
	ours    contender
	istiods []contender
	out     io.Writer
	log     *slog.Logger
}

func main() {
	s, err := parseFlags(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	// The sidecars' collector would otherwise take CPU from the server that they measure.
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(8 << 30)
	os.Exit(rig.Isolate(func() int {
		if err := run(context.Background(), s, os.Stdout, slog.New(slog.NewTextHandler(os.Stderr, nil))); err != nil {
			fmt.Fprintln(os.Stderr, "bench:", err)
			return 1
		}
		return 0
	}))
}

func parseFlags(args []string) (settings, error) {
	var s settings
	var rows []string
	for _, w := range mainWorks {
		rows = append(rows, w.name)
	}
	for _, e := range experiments {
		rows = append(rows, e.name)
	}
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.StringVar(&s.fairlead, "fairlead", "", "`path` of a controlplane binary (default: build it)")
	flags.StringVar(&s.istiod, "istiod", "", "`path` of istiod's binary, pilot-discovery (default: no second column)")
	flags.Func("istiod-env", "a further `NAME=value` for istiod; may be repeated", func(value string) error {
		s.istiodEnv = append(s.istiodEnv, value)
		return nil
	})
	choices(flags, &s.servers, "servers", "fairlead", "istiod", "istiod-tuned")
	choices(flags, &s.meshes, "mesh", "open", "scoped")
	choices(flags, &s.rows, "rows", rows...)
	flags.Func("protocol", "of the main table's clients: delta (default), sotw or grpc", func(value string) error {
		for _, s.mainProtocol = range []adsclient.Protocol{adsclient.Delta, adsclient.SotW, adsclient.GRPC} {
			if s.mainProtocol.String() == value {
				return nil
			}
		}
		return errors.New("unknown protocol")
	})
	flags.IntVar(&s.services, "services", 1000, "the number of Services")
	flags.IntVar(&s.sidecars, "sidecars", 2000, "the number of clients")
	flags.IntVar(&s.tlsSidecars, "tls-sidecars", tlsTargetSidecars, "the number of clients in the tls row")
	flags.IntVar(&s.vms, "vms", 2000, "the number of VMs that register at once")
	flags.IntVar(&s.hosts, "hosts", ingressTargetHosts, "the number of Ingress hosts on the gateway")
	flags.IntVar(&s.repeat, "repeat", 10, "how often to make each change")
	flags.DurationVar(&s.budget, "budget", 10*time.Second, "start no further repetition of a change after this time")
	flags.DurationVar(&s.churn, "churn", 15*time.Second, "how long churn lasts")
	err := flags.Parse(args)
	switch {
	case err != nil:
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case s.services < grpcTargets || s.services > maxServices:
		err = fmt.Errorf("-services must be from %d to %d", grpcTargets, maxServices)
	case slices.Contains(s.rows, "scale") && s.services*scaleFactor > maxServices:
		err = fmt.Errorf("the scale row needs -services of at most %d", maxServices/scaleFactor)
	case s.sidecars < 1 || s.tlsSidecars < 1 || s.vms < 1 || s.hosts < 1 || s.repeat < 1 || s.churn < churnInterval:
		err = fmt.Errorf("-sidecars, -tls-sidecars, -vms, -hosts and -repeat must be at least 1, and -churn at least %s", churnInterval)
	case s.istiod == "" && !slices.Contains(s.servers, "fairlead"):
		err = errors.New("-servers names only istiod, but -istiod is not set")
	}
	return s, err
}

// choices defines a flag that picks some of the options, by default all.
func choices(flags *flag.FlagSet, chosen *[]string, name string, options ...string) {
	*chosen = options
	flags.Func(name, "a `list` out of "+strings.Join(options, ",")+" (default all)", func(value string) error {
		*chosen = strings.Split(value, ",")
		for _, choice := range *chosen {
			if !slices.Contains(options, choice) {
				return fmt.Errorf("unknown choice %q", choice)
			}
		}
		return nil
	})
}

func run(ctx context.Context, s settings, out io.Writer, log *slog.Logger) (err error) {
	b := &bench{settings: s, out: out, log: log}
	if err := b.findContenders(); err != nil {
		return err
	}
	if err := captureServiceTraffic(); err != nil {
		return err
	}
	cluster, err := kube.Start(kube.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	log.Info("creating the mesh", "services", s.services)
	if b.mesh, err = newMesh(ctx, cluster, s.services); err != nil {
		return err
	}

	for _, name := range s.meshes {
		if err := compareMain(ctx, b, s.setupOf(name)); err != nil {
			return err
		}
	}
	for _, e := range experiments {
		if !slices.Contains(s.rows, e.name) {
			continue
		}
		if err := e.run(ctx, b, s.setupOf(s.meshes[0])); err != nil {
			return fmt.Errorf("%s: %w", e.name, err)
		}
	}
	return nil
}
