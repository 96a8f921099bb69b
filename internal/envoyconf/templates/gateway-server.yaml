extProc:
  - backendRefs:
      - name: ${service}
        ${service_namespace}
        port: ${port}
    backendSettings:
      # Each request in flight holds a stream. Past a breaker, 1,024 by default,
      # requests would get no verdict.
      circuitBreaker:
        maxConnections: 1000000000
        maxPendingRequests: 1000000000
        maxParallelRequests: 1000000000
      # A replica that is stopping, or dead, is asked nothing while another is well.
      healthCheck:
        active: {type: GRPC, interval: 1s, timeout: 5s, healthyThreshold: 1, unhealthyThreshold: 1}
        panicThreshold: 1
      # Notices a server that has frozen or vanished.
      http2:
        connectionKeepalive: {interval: 10s, timeout: 5s}
    # Failing closed turns a crash of Plimsoll into a failure of every request in flight.
    failOpen: ${fail_open}
    # A request that outwaits this timer gets no verdict, and here Plimsoll cannot
    # extend it. Give the server a --max-wait of half as long.
    messageTimeout: ${timeout}
    processingMode:
      request: {${request}}
      # Lets Plimsoll hold a reservation to the response's last byte, and count a
      # body of undeclared length. Without it nothing is limited.
      allowModeOverride: true
    metadata:
      ${readable}
      # Says why a request was shed, or would have been, for the access log.
      ${writable}
