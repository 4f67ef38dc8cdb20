# Edit the weights while the server runs, and the traffic follows.
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: shop
spec:
  hosts: ["*"]
  gateways: [front]
  http:
    - route:
        - destination: {host: shop.example.test, subset: v1}
          weight: 100
        - destination: {host: shop.example.test, subset: v2}
          weight: 0
