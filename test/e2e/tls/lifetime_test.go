package tls_test

import (
	"context"
	"crypto/tls"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"fairlead/pkg/xds"
	"fairlead/test/adsclient"
	"fairlead/test/rig"
	"fairlead/test/site"
)

// underLoad repeats a call until stop is called, and fails the test if it ever fails.
func underLoad(t *testing.T, call func() error) (stop func()) {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	var running sync.WaitGroup
	running.Go(func() {
		for n := 1; ctx.Err() == nil; n++ {
			if err := call(); err != nil {
				t.Errorf("request %d failed: %v", n, err)
				return
			}
			time.Sleep(5 * time.Millisecond)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// awaitCertificates waits until each Envoy has been sent more workload certificates.
func awaitCertificates(t *testing.T, more int, envoys ...*rig.Envoy) {
	t.Helper()
	const updates = `^sds\.default\.update_success$`
	var before []int
	for _, envoy := range envoys {
		before = append(before, count(t, envoy, updates))
	}
	for i, envoy := range envoys {
		rig.Eventually(t, func() error {
			return equal("enough new certificates", count(t, envoy, updates) >= before[i]+more, true)
		})
	}
}

func TestCertificatesRotateUnderLoad(t *testing.T) {
	t.Parallel()
	p := newPair(t, site.Directory(t, "--certificate-lifetime", "8s"))
	// With a connection for each request, every one of them checks both certificates.
	p.Put(t, "rule", `
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: cart, namespace: shop}
spec: {host: cart, trafficPolicy: {connectionPool: {http: {maxRequestsPerConnection: 1}}}}
`)
	rig.Eventually(t, func() error { return p.call(p.web.identity()) })
	stop := underLoad(t, func() error { return p.call(p.web.identity()) })
	awaitCertificates(t, 3, p.web.envoy, p.cart.envoy) // By then the first has expired.
	stop()
	rig.Check(t, equal("retries and failed handshakes", count(t, p.web.envoy, `cart.*(upstream_rq_retry|upstream_cx_connect_fail)$`), 0))
	p.RequireNoNACK(t)
}

func TestBundleOutlivesItsToken(t *testing.T) {
	t.Parallel()
	s := site.Directory(t)
	w, bundle, tokenFile := newWorkload(t, "web"), t.TempDir(), filepath.Join(t.TempDir(), "token")
	flags := slices.Concat([]string{"bootstrap", "envoy", "--xds-address", s.SecureXDS, "--bundle", bundle}, w.flags())
	enroll := append(slices.Clip(flags), "--token-file", tokenFile, "--root-cert", filepath.Join(s.StateDir, "root-cert.pem"))
	var first caller
	rig.Eventually(t, func() error { // On a busy machine, so short a token may expire unused.
		first = callerWithToken(t, s, "shop", "web", "--lifetime", "3s")
		return errors.Join(os.WriteFile(tokenFile, []byte(first.token), 0o600), rig.ControlPlaneCommand(t, enroll...).Run())
	})
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(bundle, name))
		rig.Check(t, err)
		return string(text)
	}
	envoy := site.Envoy(t, w.Pod, read("envoy.yaml"))
	rig.Eventually(t, func() error {
		_, err := first.secrets(t, adsclient.Node{Namespace: "shop"}, "default")
		return equal("the answer to the token", status.Code(err), codes.Unauthenticated)
	})
	requireDiscretion(t, s, first.token)

	enrolled := read("client.pem")
	rig.Check(t, equal("failure of the expired token", rig.ControlPlaneCommand(t, enroll...).Run() != nil, true))
	rig.Check(t, equal("an untouched credential", read("client.pem") == enrolled, true))
	const reloads = `xds-grpc.*ssl_context_update_by_sds`
	before := count(t, envoy, reloads)
	site.Command(t, flags...)
	rig.Check(t, equal("a renewed credential", read("client.pem") != enrolled, true))
	rig.Eventually(t, func() error {
		return equal("Envoy's use of the renewed credential", count(t, envoy, reloads) > before, true)
	})

	s.Stop(syscall.SIGTERM)
	s.Put(t, "cart", service("cart", cartIP, httpPort))
	s.Restart(t)
	rig.Eventually(t, func() error { return equal("knowledge of cart", count(t, envoy, `cart.*\.update_success$`) > 0, true) })

	envoy.Close()
	envoy = site.Envoy(t, w.Pod, read("envoy.yaml"))
	rig.Check(t, equal("certificates of the restarted Envoy", count(t, envoy, `^sds\.default\.update_success$`), 1))
}

func TestRenewalKeepsABundlesLifetime(t *testing.T) {
	t.Parallel()
	s, bundle := site.Directory(t), t.TempDir()
	file := filepath.Join(bundle, "client.pem")
	serial := func() string {
		own, err := tls.LoadX509KeyPair(file, file)
		rig.Check(t, err)
		rig.Check(t, equal("the lifetime", own.Leaf.NotAfter.Sub(own.Leaf.NotBefore).Round(time.Hour), 72*time.Hour))
		return own.Leaf.SerialNumber.String()
	}
	s.SecureBootstrap(t, "envoy", "--bundle", bundle, "--certificate-lifetime", "72h")
	first := serial()
	site.Command(t, "bootstrap", "renew", "--bundle", bundle)
	rig.Check(t, equal("a new certificate", serial() != first, true))
}

func TestStreamEndsAfterItsCredential(t *testing.T) {
	t.Parallel()
	// A connection that is never too old leaves the credential as the only reason to end the stream.
	s := site.Directory(t, "--max-connection-age", "0")
	var opened stream
	rig.Eventually(t, func() (err error) {
		opened, err = callerWithToken(t, s, "default", "web", "--lifetime", "3s").open(t, &discoveryv3.DeltaDiscoveryRequest{
			Node: adsclient.Node{}.Proto(adsclient.Delta), TypeUrl: xds.Cluster.URL(),
		})
		if err == nil {
			_, err = opened.Recv()
		}
		return err
	})
	_, err := opened.Recv()
	rig.Check(t, equal("the end of the stream", status.Code(err), codes.Unauthenticated))
}
