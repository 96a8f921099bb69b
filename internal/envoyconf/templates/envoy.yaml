# Envoy in front of one service, with Plimsoll deciding each request.
# Written by `extproc generate envoy`. After a change, run `extproc check` on it.
admin:
  address:
    ${admin}
static_resources:
  listeners:
    - name: ingress
      address:
        ${listen}
      # The body of a waiting request fills this buffer, outside Plimsoll's count.
      per_connection_buffer_limit_bytes: 262144
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: ingress
                # Otherwise Envoy takes the caller's address from X-Forwarded-For.
                use_remote_address: true
                # Envoy keeps x-envoy-expected-rq-timeout-ms only from these. List your own proxies.
                internal_address_config:
                  cidr_ranges: [{address_prefix: 127.0.0.0, prefix_len: 8}]
                # A client that asks first hears of its shed before it uploads.
                proxy_100_continue: true
                # Ends an exchange in which both sides are silent, and so frees its reservation.
                stream_idle_timeout: ${idle}
                # On HTTP/2 a waiting request's body fills its window instead. The connection's
                # window has room for every waiter that the policy allows.
                http2_protocol_options:
                  initial_stream_window_size: ${stream_window}
                  initial_connection_window_size: ${connection_window}
                ${no_copy_reply}
                upgrade_configs:
                  - upgrade_type: websocket
                access_log:
                  - name: envoy.access_loggers.stdout
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
                      log_format:
                        text_format_source:
                          inline_string: "%START_TIME% %REQ(:METHOD)% %PATH(NQ)% %RESPONSE_CODE% %RESPONSE_CODE_DETAILS% %DURATION%ms %DYNAMIC_METADATA(plimsoll)%\n"
                route_config:
                  virtual_hosts:
                    - name: service
                      domains: ["*"]
                      ${no_copy}
                      routes:
                        - name: grpc
                          match: {prefix: /, grpc: {}}
                          route: {cluster: service_grpc, timeout: 0s}
                        - name: http
                          match: {prefix: /}
                          # A timeout covers the whole response, so it would cut a long download.
                          route: {cluster: service, timeout: ${route_timeout}}
                http_filters:
                  # Authentication goes above this filter, so that strangers take no room.
                  ${claims}
                  ${plimsoll}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    ${server_cluster}
    - name: service
      connect_timeout: 5s
      # Plimsoll limits the service, and a breaker would shed without regard to priority.
      ${breakers}
      ${service}
    - name: service_grpc
      connect_timeout: 5s
      ${breakers}
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options: {}
      ${service_grpc}
