{{- define "plimsoll.monitoringMetadata" -}}
{{- $own := (include "plimsoll.metadata" .top | fromYaml).metadata }}
{{- dict "metadata" (mergeOverwrite $own .extra (dict "labels" .top.Values.monitoring.labels)) | toYaml }}
{{- end }}

{{- if eq .Values.monitoring.scrape "podMonitor" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "plimsoll.monitoringMetadata" (dict "top" . "extra" dict) }}
spec:
  selector:
    matchLabels:
      {{- include "plimsoll.selector" . | nindent 6 }}
  podMetricsEndpoints: [{port: admin, interval: 15s}]
{{- end }}

{{- if .Values.monitoring.alerts }}
{{- $namespace := ternary .Release.Namespace .Values.envoyGateway.proxyNamespace (eq .Values.proxy "istio") }}
{{- $envoys := .Values.monitoring.envoyMatchers | default (printf "namespace=%q" $namespace) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "plimsoll.monitoringMetadata" (dict "top" . "extra" dict) }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | replace `job!=""` $envoys | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
{{- $extra := dict "name" (print (include "plimsoll.name" .) "-dashboard") "labels" (dict "grafana_dashboard" "1") }}
---
apiVersion: v1
kind: ConfigMap
{{ include "plimsoll.monitoringMetadata" (dict "top" . "extra" $extra) }}
data:
  plimsoll.json: |
    {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
