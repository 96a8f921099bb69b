- applyTo: VIRTUAL_HOST
  match:
    context: ${context}
    ${proxy}
  patch:
    operation: MERGE
    value:
      ${no_copy}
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
        ${no_copy_reply}
