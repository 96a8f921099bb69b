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
  {{- if (.Values.module).enabled }}
  dynamicModule:
    - name: plimsoll
      filterName: {{ include "plimsoll.name" . }}
      config:
        {{- include "plimsoll.moduleSettings" . | nindent 8 }}
  {{- else }}
  extProc:
    - backendRefs:
        - name: {{ include "plimsoll.name" . }}
          port: 9002
      backendSettings:
        circuitBreaker:
          maxConnections: 1000000000
          maxPendingRequests: 1000000000
          maxParallelRequests: 1000000000
        healthCheck:
          active: {type: GRPC, interval: 1s, timeout: 5s, healthyThreshold: 1, unhealthyThreshold: 1}
          panicThreshold: 1
        http2:
          connectionKeepalive: {interval: 10s, timeout: 5s}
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
{{- with (.Values.tls).serverSecret }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
{{ include "plimsoll.metadata" $ }}
spec:
  targetRefs:
    - {group: "", kind: Service, name: {{ include "plimsoll.name" $ }}}
  validation:
    caCertificateRefs:
      - {group: "", kind: Secret, name: {{ quote . }}}
    hostname: {{ include "plimsoll.host" $ }}
{{- end }}
{{- $window := include "plimsoll.connectionWindow" (dict "top" . "stream" 65536) }}
{{- if and $window (ne (toString .Values.envoyGateway.clientTrafficPolicy) "false") }}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: ClientTrafficPolicy
{{ include "plimsoll.metadata" . }}
spec:
  targetRefs:
    - group: gateway.networking.k8s.io
      kind: Gateway
      name: {{ .Values.envoyGateway.gateway | quote }}
  http2:
    initialConnectionWindowSize: {{ quote $window }}
{{- end }}
{{- end }}
