# The policy reads the caller's address, which a sidecar would take from X-Forwarded-For.
- applyTo: NETWORK_FILTER
  match:
    context: SIDECAR_INBOUND
    listener:
      filterChain:
        filter:
          name: envoy.filters.network.http_connection_manager
  patch:
    operation: MERGE
    value:
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
        use_remote_address: true
        # These leave X-Forwarded-For and X-Request-Id as they came.
        skip_xff_append: true
        preserve_external_request_id: true
