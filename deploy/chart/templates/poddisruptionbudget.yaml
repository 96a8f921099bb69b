{{- if not (.Values.module).enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "plimsoll.metadata" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "plimsoll.selector" . | nindent 6 }}
{{- end }}
