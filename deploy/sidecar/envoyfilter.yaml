# Written by `extproc generate istio`. Istio drops a misspelt field in silence, so
# after a change, run `extproc check` on it.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: plimsoll-sidecar
spec:
  workloadSelector:
    labels:
      plimsoll: sidecar
  configPatches:
    - applyTo: CLUSTER
      match:
        context: SIDECAR_INBOUND
      patch:
        operation: ADD
        value:
          name: plimsoll-sidecar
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
                  # Envoy would close the connection when over 1,000 requests end at once.
                  max_outbound_control_frames: 1000000
                  max_outbound_frames: 10000000
                  # Notices a server that has frozen or vanished.
                  connection_keepalive: {interval: 10s, timeout: 5s}
          # A replica that is stopping, or dead, is asked nothing while another is well.
          health_checks:
            - grpc_health_check: {}
              interval: 1s
              no_traffic_interval: 1s
              timeout: 5s
              healthy_threshold: 1
              unhealthy_threshold: 1
          common_lb_config:
            healthy_panic_threshold: {value: 1}
          load_assignment:
            cluster_name: plimsoll-sidecar
            endpoints:
              - lb_endpoints:
                  - endpoint:
                      address:
                        socket_address: {address: 127.0.0.1, port_value: 9002}
    # Just before the router is after authentication and authorization, so strangers take no room.
    - applyTo: HTTP_FILTER
      match:
        context: SIDECAR_INBOUND
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter:
                name: envoy.filters.http.router
      patch:
        operation: INSERT_BEFORE
        value:
          name: plimsoll-sidecar
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
            # The authority says whether these routes are safe for watching bodies. If they
            # are not, Plimsoll watches none, whatever its policy comes to say.
            grpc_service:
              envoy_grpc:
                cluster_name: plimsoll-sidecar
                authority: no-watch-bodies.plimsoll
                skip_envoy_headers: true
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
                  - exact: grpc-timeout
                  - exact: connect-timeout-ms
                  - exact: x-envoy-expected-rq-timeout-ms
                  - exact: expect
                  - exact: grpc-status
                  - exact: te
                  - exact: x-envoy-original-url
                  - exact: content-encoding
                  - exact: grpc-encoding
                  - exact: connect-content-encoding
            # Lets Plimsoll ask for a response's headers, or to watch a body.
            allow_mode_override: true
            # Says why a request was shed, or would have been, for the access log.
            metadata_options:
              receiving_namespaces:
                untyped:
                  - plimsoll
    - applyTo: CLUSTER
      match:
        context: SIDECAR_INBOUND
      patch:
        operation: ADD
        value:
          name: plimsoll-sidecar-metrics
          connect_timeout: 1s
          load_assignment:
            cluster_name: plimsoll-sidecar-metrics
            endpoints:
              - lb_endpoints:
                  - endpoint:
                      address:
                        socket_address: {address: 127.0.0.1, port_value: 9090}
    # Lets Prometheus read /metrics on this port, and nothing else, without mutual TLS and without taking a slot.
    - applyTo: FILTER_CHAIN
      match:
        context: SIDECAR_INBOUND
        listener: {name: virtualInbound}
      patch:
        operation: ADD
        value:
          name: plimsoll-sidecar-metrics
          filter_chain_match: {destination_port: 9090}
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
                          route: {cluster: plimsoll-sidecar-metrics}
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
