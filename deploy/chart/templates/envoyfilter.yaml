{{- /* `extproc generate istio` prints the same, and says why each setting is there. */}}
{{- if eq .Values.proxy "istio" }}
{{- $name := include "plimsoll.name" . }}
{{- $reads := include "plimsoll.reads" . | fromJson -}}
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
{{ include "plimsoll.metadata" . }}
spec:
  workloadSelector:
    labels: {{ include "plimsoll.istioSelector" . }}
  configPatches:
    - applyTo: CLUSTER
      match:
        context: GATEWAY
        proxy: {metadata: {NAMESPACE: {{ quote $.Release.Namespace }}}}
      patch:
        operation: ADD
        value:
          name: {{ $name }}
          connect_timeout: 1s
          circuit_breakers:
            thresholds:
              - {max_connections: 1000000000, max_pending_requests: 1000000000, max_requests: 1000000000}
          typed_extension_protocol_options:
            envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
              "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
              explicit_http_config:
                http2_protocol_options:
                  max_concurrent_streams: 1000000
                  max_outbound_control_frames: 1000000
                  max_outbound_frames: 10000000
                  connection_keepalive: {interval: 10s, timeout: 5s}
          health_checks:
            - grpc_health_check: {}
              interval: 1s
              no_traffic_interval: 1s
              timeout: 5s
              healthy_threshold: 1
              unhealthy_threshold: 1
          common_lb_config:
            healthy_panic_threshold: {value: 1}
          type: STRICT_DNS
          dns_lookup_family: V4_PREFERRED
          load_assignment:
            cluster_name: {{ $name }}
            endpoints:
              - lb_endpoints:
                  - endpoint:
                      address:
                        socket_address: {address: {{ $name }}.{{ .Release.Namespace }}.svc, port_value: 9002}
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        proxy: {metadata: {NAMESPACE: {{ quote $.Release.Namespace }}}}
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter:
                name: envoy.filters.http.router
      patch:
        operation: INSERT_BEFORE
        value:
          name: {{ $name }}
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
            grpc_service:
              envoy_grpc:
                cluster_name: {{ $name }}
                skip_envoy_headers: true
                authority: {{ if ne (include "plimsoll.watchBodies" .) "true" }}no-{{ end }}watch-bodies.plimsoll
            {{- if not .Values.failClosed }}
            failure_mode_allow: true
            {{- end }}
            processing_mode:
              request_header_mode: SEND
              response_header_mode: SKIP
              response_trailer_mode: SEND
            allow_mode_override: true
            message_timeout: {{ include "plimsoll.messageTimeout" . }}s
            max_message_timeout: 3600s
            {{- with $reads.attributes }}
            request_attributes: {{ toJson . }}
            {{- end }}
            forward_rules:
              allowed_headers:
                patterns:
                  {{- range $reads.headers }}
                  - exact: {{ quote . }}
                  {{- end }}
            metadata_options:
              receiving_namespaces: {untyped: [plimsoll]}
              {{- with $reads.namespaces }}
              forwarding_namespaces: {untyped: {{ toJson . }}}
              {{- end }}
    {{- $stream := .Values.istio.streamWindowBytes | default 1048576 | int64 }}
    {{- with include "plimsoll.connectionWindow" (dict "top" . "stream" $stream) }}
    - applyTo: NETWORK_FILTER
      match:
        context: GATEWAY
        proxy: {metadata: {NAMESPACE: {{ quote $.Release.Namespace }}}}
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
      patch:
        operation: MERGE
        value:
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
            http2_protocol_options:
              initial_stream_window_size: {{ $stream }}
              initial_connection_window_size: {{ . }}
    {{- end }}
    {{- if eq (include "plimsoll.watchBodies" .) "true" }}
    - applyTo: VIRTUAL_HOST
      match:
        context: GATEWAY
        proxy: {metadata: {NAMESPACE: {{ quote $.Release.Namespace }}}}
      patch:
        operation: MERGE
        value:
          request_body_buffer_limit: 0
    - applyTo: NETWORK_FILTER
      match:
        context: GATEWAY
        proxy: {metadata: {NAMESPACE: {{ quote $.Release.Namespace }}}}
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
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
