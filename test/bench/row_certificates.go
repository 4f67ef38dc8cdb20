package main

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	securityapi "istio.io/api/security/v1alpha1"

	"fairlead/pkg/identity/keypair"
	"fairlead/test/adsclient"
)

var (
	certificateTime = metric{"Certificates signed a second", interval}
	certificateCPU  = metric{"Certificate, CPU", seconds}
)

// compareCertificates has every sidecar's agent start at once. The first server to run made the root that both use.
func compareCertificates(ctx context.Context, b *bench, s setup) error {
	// A trial ends by checking what its clients hold, so they connect afterwards.
	works := []work{{"certificates", requestCertificates}, {"connect", connectInWaves}}
	s.scoped, s.protocol = true, adsclient.Delta
	return b.compare(ctx, s, works, []target{{certificateTime, 1}, {certificateCPU, 0}})
}

func requestCertificates(ctx context.Context, t *trial) (figures, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048) // the agent's default
	if err != nil {
		return nil, err
	}
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		return nil, err
	}
	request := &securityapi.IstioCertificateRequest{
		Csr: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr})), ValidityDuration: int64(24 * time.Hour / time.Second),
	}
	if err := t.giveCredentials(ctx); err != nil {
		return nil, err
	}
	if _, err := t.settle(ctx); err != nil {
		return nil, err
	}
	var took time.Duration
	spent, err := t.costOf(ctx, func() error {
		start := time.Now()
		defer func() { took = time.Since(start) }()
		return inParallel(ctx, t.fleet.options, func(ctx context.Context, agent adsclient.Options) error {
			return requestCertificate(ctx, t.server.secureADS, agent, request)
		})
	})
	count := float64(len(t.fleet.options))
	return figures{certificateTime: took.Seconds() / count, certificateCPU: spent.cpu.Seconds() / count}, err
}

func requestCertificate(ctx context.Context, address string, agent adsclient.Options, request *securityapi.IstioCertificateRequest) error {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(credentials.NewTLS(agent.TLS)))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+agent.Token, "clusterid", "Kubernetes")
	response, err := securityapi.NewIstioCertificateServiceClient(conn).CreateCertificate(ctx, request, grpc.WaitForReady(true))
	if err != nil {
		return err
	}
	if len(response.GetCertChain()) == 0 {
		return errors.New("the answer has no certificate")
	}
	chain, err := keypair.Certificates([]byte(response.GetCertChain()[0]))
	if err != nil {
		return err
	}
	want := fmt.Sprintf("[spiffe://cluster.local/ns/%s/sa/%s]", agent.Node.Namespace, serviceAccount)
	if got := fmt.Sprint(chain[0].URIs); got != want {
		return fmt.Errorf("a certificate names %s, want %s", got, want)
	}
	_, err = chain[0].Verify(x509.VerifyOptions{Roots: agent.TLS.RootCAs})
	return err
}
