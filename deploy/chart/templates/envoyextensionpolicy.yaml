{{- /* `extproc generate gateway` prints the same, and says why each setting is there. */}}
{{- if eq .Values.proxy "envoy-gateway" }}
{{- $reads := include "plimsoll.reads" . | fromJson -}}
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
{{ include "plimsoll.metadata" . }}
spec:
  targetRefs:
    - group: gateway.networking.k8s.io
      kind: Gateway
      name: {{ required "set envoyGateway.gateway to the name of a Gateway in this namespace" .Values.envoyGateway.gateway | quote }}
  extProc:
    - backendRefs:
        - name: {{ include "plimsoll.name" . }}
          port: 9002
      backendSettings:
        circuitBreaker:
          maxConnections: 1000000000
          maxPendingRequests: 1000000000
          maxParallelRequests: 1000000000
      failOpen: {{ not .Values.failClosed }}
      messageTimeout: {{ include "plimsoll.messageTimeout" . }}s
      processingMode:
        request: { {{- with $reads.attributes }}attributes: {{ toJson . }}{{ end -}} }
        allowModeOverride: true
      metadata:
        writableNamespaces: [plimsoll]
        {{- with $reads.namespaces }}
        accessibleNamespaces: {{ toJson . }}
        {{- end }}
{{- end }}
