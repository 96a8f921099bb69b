{{- if not (.Values.module).enabled -}}
apiVersion: v1
kind: ConfigMap
{{ include "plimsoll.metadata" . }}
data:
  policy.yaml: |
    {{- include "plimsoll.policy" . | nindent 4 }}
{{- end }}
