{{- define "plimsoll.name" -}}
{{ ternary .Release.Name (print .Release.Name "-plimsoll") (contains "plimsoll" .Release.Name) }}
{{- end }}

{{- define "plimsoll.selector" -}}
app.kubernetes.io/name: plimsoll
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "plimsoll.metadata" -}}
metadata:
  name: {{ include "plimsoll.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "plimsoll.selector" . | nindent 4 }}
    app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Not a default in values.yaml, which Helm would merge with the user's labels. */}}
{{- define "plimsoll.istioSelector" -}}
{{ .Values.istio.selector | default (dict "istio" "ingressgateway") | toJson }}
{{- end }}
