# Envoy in front of one service, with Plimsoll deciding each request.
# Written by `extproc generate envoy`. After a change, run `extproc check` on it.
admin:
  address:
    socket_address: {address: 127.0.0.1, port_value: 9901}
static_resources:
  listeners:
    - name: ingress
      address:
        socket_address: {address: 127.0.0.1, port_value: 10000}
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
                # A silent client would otherwise keep its reservation for longer.
                stream_idle_timeout: 120s
                # On HTTP/2 a waiting request's body fills its window instead.
                http2_protocol_options:
                  initial_stream_window_size: 262144
                  initial_connection_window_size: 16777216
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
                      routes:
                        - name: grpc
                          match: {prefix: /, grpc: {}}
                          route: {cluster: service_grpc, timeout: 0s}
                        - name: http
                          match: {prefix: /}
                          route: {cluster: service, timeout: 120s}
                http_filters:
                  # Authentication goes above this filter, so that strangers take no room.
                  - name: plimsoll
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                      grpc_service:
                        envoy_grpc:
                          cluster_name: plimsoll
                      # Failing closed would turn a crash of Plimsoll into a failure of
                      # every request in flight.
                      failure_mode_allow: true
                      # The end of the stream is the release. Waiting for trailers keeps it
                      # open to the response's last byte, and costs no message.
                      processing_mode:
                        request_header_mode: SEND
                        response_header_mode: SKIP
                        response_trailer_mode: SEND
                      # A request that outwaits this timer gets no verdict, so it is well
                      # above queue.wait and Plimsoll may extend it.
                      message_timeout: 10s
                      max_message_timeout: 3600s
                      # Cookies and credentials stay out. Add any header that the policy names.
                      forward_rules:
                        allowed_headers:
                          patterns:
                            - exact: ":authority"
                            - exact: ":method"
                            - exact: ":path"
                            - exact: ":status"
                            - exact: content-length
                            - exact: content-type
                            - exact: upgrade
                            - exact: x-priority
                            - exact: grpc-timeout
                            - exact: x-envoy-expected-rq-timeout-ms
                      # Lets Plimsoll ask to count a body of undeclared length.
                      allow_mode_override: true
                      # Says why a request was shed, or would have been, for the access log.
                      metadata_options:
                        receiving_namespaces:
                          untyped:
                            - plimsoll
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: plimsoll
      connect_timeout: 1s
      # Each request in flight holds a stream. Past a breaker, 1,024 by default,
      # requests would get no verdict.
      circuit_breakers:
        thresholds:
          - {max_connections: 1000000000, max_pending_requests: 1000000000, max_requests: 1000000000}
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options:
              # Newer releases would open another connection for every 1,024 streams.
              max_concurrent_streams: 1000000
              # Notices a server that has frozen or vanished.
              connection_keepalive: {interval: 10s, timeout: 5s}
      load_assignment:
        cluster_name: plimsoll
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 9002}
    - name: service
      connect_timeout: 5s
      # Plimsoll limits the service, and a breaker would shed without regard to priority.
      circuit_breakers:
        thresholds:
          - {max_connections: 1000000000, max_pending_requests: 1000000000, max_requests: 1000000000}
      load_assignment:
        cluster_name: service
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8080}
    - name: service_grpc
      connect_timeout: 5s
      circuit_breakers:
        thresholds:
          - {max_connections: 1000000000, max_pending_requests: 1000000000, max_requests: 1000000000}
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options: {}
      load_assignment:
        cluster_name: service_grpc
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8080}
