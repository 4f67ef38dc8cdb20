package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"fairlead/test/adsclient"
	"fairlead/test/rig"
)

// localObject is an object that concerns only a few of the proxies.
type localObject struct {
	kind, group string
	// spec gives the object's nth version, and arrived says whether a client holds what follows from it.
	spec    func(n int) string
	arrived func(c *adsclient.Client, n int) bool
	// app is the label of the workloads that it concerns. Without one, it concerns all in its namespace.
	app string
}

func (o localObject) metrics() (cpu, sent metric) {
	return metric{o.kind + " edit, CPU", seconds}, metric{o.kind + " edit, sent to each proxy", bytes}
}

func comparePolicies(ctx context.Context, b *bench, s setup) error {
	s.protocol = adsclient.Delta
	// The first client is a Pod of the first Service, in the shared namespace. The second Service has no DestinationRule.
	own, called := b.mesh.services[0], b.mesh.services[1]
	imported := `"*/*"`
	if s.scoped {
		imported = `"./*"`
	}
	mentions := func(message proto.Message, text string) bool {
		encoded, err := proto.Marshal(message)
		return err == nil && strings.Contains(string(encoded), text)
	}
	objects := []localObject{{
		kind: "AuthorizationPolicy", group: "security", app: own.name,
		spec: func(n int) string {
			return fmt.Sprintf("{selector: {matchLabels: {app: %s}}, rules: [{from: [{source: {principals: [edit-%d]}}]}]}", own.name, n)
		},
		arrived: func(c *adsclient.Client, n int) bool {
			return mentions(c.Listener("virtualInbound"), fmt.Sprint("edit-", n))
		},
	}, {
		kind: "DestinationRule", group: "networking",
		spec: func(n int) string {
			return fmt.Sprintf("{host: %s, exportTo: [.], trafficPolicy: {connectionPool: {tcp: {connectTimeout: %ds}}}}", called.host, 100+n)
		},
		arrived: func(c *adsclient.Client, n int) bool {
			return c.Cluster(called.cluster).GetConnectTimeout().GetSeconds() == int64(100+n)
		},
	}, {
		kind: "Sidecar", group: "networking", app: own.name,
		spec: func(n int) string {
			return fmt.Sprintf("{workloadSelector: {labels: {app: %s}}, egress: [{hosts: [%s]}], outboundTrafficPolicy: {mode: %s}}",
				own.name, imported, []string{"REGISTRY_ONLY", "ALLOW_ANY"}[n%2])
		},
		arrived: func(c *adsclient.Client, n int) bool {
			return mentions(c.Listener("virtualOutbound"), "PassthroughCluster") == (n%2 == 1)
		},
	}}
	works := []work{connectWork}
	var targets []target
	for _, o := range objects {
		cpu, sent := o.metrics()
		works, targets = append(works, work{o.kind, o.measure}), append(targets, target{cpu, 10}, target{sent, 0})
	}
	return b.compare(ctx, s, works, targets)
}

// measure creates the object, and takes the mean cost of editing it. Fairlead must send other proxies nothing.
func (o localObject) measure(ctx context.Context, t *trial) (figures, error) {
	var concerned []*adsclient.Client
	for i, options := range t.fleet.options {
		if node := options.Node; node.Namespace == sharedNamespace && (o.app == "" || node.Labels["app"] == o.app) {
			concerned = append(concerned, t.fleet.clients[i])
		}
	}
	manifest := func(n int) string {
		return fmt.Sprintf("{apiVersion: %s.istio.io/v1, kind: %s, metadata: {name: local, namespace: %s}, spec: %s}", o.group, o.kind, sharedNamespace, o.spec(n))
	}
	write := func(n int) (cost, error) {
		return t.costOf(ctx, func() error {
			if err := t.mesh.cluster.Apply(ctx, manifest(n)); err != nil {
				return err
			}
			return rig.Poll(ctx, func() error {
				if slices.ContainsFunc(concerned, func(c *adsclient.Client) bool { return !o.arrived(c, n) }) {
					return fmt.Errorf("a client lacks version %d of the %s", n, o.kind)
				}
				return nil
			})
		})
	}
	t.mesh.undo = append(t.mesh.undo, func(ctx context.Context) error { return t.mesh.cluster.Delete(ctx, manifest(0)) })
	if _, err := write(0); err != nil {
		return nil, err
	}

	bystanders, stop := t.fleet.watch(func(c *adsclient.Client) bool { return !slices.Contains(concerned, c) })
	defer stop()
	var total cost
	count := 0
	for start := time.Now(); count == 0 || count < t.repeat && time.Since(start) < t.budget; count++ {
		spent, err := write(count + 1)
		if err != nil {
			return nil, err
		}
		total.cpu += spent.cpu
		total.bytes += spent.bytes
	}
	if reached := len(t.fleet.clients) - int(bystanders.waiting.Load()); reached > 0 && t.contender.name == t.ours.name {
		return nil, fmt.Errorf("%d proxies that the %s does not concern got a message", reached, o.kind)
	}
	cpu, sent := o.metrics()
	return figures{cpu: total.cpu.Seconds() / float64(count), sent: total.bytes / float64(count)}, nil
}
