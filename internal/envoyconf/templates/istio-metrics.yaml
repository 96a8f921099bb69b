# Lets Prometheus read /metrics on this port, and nothing else, without mutual TLS and without taking a slot.
- applyTo: FILTER_CHAIN
  match:
    context: SIDECAR_INBOUND
    listener: {name: virtualInbound}
  patch:
    operation: ADD
    value:
      name: ${metrics}
      filter_chain_match: {destination_port: ${admin_port}}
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
                      route: {cluster: ${metrics}}
            http_filters:
              - name: envoy.filters.http.router
                typed_config:
                  "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
