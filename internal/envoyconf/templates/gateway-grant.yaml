---
# Without this, Envoy Gateway would not use a Service in another namespace.
apiVersion: gateway.networking.k8s.io/v1beta1
kind: ReferenceGrant
metadata:
  name: ${name}
  ${service_namespace}
spec:
  from:
    - group: gateway.envoyproxy.io
      kind: EnvoyExtensionPolicy
      namespace: ${from}
  to:
    - group: ""
      kind: Service
      name: ${service}
