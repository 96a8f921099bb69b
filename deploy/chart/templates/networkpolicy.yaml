{{- if and .Values.networkPolicy.enabled (not (.Values.module).enabled) -}}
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
        - podSelector:
            matchLabels: {{ include "plimsoll.proxyLabels" . }}
          {{- if ne .Values.proxy "istio" }}
          namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ .Values.envoyGateway.proxyNamespace | quote }}
          {{- end }}
    - ports: [{port: 9090}]
      from: {{ toJson .Values.networkPolicy.adminFrom }}
{{- end }}
