{{- /* `extproc generate istio` prints the same, and says why each setting is there. */}}
{{- if eq .Values.proxy "istio" }}
{{- $match := dict "context" "GATEWAY" "proxy" (dict "metadata" (dict "NAMESPACE" .Release.Namespace)) }}
{{- if include "plimsoll.inSidecars" . }}{{ $match = dict "context" "SIDECAR_INBOUND" }}{{ end }}
{{- $manager := dict "name" "envoy.filters.network.http_connection_manager" }}
{{- $matchManager := merge (dict "listener" (dict "filterChain" (dict "filter" $manager))) $match }}
{{- $router := merge (dict "subFilter" (dict "name" "envoy.filters.http.router")) $manager }}
{{- $matchRouter := merge (dict "listener" (dict "filterChain" (dict "filter" $router))) $match }}
{{- $module := (.Values.module).enabled }}
{{- $filters := list "plimsoll.serverFilter" }}
{{- if $module }}
  {{- $filters = list "plimsoll.moduleFilter" }}
  {{- if (include "plimsoll.reads" . | fromJson).namespaces }}{{ $filters = prepend $filters "plimsoll.claimsFilter" }}{{ end }}
{{- end -}}
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
{{ include "plimsoll.metadata" . }}
spec:
  workloadSelector:
    labels: {{ include "plimsoll.proxyLabels" . }}
  configPatches:
    {{- if not $module }}
    - applyTo: CLUSTER
      match: {{ toJson $match }}
      patch:
        operation: ADD
        value:
          {{- include "plimsoll.cluster" . | nindent 10 }}
    {{- end }}
    {{- range $filters }}
    - applyTo: HTTP_FILTER
      match: {{ toJson $matchRouter }}
      patch:
        operation: INSERT_BEFORE
        value:
          {{- include . $ | nindent 10 }}
    {{- end }}
    {{- if and $module (include "plimsoll.inSidecars" .) }}
    {{- include "plimsoll.scrapePatches" . | nindent 4 }}
    {{- end }}
    {{- $stream := .Values.istio.streamWindowBytes | default 1048576 | int64 }}
    {{- with include "plimsoll.connectionWindow" (dict "top" . "stream" $stream) }}
    - applyTo: NETWORK_FILTER
      match: {{ toJson $matchManager }}
      patch:
        operation: MERGE
        value:
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
            http2_protocol_options:
              initial_stream_window_size: {{ $stream }}
              initial_connection_window_size: {{ . }}
    {{- end }}
    {{- if and (not $module) (eq (include "plimsoll.watchBodies" .) "true") }}
    - applyTo: VIRTUAL_HOST
      match: {{ toJson $match }}
      patch:
        operation: MERGE
        value:
          request_body_buffer_limit: 0
    - applyTo: NETWORK_FILTER
      match: {{ toJson $matchManager }}
      patch:
        operation: MERGE
        value:
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
            local_reply_config:
              mappers:
                - filter:
                    status_code_filter:
                      comparison: {op: EQ, value: {default_value: 507, runtime_key: plimsoll.no_copy_status}}
                  status_code: 503
    {{- end }}
{{- end }}
