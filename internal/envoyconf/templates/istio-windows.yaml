# On HTTP/2 a waiting request's body fills its stream window, in the proxy's memory. The
# connection's window has room for every waiter that the policy allows.
- applyTo: NETWORK_FILTER
  match:
    context: ${context}
    ${proxy}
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
          initial_stream_window_size: ${stream_window}
          initial_connection_window_size: ${connection_window}
