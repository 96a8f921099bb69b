# Written by `extproc generate istio`. Istio drops a misspelt field in silence, so
# after a change, run `extproc check` on it.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: ${name}
  ${namespace}
spec:
  ${selector}
  configPatches:
    - applyTo: CLUSTER
      match:
        context: ${context}
        ${proxy}
      patch:
        operation: ADD
        value:
          name: ${name}
          ${cluster}
    # Just before the router is after authentication, so strangers take no room.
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
          # Not the standard name, which Istio uses for inference pools.
          name: ${name}
          typed_config:
            ${filter}
    ${windows}
    ${routes}
