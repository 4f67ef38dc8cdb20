package rig_test

import (
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"

	"fairlead/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestThereIsNoRouteOut(t *testing.T) {
	routes, err := exec.Command("ip", "route", "show", "default").Output()
	if err != nil || len(routes) > 0 {
		t.Errorf("default routes: %q, %v", routes, err)
	}
}

func TestFreshAddressesReachTheirOwnBackends(t *testing.T) {
	for _, ip := range []string{rig.FreshIP(), rig.FreshIP(), rig.FreshIPv6(), rig.FreshIPv6()} {
		backend := rig.HTTPBackend(t, ip, net.JoinHostPort(ip, "80"))
		echo, err := rig.Call("http://"+backend.Address+"/a?b", "example.test")
		rig.Check(t, err)
		if echo.Backend != ip || echo.Host != "example.test" || echo.URI != "/a?b" || backend.Hits() != 1 {
			t.Errorf("%s saw %+v", ip, echo)
		}
	}
}

func TestEnvoyInAPodGetsCapturedTraffic(t *testing.T) {
	client, server := rig.RunPod(t), rig.RunPod(t)
	listener, err := server.Listen(":9000")
	rig.Check(t, err)
	defer rig.ServeTCP("server", listener).Close()
	envoy := rig.RunEnvoy(t, rig.EnvoyOptions{Pod: client, Bootstrap: fmt.Sprintf(`
admin: {address: {socket_address: {address: 127.0.0.1, port_value: 15000}}}
static_resources:
  listeners:
  - address: {socket_address: {address: 0.0.0.0, port_value: 15001}}
    filter_chains:
    - filters:
      - name: tcp
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
          stat_prefix: captured
          cluster: server
  clusters:
  - name: server
    load_assignment:
      cluster_name: server
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: %s, port_value: 9000}}}}]}]
`, server.IP)})
	rig.Check(t, envoy.Await(envoy.Ready))
	_, err = client.Run("iptables", "-t", "nat", "-A", "OUTPUT", "-p", "tcp", "-d", "10.96.0.0/16", "-j", "REDIRECT", "--to-ports", "15001")
	rig.Check(t, err)

	if name, err := client.CallTCP("10.96.0.7:80"); name != "server" {
		t.Fatalf("reached %q: %v", name, err)
	}
	if stats, err := envoy.Stats("captured"); stats["tcp.captured.downstream_cx_total"] != 1 {
		t.Errorf("stats = %v, %v", stats, err)
	}
	outside := rig.TCPBackend(t, "outside", rig.FreshIP()+":0")
	if name, err := client.CallTCP(outside.Address); name != "outside" {
		t.Errorf("reached %q: %v", name, err)
	}
}

func TestEnvoyThatCannotStartSaysWhy(t *testing.T) {
	_, err := rig.StartEnvoy(rig.EnvoyOptions{Bootstrap: "no_such_field: 1"})
	if err == nil || !strings.Contains(err.Error(), "no_such_field") {
		t.Errorf("error = %v", err)
	}
}

func TestMissingPartsPointToMakeTools(t *testing.T) {
	t.Setenv("PATH", "")
	t.Setenv("KUBEBUILDER_ASSETS", "")
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	_, envoyErr := rig.EnvoyPath()
	_, etcdErr := rig.KubePath("etcd")
	for _, err := range []error{envoyErr, etcdErr} {
		if err == nil || !strings.Contains(err.Error(), "make tools") {
			t.Errorf("error = %v", err)
		}
	}
}
