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
                  connection_keepalive: {interval: 10s, timeout: 5s}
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
{{- end }}
