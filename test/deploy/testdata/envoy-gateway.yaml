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
      - action: Deny
        principal:
          headers: [{name: x-caller, values: [denied]}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: retries}
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: edge}
  useClientProtocol: true
  retry:
    numRetries: 1
    retryOn: {httpStatusCodes: [503], triggers: [retriable-status-codes]}
    perRetry: {backOff: {baseInterval: 1ms, maxInterval: 2ms}}
