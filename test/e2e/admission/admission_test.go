// Package admission tests the promise of validation: a real Envoy accepts whatever it admits.
package admission

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/x509"
	_ "embed"
	"encoding/json"
	"encoding/pem"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"fairlead/pkg/object"
	"fairlead/test/rig"
)

var (
	firstSeed = flag.Uint64("seed", 0, "seed of the first mesh")
	meshes    = flag.Uint64("meshes", 2, "number of random meshes to try")
)

const (
	families       = 6
	editsPerObject = 250
)

//go:embed testdata/ancestors.yaml
var ancestors string

// surroundings are what the evolved objects refer to.
const surroundings = `
{apiVersion: v1, kind: Service, metadata: {name: %[1]s, namespace: %[2]s}, spec: {clusterIP: 10.240.96.%[3]d, selector: {app: %[1]s},
  ports: [{name: http, port: 80}, {name: tls, port: 443}, {name: tcp, port: 5432}, {name: any, port: 8080}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: shop, namespace: %[2]s}, type: kubernetes.io/tls,
  stringData: {tls.crt: %[4]q, tls.key: %[5]q, ca.crt: %[4]q}}
---
`

// gatewayPod entitles the gateway to its Secrets.
const gatewayPod = `
{apiVersion: v1, kind: Pod, metadata: {name: door, namespace: plum, labels: {app: door, istio: door}}, status: {podIP: 10.240.9.9}}
---
`

// authorizers have names that a policy's provider is likely to be given.
const authorizers = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system}, data: {mesh: "extensionProviders: [
  {name: web, envoyExtAuthzGrpc: {service: pay.fig.svc.cluster.local, port: 8080}},
  {name: old, envoyExtAuthzHttp: {service: pay.fig.svc.cluster.local, port: 80}}]"}}
---
`

func TestMain(m *testing.M) { rig.Main(m) }

func TestEnvoyAcceptsWhateverIsAdmitted(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*meshes; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			config, state := t.TempDir(), t.TempDir()
			mesh, files := randomMesh(t, seed)
			rig.Check(t, os.WriteFile(filepath.Join(config, "mesh.yaml"), mesh, 0o600))
			rig.Check(t, os.WriteFile(filepath.Join(t.ArtifactDir(), "mesh.yaml"), mesh, 0o600))
			health := rig.FreeAddress(t)
			server := rig.RunControlPlane(t, "serve", "--config-dir", config, "--state-dir", state, "--health-address", health, "--log-level", "error")
			rig.Check(t, server.Await(func() error {
				_, err := rig.Get("http://" + health + "/ready")
				return err
			}))
			// The proxies take turns, because they listen on the same ports.
			for _, proxy := range [][]string{
				{"--role", "gateway", "--namespace", "plum", "--name", "door", "--ip", "10.240.9.9"},
				{"--namespace", "plum", "--label", "app=cart", "--ip", rig.HostIP},
				{"--namespace", "fig", "--label", "app=pay", "--ip", rig.HostIP},
				{"--namespace", "plum-2", "--label", "app=cart", "--ip", rig.HostIP},
				{"--namespace", "plum-1", "--interception", "none", "--protocol", "sotw", "--ip", rig.HostIP},
			} {
				if proxy[1] != "fig" { // That one has none of the files that the objects name.
					proxy = append(proxy, "--tls-file", files)
				}
				expectAccepted(t, state, proxy)
			}
		})
	}
}

// randomMesh evolves several families of objects. Each starts with names of its own, and drifts into the first one's.
func randomMesh(t *testing.T, seed uint64) (manifest []byte, files string) {
	certificate, key := newKeyPair(t)
	var mesh bytes.Buffer
	mesh.WriteString(gatewayPod + authorizers)
	fmt.Fprintf(&mesh, surroundings, "pay", "fig", 9, certificate, key)
	write := func(data []byte) string {
		file := filepath.Join(t.TempDir(), "file.pem")
		rig.Check(t, os.WriteFile(file, data, 0o600))
		return file
	}
	certificateFile, keyFile := write(certificate), write(key)
	m := mutator{rand.New(rand.NewPCG(seed, 0)), map[string]string{
		"serverCertificate": certificateFile, "clientCertificate": certificateFile, "caCertificates": certificateFile,
		"privateKey": keyFile, "caCrl": "",
	}}
	for family := range families {
		suffix := strings.TrimPrefix(strconv.Itoa(-family), "0")
		fmt.Fprintf(&mesh, surroundings, "cart", "plum"+suffix, 10+family, certificate, key)
		renamed := strings.NewReplacer("plum", "plum"+suffix, ".test", ".test"+suffix).Replace(ancestors)
		docs, problems := object.Parse("ancestors.yaml", []byte(renamed))
		if len(problems) > 0 {
			t.Fatal(problems)
		}
		for _, doc := range docs {
			rig.Check(t, json.NewEncoder(&mesh).Encode(m.evolve(doc.Object, m.IntN(editsPerObject))))
			mesh.WriteString("---\n")
		}
	}
	return mesh.Bytes(), certificateFile + "," + keyFile
}

func expectAccepted(t *testing.T, state string, flags []string) {
	bundle := t.TempDir()
	args := append([]string{"bootstrap", "envoy", "--bundle", bundle, "--state-dir", state}, flags...)
	if output, err := rig.ControlPlaneCommand(t, args...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	bootstrap, err := os.ReadFile(filepath.Join(bundle, "envoy.yaml"))
	rig.Check(t, err)
	envoy, err := rig.StartEnvoy(rig.EnvoyOptions{Bootstrap: string(bootstrap)})
	rig.Check(t, err)
	defer envoy.Close()

	rejected := 0
	rig.Check(t, envoy.Await(func() (err error) {
		// A proxy that has rejected something may never be ready.
		notReady := envoy.Ready()
		if rejected, err = envoy.Rejected(); err != nil || rejected > 0 {
			return err
		}
		return notReady
	}))
	if rejected > 0 {
		lines := strings.Split(envoy.Log(), "\n")
		lines = slices.DeleteFunc(lines, func(line string) bool { return !strings.Contains(line, "rejected") })
		t.Errorf("%v rejected its configuration; run with -artifacts to keep the mesh:\n%s", flags, strings.Join(lines, "\n"))
		return
	}
	stats, err := envoy.Stats(`^(cluster_manager.active_clusters|listener_manager.total_listeners_active)$`)
	rig.Check(t, err)
	if stats["cluster_manager.active_clusters"] < 2 && stats["listener_manager.total_listeners_active"] == 0 {
		t.Errorf("%v got next to no configuration: %v", flags, stats)
	}
}

func newKeyPair(t *testing.T) (certificate, key []byte) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader)
	rig.Check(t, err)
	template := &x509.Certificate{NotBefore: time.Now(), NotAfter: time.Now().Add(time.Hour), DNSNames: []string{"shop.test"}}
	certificate, err = x509.CreateCertificate(cryptorand.Reader, template, template, private.Public(), private)
	rig.Check(t, err)
	key, err = x509.MarshalPKCS8PrivateKey(private)
	rig.Check(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}
