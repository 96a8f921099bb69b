# Written by `extproc generate gateway`. After a change, run `extproc check` on it.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata:
  name: ${name}
  ${namespace}
spec:
  targetRefs:
    - group: gateway.networking.k8s.io
      kind: Gateway
      name: ${gateway}
  ${plimsoll}
${windows}
${grant}
${tls}
