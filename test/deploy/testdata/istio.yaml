apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: service, namespace: shop}
spec:
  hosts: [service.shop.svc.cluster.local]
  location: MESH_INTERNAL
  resolution: STATIC
  ports: [{name: http, number: 8080, protocol: HTTP}]
  endpoints: [{address: 127.0.0.1}]
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: edge, namespace: shop}
spec:
  selector: {istio: ingressgateway}
  servers:
    - hosts: ["*"]
      port: {name: http, number: 8080, protocol: HTTP}
---
apiVersion: security.istio.io/v1
kind: RequestAuthentication
metadata: {name: jwt, namespace: shop}
spec:
  jwtRules:
    - issuer: issuer.test
      # Inline, so that Istio fetches nothing.
      jwks: '{"keys": [{"kty": "oct", "k": "dGVzdA"}]}'
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: deny, namespace: shop}
spec:
  action: DENY
  rules:
    - from: [{source: {remoteIpBlocks: [198.51.100.0/24]}}]
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: service, namespace: shop}
spec:
  hosts: ["*"]
  gateways: [edge]
  http:
    - route: [{destination: {host: service.shop.svc.cluster.local}}]
      retries: {attempts: 1, retryOn: "503"}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: {name: service, namespace: shop}
spec:
  host: service.shop.svc.cluster.local
  trafficPolicy:
    connectionPool: {http: {useClientProtocol: true}}
