name: ${name}
connect_timeout: 1s
# Each request in flight holds a stream. Past a breaker, 1,024 by default,
# requests would get no verdict.
${breakers}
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
${endpoints}
${tls}
