---
# For mutual TLS, name a client's Secret in the EnvoyProxy, at spec.backendTLS.clientCertificateRef.
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata:
  name: ${name}
  ${tls_namespace}
spec:
  targetRefs:
    - {group: "", kind: Service, name: ${service}}
  validation:
    caCertificateRefs:
      - {group: "", kind: Secret, name: ${ca}}
    hostname: ${server_name}
