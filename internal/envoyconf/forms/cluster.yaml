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
        # Notices a server that has frozen or vanished.
        connection_keepalive: {interval: 10s, timeout: 5s}
${endpoints}
