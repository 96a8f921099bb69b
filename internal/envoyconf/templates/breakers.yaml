circuit_breakers:
  thresholds:
    - {max_connections: 1000000000, max_pending_requests: 1000000000, max_requests: 1000000000}
