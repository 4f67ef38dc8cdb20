package tls_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"fairlead/pkg/identity/rootcert"
	"fairlead/pkg/xds"
	"fairlead/test/adsclient"
	"fairlead/test/rig"
	"fairlead/test/rig/kube"
	"fairlead/test/site"
)

// caller opens ADS streams by hand, so that it can ask for what no configuration names.
type caller struct {
	address string
	// tls is nil for the plaintext port.
	tls   *tls.Config
	token string
}

func callerWithToken(t *testing.T, s *site.Site, namespace, account string, flags ...string) caller {
	t.Helper()
	token := site.Command(t, slices.Concat([]string{"token", "--namespace", namespace, "--service-account", account}, s.Issuer(), flags)...)
	return caller{s.SecureXDS, trusting(t, s.StateDir), strings.TrimSpace(token)}
}

// trusting verifies the control plane with the roots in a folder.
func trusting(t *testing.T, dir string) *tls.Config {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, "root-cert.pem"))
	rig.Check(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(text)
	return &tls.Config{RootCAs: roots, ServerName: "istiod.istio-system.svc"}
}

type stream = discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesClient

func (c caller) open(t *testing.T, first *discoveryv3.DeltaDiscoveryRequest) (stream, error) {
	transport := insecure.NewCredentials()
	if c.tls != nil {
		transport = credentials.NewTLS(c.tls)
	}
	conn, err := grpc.NewClient(c.address, grpc.WithTransportCredentials(transport))
	rig.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	t.Cleanup(cancel)
	if c.token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.token)
	}
	s, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(ctx)
	if err == nil {
		_ = s.Send(first) // Receiving tells why it failed.
	}
	return s, err
}

// secrets returns those of the names that a node is sent when it asks for them.
func (c caller) secrets(t *testing.T, node adsclient.Node, names ...string) (string, error) {
	s, err := c.open(t, &discoveryv3.DeltaDiscoveryRequest{Node: node.Proto(adsclient.Delta), TypeUrl: xds.Secret.URL(), ResourceNamesSubscribe: names})
	if err != nil {
		return "", err
	}
	response, err := s.Recv()
	var sent []string
	for _, resource := range response.GetResources() {
		sent = append(sent, resource.GetName())
	}
	return strings.Join(slices.Sorted(slices.Values(sent)), " "), errors.Join(err, s.CloseSend())
}

func (e edge) testEntitlement(t *testing.T) {
	own := newCertificate(t, e.root, "a.test")
	e.Put(t, "servers", documents(
		gateway("first", simple("a.test", "used")), own.secret("shop", "used"), own.secret("shop", "unused"), own.secret("plum", "used")))
	rig.Eventually(t, func() error { return e.serves("a.test", own) })

	node := func(isGateway bool, namespace, account string) adsclient.Node {
		return adsclient.Node{Gateway: isGateway, Name: "gateway", Namespace: namespace, ServiceAccount: account, Labels: map[string]string{"app": "gateway"}}
	}
	entitled, other, foreign := callerWithToken(t, e.Site, "shop", "gateway"), callerWithToken(t, e.Site, "shop", "origin"), callerWithToken(t, e.Site, "plum", "gateway")
	names := []string{"default", "kubernetes://used", "kubernetes://shop/used", "kubernetes://unused", "*"}
	for name, c := range map[string]struct {
		caller
		node adsclient.Node
		sent string
		code codes.Code
	}{
		"the gateway":                    {entitled, node(true, "shop", "gateway"), "default kubernetes://used", codes.OK},
		"a sidecar":                      {other, node(false, "shop", "origin"), "default", codes.OK},
		"another account with its label": {other, node(true, "shop", ""), "default", codes.OK},
		"another namespace":              {foreign, node(true, "plum", "gateway"), "default", codes.OK},
		"the plaintext port":             {caller{address: e.XDS, token: entitled.token}, node(true, "shop", "gateway"), "", codes.OK},
		"a claim to its account":         {other, node(true, "shop", "gateway"), "", codes.PermissionDenied},
		"a claim to its namespace":       {foreign, node(true, "shop", "gateway"), "", codes.PermissionDenied},
		"no credential":                  {caller{e.SecureXDS, entitled.tls, ""}, node(true, "shop", "gateway"), "", codes.Unauthenticated},
		"a damaged token":                {caller{e.SecureXDS, entitled.tls, entitled.token + "x"}, node(true, "shop", "gateway"), "", codes.Unauthenticated},
	} {
		if sent, err := c.secrets(t, c.node, names...); sent != c.sent || status.Code(err) != c.code {
			t.Errorf("%s was sent %q with %v, want %q with %v", name, sent, err, c.sent, c.code)
		}
	}

	// Neither the signing key nor, to a workload that is not marked as a shared gateway, a Secret for another namespace.
	e.Put(t, "overreach", documents(
		gateway("second", simple("ca.test", "cacerts")), own.secret("shop", "cacerts"),
		strings.Replace(gateway("foreign", simple("b.test", "unused")), "namespace: shop", "namespace: plum", 1)))
	rig.Eventually(t, func() error {
		return errors.Join(e.Reported("shop/second", "signing key"), e.Reported("plum/foreign", "label"), e.closed("ca.test"), e.closed("b.test"))
	})
	e.Put(t, "gateway", strings.Replace(e.gateway.manifest("istio"), "labels: {", "labels: {istio: shared, ", 1))
	rig.Eventually(t, func() error {
		_, served, _ := callTLS(e.gateway.IP+":443", &tls.Config{ServerName: "b.test", InsecureSkipVerify: true})
		return equal("a certificate for b.test", served != nil, true)
	})

	// With its Pod gone, the gateway has only its own word for its labels.
	claimant, err := entitled.open(t, &discoveryv3.DeltaDiscoveryRequest{
		Node: node(true, "shop", "gateway").Proto(adsclient.Delta), TypeUrl: xds.Secret.URL(), ResourceNamesSubscribe: []string{"kubernetes://used"},
	})
	rig.Check(t, err)
	granted, err := claimant.Recv()
	rig.Check(t, errors.Join(err, claimant.Send(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: xds.Secret.URL(), ResponseNonce: granted.GetNonce()})))
	e.Put(t, "gateway", "")
	revoked, err := claimant.Recv()
	rig.Check(t, errors.Join(err, equal("what is removed", fmt.Sprint(revoked.GetRemovedResources()), "[kubernetes://used]")))
	rig.Eventually(t, func() error { return errors.Join(e.closed("a.test"), e.Reported("shop/gateway is given no Secrets")) })
	requireDiscretion(t, e.Site, own.keyLine(), entitled.token, other.token, foreign.token)
}

// remoteAccess fails the test if a port of a pod gives xDS or debug data to a caller from outside that has no credentials.
func remoteAccess(t *testing.T, pod *rig.Pod) (listening []string) {
	t.Helper()
	sockets, err := pod.Run("ss", "--listening", "--tcp", "--numeric", "--no-header")
	rig.Check(t, err)
	for line := range strings.Lines(sockets) {
		local := strings.Fields(line)[3]
		listening = append(listening, local)
		address := pod.IP + local[strings.LastIndex(local, ":"):]
		for _, config := range []*tls.Config{nil, {InsecureSkipVerify: true}} {
			if _, err := (caller{address: address, tls: config}).secrets(t, adsclient.Node{}, "default"); err == nil {
				t.Errorf("%s serves xDS", address)
			}
		}
		for _, path := range []string{"/debug/problems", "/debug/pprof/"} {
			for _, host := range []string{"", "localhost"} {
				if served(address, path, host) {
					t.Errorf("%s serves %s", address, path)
				}
			}
		}
	}
	slices.Sort(listening)
	return listening
}

func served(address, path, host string) bool {
	client := &http.Client{Timeout: rig.Patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	return slices.ContainsFunc([]string{"http", "https"}, func(scheme string) bool {
		response, err := client.Do(&http.Request{URL: &url.URL{Scheme: scheme, Host: address, Path: path}, Host: host})
		if err != nil {
			return false
		}
		defer response.Body.Close()
		return response.StatusCode == http.StatusOK
	})
}

func TestNoPortServesStrangers(t *testing.T) {
	t.Parallel()
	cluster := kube.Shared(t)
	cluster.MustApply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: alone}}")
	onKubernetes := []string{"--kubeconfig", kubeconfigVia(t, cluster.Config, nil), "--namespace", "alone", "--controllers", "-status,-" + rootcert.Name}
	for name, c := range map[string]struct {
		flags     []string
		plaintext bool
	}{
		"directory":     {[]string{"--config-dir", t.TempDir()}, true},
		"kubernetes":    {onKubernetes, true},
		"plaintext off": {append([]string{"--xds-address="}, onKubernetes...), false},
	} {
		t.Run(name, func(t *testing.T) {
			pod, cmd := rig.RunPod(t), rig.ControlPlaneCommand(t, append([]string{"serve"}, c.flags...)...)
			var server *rig.Process
			rig.Check(t, pod.Do(func() (err error) {
				server, err = rig.StartProcess(cmd)
				return err
			}))
			defer server.Close()
			rig.Check(t, server.Await(func() error {
				_, err := pod.Get("http://127.0.0.1:8080/ready")
				return err
			}))
			listening := remoteAccess(t, pod)
			if !slices.Contains(listening, "*:15012") || slices.Contains(listening, "127.0.0.1:15010") != c.plaintext {
				t.Errorf("the server listens on %v", listening)
			}
		})
	}
}
