package main

import (
	"errors"
	"fmt"
	"net"

	"google.golang.org/protobuf/encoding/protojson"

	"fairlead/test/adsclient"
	"fairlead/test/rig"
	"fairlead/test/rig/kube"
)

// captureServiceTraffic redirects connections to cluster IPs to the sidecar's outbound port, as in a Pod.
func captureServiceTraffic() error {
	var here *rig.Pod
	_, routeErr := here.Run("ip", "route", "add", kube.ServiceRange, "dev", "lo")
	_, ruleErr := here.Run("iptables", "-t", "nat", "-A", "OUTPUT", "-p", "tcp", "-d", kube.ServiceRange,
		"--dport", fmt.Sprint(servicePort), "-j", "REDIRECT", "--to-ports", "15001")
	return errors.Join(routeErr, ruleErr)
}

// verifyEnvoy gives a real Envoy the first client's node and sends a request through it to a Service with a
// VirtualService, to one without, and to the newest that it sees.
func (t *trial) verifyEnvoy() error {
	node := t.fleet.options[0].Node
	node.Agent = false // There is none to give it a certificate.
	bootstrap, err := sidecarBootstrap(node, t.protocol, t.server.ads)
	if err != nil {
		return err
	}
	envoy, err := rig.StartEnvoy(rig.EnvoyOptions{Bootstrap: bootstrap, Args: []string{"--log-level", "warning"}})
	if err != nil {
		return err
	}
	defer envoy.Close()
	if err := envoy.Await(envoy.Ready); err != nil {
		return err
	}
	newest := len(t.mesh.services) - 1
	for !t.sees(node.Namespace, newest) {
		newest--
	}
	for _, i := range []int{0, 1, newest} {
		if err := callThroughSidecar(t.mesh.services[i]); err != nil {
			return fmt.Errorf("a real Envoy: %w\n%s", err, envoy.Tail())
		}
	}
	rejected, err := envoy.Rejected()
	if rejected > 0 {
		return fmt.Errorf("a real Envoy rejected %d updates:\n%s", rejected, envoy.Tail())
	}
	return err
}

func callThroughSidecar(s *service) error {
	for _, p := range s.pods {
		listener, err := net.Listen("tcp", p.address())
		if err != nil {
			return err
		}
		defer rig.ServeHTTP(s.host, listener).Close()
	}
	echo, err := rig.Call(fmt.Sprintf("http://%s:%d/", s.clusterIP, servicePort), s.host)
	if err == nil && echo.Backend != s.host {
		err = fmt.Errorf("a request for %s reached %q", s.host, echo.Backend)
	}
	return err
}

func sidecarBootstrap(node adsclient.Node, protocol adsclient.Protocol, address string) (string, error) {
	apiType := "GRPC"
	if protocol == adsclient.Delta {
		apiType = "DELTA_GRPC"
	}
	encoded, encodeErr := protojson.Marshal(node.Proto(protocol))
	ip, port, splitErr := net.SplitHostPort(address)
	return fmt.Sprintf(`
node: %s
dynamic_resources:
  ads_config: {api_type: %s, set_node_on_first_message_only: true, grpc_services: [{envoy_grpc: {cluster_name: xds-grpc}}]}
  cds_config: {ads: {}, initial_fetch_timeout: 0s}
  lds_config: {ads: {}, initial_fetch_timeout: 0s}
static_resources:
  clusters:
  - name: xds-grpc
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config: {http2_protocol_options: {}}
    load_assignment:
      cluster_name: xds-grpc
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: %s, port_value: %s}}}}]}]
`, encoded, apiType, ip, port), errors.Join(encodeErr, splitErr)
}
