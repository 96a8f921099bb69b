# For `promtool test rules`. Each case lists all that fires, so it also shows what stays quiet.
rule_files: [../../../deploy/chart/monitoring/alerts.yaml]
tests:
  - name: only overload of important traffic is critical
    interval: 15s
    input_series:
      - &envoy {series: 'envoy_http_rq_total{job="envoy"}', values: 0x80}
      - &noRoute {series: 'envoy_http_no_route{job="envoy"}', values: 0x80}
      - {series: 'plimsoll_shed_total{instance="a", pool="api", priority="high", reason="timeout"}', values: 0+1x80}
      - {series: 'plimsoll_shed_total{instance="b", pool="api", priority="high", reason="queue_full"}', values: 0+1x80}
      - {series: 'plimsoll_shed_total{pool="api", priority="low", reason="timeout"}', values: 0+100x80}
      - {series: 'plimsoll_shed_total{pool="api", priority="critical", reason="too_large"}', values: 0+1x80}
      - {series: 'plimsoll_shed_total{pool="blip", priority="critical", reason="timeout"}', values: 0x4 9x75}
      - {series: 'plimsoll_shadow_shed_total{pool="trial", priority="critical", reason="no_room"}', values: 0+1x80}
    promql_expr_test:
      - expr: &firing count without (alertstate, job) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="PlimsollImportantTrafficShed", severity="critical", pool="api", priority="high"}', value: 1}

  - name: normal traffic alerts by its share
    interval: 15s
    input_series:
      - *envoy
      - *noRoute
      - {series: 'plimsoll_admitted_total{pool="full", priority="normal"}', values: 0+100x80}
      - {series: 'plimsoll_shed_total{pool="full", priority="normal", reason="timeout"}', values: 0+10x80}
      - {series: 'plimsoll_admitted_total{pool="busy", priority="normal"}', values: 0+100x80}
      - {series: 'plimsoll_shed_total{pool="busy", priority="normal", reason="timeout"}', values: 0+1x80}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PlimsollNormalTrafficShed", severity="warning", pool="full", priority="normal"}', value: 1}

  - name: long waits
    interval: 15s
    input_series:
      - *envoy
      - *noRoute
      - {series: 'plimsoll_wait_seconds_bucket{pool="slow", le="0.5"}', values: 0+80x80}
      - {series: 'plimsoll_wait_seconds_bucket{pool="slow", le="1"}', values: 0+100x80}
      - {series: 'plimsoll_wait_seconds_bucket{pool="slow", le="+Inf"}', values: 0+100x80}
      - {series: 'plimsoll_wait_seconds_bucket{pool="quick", le="0.5"}', values: 0+95x80}
      - {series: 'plimsoll_wait_seconds_bucket{pool="quick", le="1"}', values: 0+100x80}
      - {series: 'plimsoll_wait_seconds_bucket{pool="quick", le="+Inf"}', values: 0+100x80}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PlimsollLongWaits", severity="warning", pool="slow"}', value: 1}

  - name: a fault alerts until it is mended
    interval: 1m
    input_series:
      - *envoy
      - *noRoute
      - {series: 'plimsoll_policy_reload_failed{instance="a"}', values: 1x10 0x10}
      - {series: 'plimsoll_tls_reload_failed{instance="a"}', values: 0x20}
      - {series: 'plimsoll_policy_reload_failed{instance="b"}', values: 0x20}
      - {series: 'plimsoll_tls_reload_failed{instance="b"}', values: 1x10 0x10}
      - {series: 'plimsoll_misconfigured{problem="overrides_off"}', values: 1x10 0x10}
      - {series: 'plimsoll_fleet_fallback{pool="api"}', values: 1x10 0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="PlimsollReloadFailed", severity="warning", instance="a"}', value: 1}
          - {labels: '{alertname="PlimsollReloadFailed", severity="warning", instance="b"}', value: 1}
          - {labels: '{alertname="PlimsollMisconfigured", severity="warning", problem="overrides_off"}', value: 1}
          - {labels: '{alertname="PlimsollStoreUnreachable", severity="warning", pool="api"}', value: 1}
      - {expr: *firing, eval_time: 12m, exp_samples: []}

  - name: each way past the filter
    interval: 15s
    input_series:
      - {series: 'envoy_http_rq_total{job="envoy", instance="sound"}', values: 0+100x80}
      - {series: 'envoy_http_no_route{job="envoy", instance="sound"}', values: 0x80}
      - {series: 'envoy_http_ext_proc_streams_failed{job="envoy", instance="sound"}', values: 0x80}
      - {series: 'envoy_http_ext_proc_streams_started{job="envoy", instance="sound"}', values: 0+120x80}
      - {series: 'envoy_http_ext_proc_failure_mode_allowed{job="envoy", instance="sound"}', values: 7x80}
      - {series: 'envoy_http_rq_total{job="envoy", instance="sound", envoy_http_conn_manager_prefix="eg-ready-http"}', values: 0+1x80}
      - {series: 'envoy_http_rq_total{job="envoy", instance="idle"}', values: 5x80}
      - {series: 'envoy_http_rq_total{job="envoy", instance="never attached"}', values: 0+100x80}
      - {series: 'envoy_http_no_route{job="envoy", instance="never attached"}', values: 0x80}
      - {series: 'envoy_http_rq_total{job="envoy", instance="some routes"}', values: 0+100x80}
      - {series: 'envoy_http_no_route{job="envoy", instance="some routes"}', values: 0x80}
      - {series: 'envoy_http_ext_proc_streams_failed{job="envoy", instance="some routes"}', values: 0x80}
      - {series: 'envoy_http_ext_proc_streams_started{job="envoy", instance="some routes"}', values: 0+70x80}
      - {series: 'envoy_http_ext_proc_failure_mode_allowed{job="envoy", instance="open"}', values: 0+100x80}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PlimsollBypassed", severity="critical", instance="never attached"}', value: 1}
          - {labels: '{alertname="PlimsollBypassed", severity="critical", instance="some routes"}', value: 1}
          - {labels: '{alertname="PlimsollFailingOpen", severity="critical", instance="open"}', value: 1}

  - name: silence from Envoy is not taken for health
    interval: 1m
    input_series:
      - {series: plimsoll_build_info, values: 1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PlimsollEnvoyNotScraped", severity="warning"}', value: 1}
