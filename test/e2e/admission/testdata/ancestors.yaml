# The ordinary objects from which the test evolves strange ones.
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: web, namespace: plum}
spec:
  hosts: [cart, shop.test]
  gateways: [mesh, door]
  http:
  - match: [{uri: {prefix: /old}}]
    redirect: {uri: /new}
  - match: [{uri: {exact: /ping}}]
    directResponse: {status: 200}
  - route:
    - {destination: {host: cart, subset: old}, weight: 9}
    - {destination: {host: pay.fig.svc.cluster.local, port: {number: 80}}, weight: 1}
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: streams, namespace: plum}
spec:
  hosts: ["*.shop.test"]
  gateways: [mesh, door]
  tls:
  - match: [{sniHosts: [a.shop.test]}]
    route: [{destination: {host: cart, port: {number: 443}}}]
  tcp:
  - match: [{port: 5432}]
    route: [{destination: {host: cart, port: {number: 5432}}}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: cart, namespace: plum}
spec:
  host: cart
  trafficPolicy:
    loadBalancer: {consistentHash: {httpCookie: {name: basket}}}
    connectionPool: {tcp: {maxConnections: 5}, http: {maxRetries: 1}}
    outlierDetection: {baseEjectionTime: 400s}
  subsets: [{name: old, labels: {track: old}}]
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: partner, namespace: plum}
spec:
  host: "*.test"
  trafficPolicy: {tls: {mode: SIMPLE}, loadBalancer: {simple: RANDOM}}
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: door, namespace: plum}
spec:
  selector: {app: door}
  servers:
  - {port: {number: 8080, name: web, protocol: HTTP}, hosts: ["*"]}
  - {port: {number: 443, name: secure, protocol: HTTPS}, hosts: [shop.test], tls: {mode: SIMPLE, credentialName: shop}}
  - {port: {number: 443, name: tls, protocol: TLS}, hosts: ["*.shop.test"], tls: {mode: PASSTHROUGH}}
  - {port: {number: 5432, name: db, protocol: TCP}, hosts: ["*"]}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: partner, namespace: plum}
spec:
  hosts: [a.shop.test]
  resolution: STATIC
  ports: [{number: 80, name: web, protocol: HTTP}, {number: 443, name: tls, protocol: TLS}]
  endpoints: [{address: 10.240.9.1}]
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: database, namespace: plum}
spec:
  hosts: [db.test]
  ports: [{number: 5432, name: db, protocol: TCP}]
---
apiVersion: networking.istio.io/v1
kind: Sidecar
metadata: {name: scope, namespace: plum}
spec:
  ingress: [{port: {number: 8080, name: web, protocol: HTTP}, defaultEndpoint: "127.0.0.1:8081"}]
  egress:
  - {port: {number: 80, name: web, protocol: HTTP}, hosts: ["*/*"]}
  - {hosts: ["*/*"]}
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: namespace, namespace: plum}
spec: {mtls: {mode: PERMISSIVE}}
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: ports, namespace: plum}
spec: {selector: {matchLabels: {app: cart}}, portLevelMtls: {8080: {mode: STRICT}, 5432: {mode: DISABLE}}}
---
apiVersion: security.istio.io/v1
kind: RequestAuthentication
metadata: {name: tokens, namespace: plum}
spec:
  jwtRules:
  - {issuer: a, jwksUri: "https://a.shop.test/keys", outputClaimToHeaders: [{header: x-a, claim: sub}]}
  - {issuer: b, jwks: '{"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}', fromHeaders: [{name: x-token}]}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: allow, namespace: plum}
spec:
  rules:
  - from: [{source: {principals: [cluster.local/ns/fig/sa/pay], ipBlocks: [10.240.9.0/24]}}]
    to: [{operation: {paths: ["/carts/{*}"], ports: ["8080"]}}]
  - when: [{key: "request.auth.claims[a]", values: [b]}]
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: deny, namespace: plum}
spec:
  action: DENY
  rules:
  - from: [{source: {notNamespaces: [fig]}}]
    to: [{operation: {hosts: [shop.test], paths: [/admin/*]}}]
  - when: [{key: "request.headers[x-a]", values: [b]}]
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: ask, namespace: plum}
spec: {action: CUSTOM, provider: {name: web}, rules: [{to: [{operation: {methods: [POST]}}]}]}
