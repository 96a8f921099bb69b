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

{{- define "plimsoll.host" -}}
{{ include "plimsoll.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* Not empty if the filter is for Istio's sidecars. */}}
{{- define "plimsoll.inSidecars" -}}
{{- if and (eq .Values.proxy "istio") (eq (toString .Values.istio.context) "sidecar") }}true{{ end }}
{{- end }}

{{- define "plimsoll.proxyNamespace" -}}
{{ ternary .Release.Namespace .Values.envoyGateway.proxyNamespace (eq .Values.proxy "istio") }}
{{- end }}

{{/* The labels of the proxy's pods, as JSON. Istio's are not a default in values.yaml, which Helm would merge with the user's. */}}
{{- define "plimsoll.proxyLabels" -}}
{{- if eq .Values.proxy "istio" }}
  {{- $labels := deepCopy (.Values.istio.selector | default (dict "istio" "ingressgateway")) }}
  {{- /* A proxy without the library would reject its listeners, and this label comes with the library. */}}
  {{- if (.Values.module).enabled }}{{ $_ := set $labels "plimsoll" "module" }}{{ end }}
  {{- toJson $labels }}
{{- else }}
  {{- dict "gateway.envoyproxy.io/owning-gateway-name" .Values.envoyGateway.gateway "gateway.envoyproxy.io/owning-gateway-namespace" .Release.Namespace | toJson }}
{{- end }}
{{- end }}
