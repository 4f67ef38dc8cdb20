# Two versions of one service. `make demo` starts a backend on each port.
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata:
  name: shop
spec:
  hosts: [shop.example.test]
  location: MESH_INTERNAL
  resolution: STATIC
  ports:
    - {name: http, number: 8000, protocol: HTTP}
  endpoints:
    - {address: 127.0.0.1, ports: {http: 9001}, labels: {version: v1}}
    - {address: 127.0.0.1, ports: {http: 9002}, labels: {version: v2}}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  name: shop
spec:
  host: shop.example.test
  subsets:
    - {name: v1, labels: {version: v1}}
    - {name: v2, labels: {version: v2}}
