package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"fairlead/test/adsclient"
)

const (
	tlsTargetSidecars = 15_000
	tlsTargetMemory   = 1.5e9
)

// measureTLS holds many authenticated streams open, and reports the server's memory.
func measureTLS(ctx context.Context, b *bench, s setup) error {
	if b.ours.command == nil {
		return nil
	}
	s.protocol, s.clients = adsclient.Delta, b.tlsSidecars
	measured, err := b.runTrial(ctx, b.ours, s, work{"connect over TLS", connectOverTLS}, routeWork)
	if err != nil {
		return err
	}
	var goal, result string
	if s.clients >= tlsTargetSidecars {
		goal, result = "under "+bytes.format(tlsTargetMemory), verdict(measured[memory] < tlsTargetMemory)
	}
	b.printTable("Over TLS: "+b.describe(s), []string{"Work", "Fairlead", "Target", "Result"}, [][]string{
		{memory.name, measured.cell(memory), goal, result},
		{routeCPU.name, measured.cell(routeCPU), "", ""},
		{routeDelay.name, measured.cell(routeDelay), "", ""},
	})
	return nil
}

func connectOverTLS(ctx context.Context, t *trial) (figures, error) {
	if err := t.giveCredentials(ctx); err != nil {
		return nil, err
	}
	for i, options := range t.fleet.options {
		t.fleet.clients[i] = adsclient.New(options)
	}
	for wave := range slices.Chunk(t.fleet.clients, scaleWave) {
		if err := connect(ctx, wave, t.server.secureADS); err != nil {
			return nil, err
		}
	}
	_, err := t.settle(ctx)
	return nil, err
}

// clientTLS trusts the mesh's root.
func (t *trial) clientTLS(ctx context.Context) (*tls.Config, error) {
	authority, err := t.mesh.core.CoreV1().Secrets(rootNamespace).Get(ctx, "istio-ca-secret", metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool(), ServerName: "istiod." + rootNamespace + ".svc"}
	if !config.RootCAs.AppendCertsFromPEM(authority.Data["ca-cert.pem"]) {
		return nil, errors.New("istio-ca-secret holds no root")
	}
	return config, nil
}

// giveCredentials puts in each client's options what the kubelet gives a Pod: the mesh's roots, and a token of its own.
func (t *trial) giveCredentials(ctx context.Context) error {
	config, err := t.clientTLS(ctx)
	if err != nil {
		return err
	}
	err = inParallel(ctx, t.mesh.namespaces, func(ctx context.Context, namespace string) error {
		return t.mesh.cluster.Apply(ctx, fmt.Sprintf("{apiVersion: v1, kind: ServiceAccount, metadata: {name: %s, namespace: %s}}", serviceAccount, namespace))
	})
	if err != nil {
		return err
	}
	return inParallel(ctx, t.fleet.eachOptions(), func(ctx context.Context, o *adsclient.Options) (err error) {
		o.TLS = config
		o.Token, err = t.mesh.cluster.Token(ctx, o.Node.Namespace, serviceAccount, "istio-ca")
		return err
	})
}

func (f *fleet) eachOptions() []*adsclient.Options {
	each := make([]*adsclient.Options, len(f.options))
	for i := range f.options {
		each[i] = &f.options[i]
	}
	return each
}
