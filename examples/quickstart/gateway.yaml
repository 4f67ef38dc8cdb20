# Every Envoy gateway with this label listens on 127.0.0.1:10000.
apiVersion: networking.istio.io/v1
kind: Gateway
metadata:
  name: front
spec:
  selector:
    istio: ingressgateway
  servers:
    - port: {name: http, number: 10000, protocol: HTTP}
      bind: 127.0.0.1
      hosts: ["*"]
