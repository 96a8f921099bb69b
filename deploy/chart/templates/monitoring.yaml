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
  {{- if (.Values.module).enabled }}
  namespaceSelector:
    matchNames: [{{ include "plimsoll.proxyNamespace" . | quote }}]
  selector:
    matchLabels: {{ include "plimsoll.proxyLabels" . }}
  podMetricsEndpoints: [{port: plimsoll-admin, interval: 15s}]
  {{- else }}
  selector:
    matchLabels:
      {{- include "plimsoll.selector" . | nindent 6 }}
  podMetricsEndpoints: [{port: admin, interval: 15s}]
  {{- end }}
{{- end }}

{{- if .Values.monitoring.alerts }}
{{- $envoys := .Values.monitoring.envoyMatchers | default (printf "namespace=%q" (include "plimsoll.proxyNamespace" .)) }}
{{- $groups := (.Files.Get "monitoring/alerts.yaml" | replace `job!=""` $envoys | fromYaml).groups }}
{{- /* The file's second group is for the server. */}}
{{- if (.Values.module).enabled }}
  {{- $groups = list (first $groups) }}
  {{- /* The module's own alert reads the labels that our PodMonitor gives. */}}
  {{- if eq .Values.monitoring.scrape "podMonitor" }}
    {{- $targets := printf "namespace=%q" (include "plimsoll.proxyNamespace" .) }}
    {{- $groups = concat $groups (.Files.Get "monitoring/module-alerts.yaml" | replace `job!=""` $targets | fromYaml).groups }}
  {{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "plimsoll.monitoringMetadata" (dict "top" . "extra" dict) }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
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
