# yaml-language-server: $schema=../docs/policy.schema.json
#
# A multi-tenant API. The caller's JWT says who it is and what it pays for, so
# no header can claim either.
#
# Envoy must run envoy.filters.http.jwt_authn before Plimsoll, with any
# `payload_in_metadata` key on the provider, and forward its metadata:
#
#   metadata_options:
#     forwarding_namespaces: {untyped: [envoy.filters.http.jwt_authn]}
priority:
  claim: plan
  map: {enterprise: high, team: normal, free: low}
  # For a caller with no token, or with a plan that is not listed.
  default: low
tenant:
  claim: org
  # Under contention this customer gets twice the share of any other.
  weights: {acme: 2}
pools:
  default:
    requests: 100
    bytes: 128MiB
    max_body: 4MiB
    # No one customer takes more than half, even of an idle service.
    tenant_max: 50
    queue: {size: 200, wait: 500ms}
  # Event streams last for hours, and would otherwise use up the slots above.
  events:
    requests: 2000
    tenant_max: 10
    queue: {size: 0}
rules:
  - name: probes
    match: {path: /healthz}
    exempt: true
  - name: events
    match: {prefix: /v1/events}
    pool: events
    priority: low
  - name: exports
    match: {prefix: /v1/exports}
    priority: best-effort
# Unlike 503, 429 does not count toward a caller's outlier detection.
reply: {status: 429, jitter: 2s}
