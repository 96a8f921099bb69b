apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: jwt}
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: edge}
  jwt:
    providers:
      - name: test
        issuer: issuer.test
        localJWKS:
          type: Inline
          inline: '{"keys": [{"kty": "oct", "k": "dGVzdA"}]}'
  authorization:
    defaultAction: Allow
    rules:
      - {action: Deny, principal: {clientCIDRs: [192.0.2.0/24]}}
