{{/* What has a proxy load the module. */}}

{{- define "plimsoll.modulePath" -}}
{{ .Values.module.path | default "/opt/plimsoll/libplimsoll.so" }}
{{- end }}

{{- define "plimsoll.adminPort" -}}
{{ .Values.module.adminPort | default 19090 }}
{{- end }}

{{- define "plimsoll.moduleSettings" -}}
admin: "{{ if include "plimsoll.inSidecars" . }}127.0.0.1{{ end }}:{{ include "plimsoll.adminPort" . }}"
policy: |
  {{- include "plimsoll.policy" . | nindent 2 }}
{{- end }}

{{- define "plimsoll.moduleFilter" -}}
name: {{ include "plimsoll.name" . }}
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilter
  dynamic_module_config:
    module: {local: {filename: {{ include "plimsoll.modulePath" . | quote }}}}
    do_not_close: true
  filter_name: {{ include "plimsoll.name" . }}
  filter_config:
    "@type": type.googleapis.com/google.protobuf.Struct
    value:
      {{- include "plimsoll.moduleSettings" . | nindent 6 }}
{{- end }}

{{- define "plimsoll.claimsFilter" -}}
name: plimsoll.claims
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.set_filter_state.v3.Config
  on_request_headers:
    - object_key: plimsoll.claims
      factory_key: envoy.string
      format_string:
        text_format_source: {inline_string: "%DYNAMIC_METADATA(envoy.filters.http.jwt_authn)%"}
{{- end }}

{{/* The patches that let Prometheus read a sidecar's /metrics. */}}
{{- define "plimsoll.scrapePatches" -}}
{{- $metrics := print (include "plimsoll.name" .) "-metrics" -}}
- applyTo: CLUSTER
  match: {context: SIDECAR_INBOUND}
  patch:
    operation: ADD
    value:
      name: {{ $metrics }}
      connect_timeout: 1s
      load_assignment:
        cluster_name: {{ $metrics }}
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: {{ include "plimsoll.adminPort" . }}}
- applyTo: FILTER_CHAIN
  match:
    context: SIDECAR_INBOUND
    listener: {name: virtualInbound}
  patch:
    operation: ADD
    value:
      name: {{ $metrics }}
      filter_chain_match: {destination_port: {{ include "plimsoll.adminPort" . }}}
      filters:
        - name: envoy.filters.network.http_connection_manager
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
            stat_prefix: plimsoll_metrics
            route_config:
              validate_clusters: false
              virtual_hosts:
                - name: metrics
                  domains: ["*"]
                  routes:
                    - match: {path: /metrics}
                      route: {cluster: {{ $metrics }}}
            http_filters:
              - name: envoy.filters.http.router
                typed_config:
                  "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
{{- end }}
