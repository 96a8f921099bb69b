# Just before the router is after authentication and authorization, so strangers take no room.
- applyTo: HTTP_FILTER
  match:
    context: ${context}
    ${proxy}
    listener:
      filterChain:
        filter:
          name: envoy.filters.network.http_connection_manager
          subFilter:
            name: envoy.filters.http.router
  patch:
    operation: INSERT_BEFORE
    value:
      ${value}
