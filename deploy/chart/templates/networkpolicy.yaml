{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "plimsoll.metadata" . }}
spec:
  podSelector:
    matchLabels:
      {{- include "plimsoll.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Whoever reaches this port can reserve all the room.
    - ports: [{port: 9002}]
      from:
        {{- if eq .Values.proxy "istio" }}
        - podSelector:
            matchLabels: {{ include "plimsoll.istioSelector" . }}
        {{- else }}
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ .Values.envoyGateway.proxyNamespace | quote }}
          podSelector:
            matchLabels:
              gateway.envoyproxy.io/owning-gateway-name: {{ .Values.envoyGateway.gateway | quote }}
              gateway.envoyproxy.io/owning-gateway-namespace: {{ .Release.Namespace | quote }}
        {{- end }}
    - ports: [{port: 9090}]
      from: {{ toJson .Values.networkPolicy.adminFrom }}
{{- end }}
