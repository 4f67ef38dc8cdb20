package validation

import (
	"strings"
	"testing"

	"fairlead/pkg/object"
)

func TestDestinationRule(t *testing.T) {
	verdicts{
		"host: '*', subsets: [{name: All}]":                                 "",
		"subsets: [{name: a_b}, {name: c, labels: {'': a}}, {name: c}]":     `host subsets[0].name subsets[1].labels."" subsets[2].name`,
		"host: a, workloadSelector: {matchLabels: {a: b}}, exportTo: [fig]": "exportTo[0]",
		"host: a, subsets: [{name: a, trafficPolicy: {}}]":                  "subsets[0].trafficPolicy",
	}.check(t, object.DestinationRule, "%s", "spec")
	verdicts{
		"outlierDetection: {baseEjectionTime: 400s, maxEjectionPercent: 100}":           "",
		"outlierDetection: {interval: 0s, minHealthPercent: 101, consecutiveErrors: 1}": "outlierDetection.interval outlierDetection.minHealthPercent ?outlierDetection.consecutiveErrors",
		"connectionPool: {}":                                                            "connectionPool",
		"connectionPool: {tcp: {idleTimeout: 0s}}":                                      "",
		"connectionPool: {tcp: {idleTimeout: -1s, tcpKeepalive: {time: 10h}}}":          "connectionPool.tcp.idleTimeout connectionPool.tcp.tcpKeepalive.time",
		"connectionPool: {http: {maxRetries: -1, http2KeepAlive: {interval: 1s}}}":      "connectionPool.http.maxRetries connectionPool.http.http2KeepAlive.timeout",
		"portLevelSettings: [{port: {number: 80}}, {tls: {}}]":                          "portLevelSettings[0] portLevelSettings[1].port",
		"tls: {mode: MUTUAL}":                                                           "tls.clientCertificate tls.privateKey",
		"tls: {mode: MUTUAL, credentialName: a, insecureSkipVerify: true}":              "",
		"tls: {mode: SIMPLE, credentialName: a, insecureSkipVerify: true, caCrl: /crl}": "tls.insecureSkipVerify tls.credentialName",
		"tls: {mode: SIMPLE, credentialName: 'configmap://fig/ca'}":                     "tls.credentialName",
		"tls: {mode: SIMPLE, sni: " + strings.Repeat("a", 256) + "}":                    "tls.sni",
		"tunnel: {protocol: GET, targetHost: '*', targetPort: 1}, proxyProtocol: {}":    "tunnel tunnel.protocol tunnel.targetHost",
	}.check(t, object.DestinationRule, "host: cart, trafficPolicy: {%s}", "spec.trafficPolicy")
}

func TestLoadBalancer(t *testing.T) {
	const policy = "host: cart, trafficPolicy: {outlierDetection: {}, loadBalancer: {%s}}"
	verdicts{
		"httpHeaderName: ''": "httpHeaderName",
		"httpQueryParameterName: '', ringHash: {minimumRingSize: 8388609}": "httpQueryParameterName ringHash.minimumRingSize",
		"useSourceIp: true, maglev: {tableSize: 65537}":                    "",
		"maglev: {tableSize: 1}, minimumRingSize: 5":                       "maglev.tableSize minimumRingSize ?minimumRingSize",
		"httpCookie: {name: a, ttl: 0s}":                                   "",
		"httpCookie: {ttl: -1s, attributes: [{name: a}, {name: a}]}":       "httpCookie.name httpCookie.ttl httpCookie.attributes[1].name",
	}.check(t, object.DestinationRule, strings.Replace(policy, "%s", "consistentHash: {%s}", 1), "spec.trafficPolicy.loadBalancer.consistentHash")
	verdicts{
		"warmup: {aggression: 0, minimumPercent: 101}":                                        "warmup.duration warmup.aggression warmup.minimumPercent",
		"localityLbSetting: {distribute: [{from: a/b/*, to: {a/b: 50, a/c/*: 50}}]}":          "",
		"localityLbSetting: {distribute: [{from: a, to: {b: 100}}, {from: a/b, to: {c: 9}}]}": "localityLbSetting.distribute[1].from localityLbSetting.distribute[1].to",
		"localityLbSetting: {failover: [{from: a/b, to: c}]}":                                 "localityLbSetting.failover[0]",
		"zoneAwareLbSetting: {failoverPriority: [topology.kubernetes.io/zone]}":               "zoneAwareLbSetting.failoverPriority[0]",
	}.check(t, object.DestinationRule, policy, "spec.trafficPolicy.loadBalancer")
}

func TestGateway(t *testing.T) {
	const web = "port: {number: 80, name: web, protocol: http}"
	verdicts{
		web + ", hosts: ['*', ./a.test, 'fig/*.test', 10.0.0.1], tls: {httpsRedirect: true}": "",
		web + ", hosts: [short, '*a.test', /a.test, '~/a.test']":                             "hosts[0] hosts[1] hosts[2] hosts[3]",
		web + ", hosts: ['*'], tls: {mode: SIMPLE, credentialName: a}":                       "tls",
		web + ", hosts: ['*'], bind: '::ffff:10.0.0.1'":                                      "bind",
		web + ", hosts: ['*'], bind: 'unix:///run/a'":                                        "?bind port.number",
		"port: {number: 0, name: a, protocol: TCP}, hosts: ['*'], bind: 'unix://@a'":         "?bind",
		"port: {number: 53, name: a, protocol: UDP}, hosts: ['*']":                           "?port.protocol",
		"port: {number: 443, protocol: HTTPS, targetPort: 1}":                                "hosts port.name port.targetPort tls",
		"port: {number: 1, name: a, protocol: SMTP}, hosts: ['*'], bind: any":                "port.protocol bind",
	}.check(t, object.Gateway, "servers: [{%s}]", "spec.servers[0]")

	const simple = "mode: SIMPLE, credentialName: a, "
	verdicts{
		"mode: PASSTHROUGH, credentialName: a":                              "?mode",
		"mode: ISTIO_MUTUAL, credentialName: a":                             "mode",
		"mode: SIMPLE, privateKey: /k":                                      ".",
		"mode: MUTUAL, tlsCertificates: [{privateKey: /k}]":                 "tlsCertificates[0].serverCertificate caCertificates",
		"mode: SIMPLE, credentialNames: [a, b, c]":                          "credentialNames",
		simple + "minProtocolVersion: TLSV1_3, maxProtocolVersion: TLSV1_2": "maxProtocolVersion",
		simple + "minProtocolVersion: TLSV1_0, maxProtocolVersion: TLSV1_1": "?minProtocolVersion",
		simple + "cipherSuites: [ALL, '!SHA1', RC4]":                        "?cipherSuites[2]",
		simple + "cipherSuites: [AES128-SHA, '!SHA1', '-ROT13']":            "cipherSuites cipherSuites[2]",
		simple + "ecdhCurves: [P-256, P-256, P-224]":                        "ecdhCurves[1] ecdhCurves[2]",
		simple + "verifyCertificateHash: [ab], verifyCertificateSpki: [ab]": "verifyCertificateHash[0] verifyCertificateSpki[0]",
	}.check(t, object.Gateway, "servers: [{port: {number: 443, name: a, protocol: HTTPS}, hosts: ['*'], tls: {%s}}]", "spec.servers[0].tls")
}

func TestSidecar(t *testing.T) {
	verdicts{
		"": ".",
		"egress: [{hosts: [./*, '~fig/*', '~/a.test']}]":                                        "",
		"egress: [{hosts: [./*, plum/a.test, a.test, ./a]}]":                                    "?egress[0].hosts[1] egress[0].hosts[2] egress[0].hosts[3] ?egress[0].hosts[3]",
		"egress: [{hosts: [./*]}, {port: {number: 0}}]":                                         "egress[0].port egress[1].hosts egress[1].port.number",
		"egress: [{port: {}, bind: 'unix:///a', captureMode: IPTABLES, hosts: [./*]}]":          "?egress[0].bind egress[0].captureMode",
		"egress: [{port: {number: 3128, protocol: HTTP_PROXY}, hosts: [./*]}]":                  "?egress[0].port.protocol",
		"ingress: [{port: {number: 1}, defaultEndpoint: ':2'}, {port: {number: 1}}]":            "ingress[1].port.number",
		"ingress: [{port: {number: 1}, defaultEndpoint: '10.0.0.1:2'}]":                         "ingress[0].defaultEndpoint",
		"ingress: [{port: {number: 1, protocol: TLS}, tls: {mode: SIMPLE, credentialName: a}}]": "ingress[0].tls.credentialName",
		"outboundTrafficPolicy: {mode: ALLOW_ANY, egressProxy: {host: '*.a'}}":                  "outboundTrafficPolicy.egressProxy.host outboundTrafficPolicy.egressProxy.port",
		"outboundTrafficPolicy: {}, workloadSelector: {}":                                       "?workloadSelector.labels",
	}.check(t, object.Sidecar, "%s", "spec")
}

func TestServiceEntry(t *testing.T) {
	verdicts{
		"hosts: ['*.a.test', b.test], addresses: [10.0.0.0/8, '::1']":                               "",
		"hosts: [a.test], exportTo: ['~'], resolution: STATIC, endpoints: [{address: 'unix:///a'}]": "?endpoints[0].address",
		"hosts: ['*', '*a.test']":                                                                       "hosts[0] ?hosts[1]",
		"hosts: ['*.test'], resolution: DNS, addresses: [10.0.0.0/8]":                                   "hosts[0] addresses[0]",
		"hosts: [a.test], endpoints: [{address: 10.0.0.1}], workloadSelector: {labels: {a: b}}":         "endpoints workloadSelector",
		"hosts: [a.test], resolution: STATIC, endpoints: [{address: b.test, ports: {db: 1}}]":           "endpoints[0].address endpoints[0].ports.db",
		"hosts: [a.test], resolution: DNS_ROUND_ROBIN, endpoints: [{address: b}, {address: c}]":         "endpoints",
		"hosts: [a.test], resolution: DNS, endpoints: [{address: b, weight: 4294967295}, {address: c}]": "endpoints",
		"hosts: [a.test], resolution: DYNAMIC_DNS, addresses: [10.0.0.1]":                               "hosts[0] addresses ?resolution",
	}.check(t, object.ServiceEntry, "ports: [{number: 80, name: web, protocol: HTTP}], %s", "spec")
	verdicts{
		"{number: 1, name: a, protocol: TLS}, {number: 1, name: a, protocol: GRPC}": "ports[1].name ports[1].number",
		"{number: 1, name: a}": "hosts",
	}.check(t, object.ServiceEntry, "hosts: [a.test, b.test], resolution: DNS, ports: [%s]", "spec")
}

func TestWorkloads(t *testing.T) {
	verdicts{
		"address: vm.example.test, ports: {web: 80}":          "?address",
		"address: 10.0.0.1, network: far":                     "?network",
		"network: far":                                        "?address",
		"address: 10.0.0.256, ports: {a_b: 0}":                "address ports.a_b ports.a_b",
		"address: 'unix://run/a', ports: {web: 80}":           "?address address ports",
		"address: 'unix:///" + strings.Repeat("a", 107) + "'": "?address address",
	}.check(t, object.WorkloadEntry, "%s", "spec")
	verdicts{
		"":                                       "template",
		"template: {network: far}":               "?template.network",
		"template: {}, probe: {grpc: {port: 1}}": "",
		"template: {ports: {web: 0}}, probe: {periodSeconds: -1}":                    "template.ports.web probe probe.periodSeconds",
		"template: {}, probe: {httpGet: {httpHeaders: [{name: a_b}]}}":               "probe.httpGet.port probe.httpGet.httpHeaders[0].name",
		"template: {}, probe: {exec: {command: ['']}}, metadata: {labels: {a: '-'}}": "probe.exec.command[0] metadata.labels.a",
	}.check(t, object.WorkloadGroup, "%s", "spec")
}
