{{/* The cluster and the filter with which Istio's proxy calls the server. */}}

{{- define "plimsoll.cluster" -}}
{{- $name := include "plimsoll.name" . -}}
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
              socket_address: {address: {{ include "plimsoll.host" . }}, port_value: 9002}
{{- with (.Values.tls).serverSecret }}
transport_socket:
  name: envoy.transport_sockets.tls
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
    sni: {{ include "plimsoll.host" $ }}
    common_tls_context:
      alpn_protocols: [h2]
      combined_validation_context:
        default_validation_context:
          match_typed_subject_alt_names: [{san_type: DNS, matcher: {exact: {{ include "plimsoll.host" $ }}}}]
        validation_context_sds_secret_config:
          name: kubernetes://{{ . }}-cacert
          sds_config: {ads: {}, resource_api_version: V3}
      {{- with $.Values.tls.clientSecret }}
      tls_certificate_sds_secret_configs:
        - name: kubernetes://{{ . }}
          sds_config: {ads: {}, resource_api_version: V3}
      {{- end }}
{{- end }}
{{- end }}

{{- define "plimsoll.serverFilter" -}}
{{- $name := include "plimsoll.name" . }}
{{- $reads := include "plimsoll.reads" . | fromJson -}}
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
{{- end }}
