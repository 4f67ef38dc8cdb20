package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/test/adsclient"
	"fairlead/test/rig"
)

const (
	ingressTargetHosts = 3000
	ingressBackends    = 10 // the Services that the hosts share
	gatewayURL         = "http://127.0.0.1:80/"
	// These pace the requests to a host that is about to exist, and to those that do.
	newHostPause, oldHostPause = 2 * time.Millisecond, 10 * time.Millisecond
)

var (
	hostDelay = metric{"New Ingress host: to the first 200, median", seconds}
	hostCPU   = metric{"New Ingress host: server CPU", seconds}
)

// Automatic mutual TLS would make istiod's clusters name an agent, which a stock Envoy does not have.
const ingressSettings = `
{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: istio}, spec: {controller: istio.io/ingress-controller}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system}, data: {mesh: "enableAutoMtls: false"}}
`

// withoutIstioFilters has istiod leave out the filters that only Istio's build of Envoy has.
var withoutIstioFilters = []string{"PILOT_ENABLE_METADATA_EXCHANGE=false", "PILOT_ENABLE_ALPN_FILTER=false"}

// compareIngress adds hosts to a real gateway that has many, while requests go to the others.
func compareIngress(ctx context.Context, b *bench, _ setup) (err error) {
	for _, s := range b.mesh.services[:ingressBackends] {
		for _, p := range s.pods {
			listener, err := net.Listen("tcp", p.address())
			if err != nil {
				return err
			}
			defer rig.ServeHTTP(s.host, listener).Close()
		}
	}
	if err := b.mesh.cluster.Apply(ctx, ingressSettings); err != nil {
		return err
	}
	defer func() {
		all := b.mesh.core.NetworkingV1().Ingresses(sharedNamespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
		err = errors.Join(err, all, b.mesh.cluster.Delete(ctx, ingressSettings))
	}()
	b.log.Info("creating Ingresses", "hosts", b.hosts)
	numbers := make([]int, b.hosts)
	for i := range numbers {
		numbers[i] = i
	}
	if err := inParallel(ctx, numbers, b.mesh.createIngress); err != nil {
		return err
	}

	g := &gatewayTrial{bench: b, next: b.hosts}
	var ours figures
	if b.ours.command != nil {
		if ours, err = g.run(ctx, b.ours); err != nil {
			return err
		}
	}
	if len(b.istiods) == 0 {
		g.print("istiod", ours, nil, 0)
	}
	for _, c := range b.istiods {
		command := c.command
		c.command = func(kubeconfig, ip string) *exec.Cmd {
			cmd := command(kubeconfig, ip)
			cmd.Env = append(cmd.Env, withoutIstioFilters...)
			return cmd
		}
		theirs, err := g.run(ctx, c)
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		var factor float64
		if c.name == "istiod" && b.hosts >= ingressTargetHosts { // The target is set against its defaults.
			factor = 3
		}
		g.print(c.name, ours, theirs, factor)
	}
	return nil
}

func ingressHost(i int) string { return fmt.Sprintf("host-%d.example.test", i) }

func (m *mesh) createIngress(ctx context.Context, i int) error {
	backend := networkingv1.IngressBackend{Service: &networkingv1.IngressServiceBackend{
		Name: m.services[i%ingressBackends].name, Port: networkingv1.ServiceBackendPort{Number: servicePort},
	}}
	paths := []networkingv1.HTTPIngressPath{{Path: "/", PathType: new(networkingv1.PathTypePrefix), Backend: backend}}
	_, err := m.core.NetworkingV1().Ingresses(sharedNamespace).Create(ctx, &networkingv1.Ingress{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("host-", i)},
		Spec: networkingv1.IngressSpec{IngressClassName: new("istio"), Rules: []networkingv1.IngressRule{{
			Host: ingressHost(i), IngressRuleValue: networkingv1.IngressRuleValue{HTTP: &networkingv1.HTTPIngressRuleValue{Paths: paths}},
		}}},
	}, metav1.CreateOptions{})
	return err
}

// gatewayTrial gives each server a new gateway, and new hosts to add.
type gatewayTrial struct {
	*bench
	next   int
	client http.Client
}

func (g *gatewayTrial) print(rival string, ours, theirs figures, factor float64) {
	g.printTable(fmt.Sprintf("Against %s: a real Envoy gateway with %d Ingress hosts, and no failed request", rival, g.hosts),
		[]string{"Work", rival, "Fairlead", "Ratio", "Target", "Result"}, comparisonRows(ours, theirs, []target{{hostDelay, factor}, {hostCPU, 0}}))
}

func (g *gatewayTrial) run(ctx context.Context, c contender) (_ figures, err error) {
	server, err := c.start(g.mesh.cluster.Kubeconfig, 0)
	if err != nil {
		return nil, err
	}
	defer server.Close()
	node := adsclient.Node{Gateway: true, Name: "gateway", Namespace: rootNamespace, Labels: map[string]string{"istio": "ingressgateway"}}
	bootstrap, err := sidecarBootstrap(node, adsclient.Delta, server.ads)
	if err != nil {
		return nil, err
	}
	envoy, err := rig.StartEnvoy(rig.EnvoyOptions{Bootstrap: bootstrap, Args: []string{"--log-level", "warning"}})
	if err != nil {
		return nil, err
	}
	defer envoy.Close()
	g.client = http.Client{Transport: &http.Transport{}, Timeout: rig.Patience}
	defer g.client.CloseIdleConnections()
	if err := envoy.Await(func() error { return g.call(g.hosts - 1) }); err != nil {
		return nil, err
	}

	loading, stop := context.WithCancel(ctx)
	failure := make(chan error, 1)
	go func() { failure <- g.load(loading) }()
	measured, err := g.addHosts(ctx, &trial{server: server, fleet: &fleet{}})
	stop()
	rejected, statsErr := envoy.Rejected()
	if rejected > 0 {
		statsErr = fmt.Errorf("the gateway rejected %d updates:\n%s", rejected, envoy.Tail())
	}
	return measured, errors.Join(err, <-failure, statsErr)
}

// call checks that a host leads to its backend.
func (g *gatewayTrial) call(i int) error {
	request, err := http.NewRequest(http.MethodGet, gatewayURL, http.NoBody)
	if err != nil {
		return err
	}
	request.Host = ingressHost(i)
	echo, err := rig.Send(&g.client, request)
	if err == nil && echo.Backend != g.mesh.services[i%ingressBackends].host {
		err = fmt.Errorf("a request for %s reached %q", request.Host, echo.Backend)
	}
	return err
}

// load calls the first hosts in turn until ctx ends or a request fails.
func (g *gatewayTrial) load(ctx context.Context) error {
	for i := 0; sleep(ctx, oldHostPause) == nil; i++ {
		if err := g.call(i % g.hosts); err != nil {
			return fmt.Errorf("a request to an existing host failed: %w", err)
		}
	}
	return nil
}

func (g *gatewayTrial) addHosts(ctx context.Context, t *trial) (figures, error) {
	before, err := t.settle(ctx)
	if err != nil {
		return nil, err
	}
	var delays []time.Duration
	var after time.Duration
	for range g.repeat {
		start := time.Now()
		if err := g.mesh.createIngress(ctx, g.next); err != nil {
			return nil, err
		}
		for err := g.call(g.next); err != nil; err = g.call(g.next) {
			if sleep(ctx, newHostPause) != nil || time.Since(start) > rig.Patience {
				return nil, err
			}
		}
		g.next, delays = g.next+1, append(delays, time.Since(start))
		if after, err = t.settle(ctx); err != nil {
			return nil, err
		}
	}
	slices.Sort(delays)
	return figures{hostDelay: delays[len(delays)/2].Seconds(), hostCPU: (after - before).Seconds() / float64(len(delays))}, nil
}
