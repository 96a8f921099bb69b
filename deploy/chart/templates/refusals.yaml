{{- /* Values that cannot go together. This makes no resource. */}}
{{- $reads := include "plimsoll.reads" . | fromJson }}
{{- $tls := .Values.tls | default dict }}
{{- if and $tls.clientSecret (not $tls.serverSecret) }}
  {{- fail "tls.clientSecret is for mutual TLS, so set tls.serverSecret too" }}
{{- end }}
{{- if include "plimsoll.inSidecars" . }}
  {{- if not (.Values.module).enabled }}
    {{- fail "istio.context=sidecar needs module.enabled=true; for the server as a sidecar, use deploy/sidecar" }}
  {{- else if not .Values.istio.selector }}
    {{- fail "set istio.selector to the labels of the service's pods" }}
  {{- else if has "source.address" $reads.attributes }}
    {{- fail "the policy reads callers' addresses, which a caller can forge at a sidecar; name callers by identity" }}
  {{- end }}
{{- end }}
{{- if (.Values.module).enabled }}
  {{- if or .Values.failClosed $tls.serverSecret }}
    {{- fail "failClosed and tls are for the server, and with module.enabled there is none" }}
  {{- else if ne (include "plimsoll.secrets" .) "{}" }}
    {{- fail "the chart cannot mount a Secret in the proxy's pods; do that yourself, and name the file in policy.fleet.password_file or ca_file" }}
  {{- else if eq .Values.monitoring.scrape "annotations" }}
    {{- fail "the chart cannot annotate the proxy's pods; use monitoring.scrape=podMonitor" }}
  {{- else if and (eq .Values.proxy "envoy-gateway") $reads.namespaces }}
    {{- fail "Envoy Gateway cannot show claims to a module; have the SecurityPolicy's claimToHeaders put them in headers, and read those" }}
  {{- end }}
{{- end }}
