# Prometheus rules. docs/operations.md says what to do about each.
# Narrow job!="" to the Envoys that should be asking Plimsoll. The chart does that itself.
groups:
  - name: plimsoll
    rules:
      - alert: PlimsollImportantTrafficShed
        # The reasons left out are not overload.
        expr: |
          sum without (instance, pod, reason, resource) (
            rate(plimsoll_shed_total{priority=~"critical|high", reason!~"too_large|stalled|draining"}[1m])
          ) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} is shedding {{ $labels.priority }} requests.
      - alert: PlimsollNormalTrafficShed
        # In a policy with no priorities, all traffic is normal.
        expr: |
          sum without (instance, pod, reason, resource) (
            rate(plimsoll_shed_total{priority="normal", reason!~"too_large|stalled|draining"}[5m])
          ) > 0.05 * sum without (instance, pod) (rate(plimsoll_admitted_total{priority="normal"}[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} sheds more than one normal request for every 20 that it admits.
      - alert: PlimsollLongWaits
        expr: histogram_quantile(0.9, sum without (instance, pod) (rate(plimsoll_wait_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A tenth of the requests admitted to pool {{ $labels.pool }} wait for over half a second.
      - alert: PlimsollReloadFailed
        expr: plimsoll_policy_reload_failed == 1 or plimsoll_tls_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy or TLS files of {{ $labels.instance }} are bad, and it would not start again with them.
      - alert: PlimsollMisconfigured
        expr: plimsoll_misconfigured == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The Envoy that asks {{ $labels.instance }} shows signs of {{ $labels.problem }}.
      - alert: PlimsollStoreUnreachable
        expr: plimsoll_fleet_fallback == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no lease on pool {{ $labels.pool }}, and uses its fallback share."
  # With the module, use module-alerts.yaml in place of this group.
  - name: plimsoll-server
    rules:
      - alert: PlimsollFailingOpen
        expr: rate(envoy_http_ext_proc_failure_mode_allowed{job!=""}[1m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Envoy {{ $labels.instance }} gets no verdict, and lets requests through uncounted.
      - alert: PlimsollFailingClosed
        expr: |
          rate(envoy_http_ext_proc_streams_failed{job!=""}[1m]) + rate(envoy_http_ext_proc_message_timeouts[1m]) > 0
          unless rate(envoy_http_ext_proc_failure_mode_allowed[1m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Envoy {{ $labels.instance }} gets no verdict, and fails those requests.
      - alert: PlimsollBypassed
        # A filter that was never attached has no series, which a comparison would pass over and `unless` does not.
        # The prefixes left out are Envoy's own traffic, and Envoy Gateway's probes and scrapes.
        # A request with no route is never asked about, and one that failed to be is for the two alerts above.
        expr: |
          rate(envoy_http_rq_total{job!="", envoy_http_conn_manager_prefix!~"admin|async-client|eg-ready.*|eg-stats.*"}[5m]) - rate(envoy_http_no_route[5m]) > 0
          unless (rate(envoy_http_ext_proc_streams_started[5m]) + rate(envoy_http_ext_proc_streams_failed[5m]))
            / (rate(envoy_http_rq_total[5m]) - rate(envoy_http_no_route[5m])) > 0.95
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Envoy {{ $labels.instance }} routes requests without asking Plimsoll.
      - alert: PlimsollEnvoyNotScraped
        expr: absent(envoy_http_rq_total{job!=""}) or absent(envoy_http_no_route{job!=""})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no HTTP statistics from Envoy, so it cannot tell whether Plimsoll is being asked.
