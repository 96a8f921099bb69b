# yaml-language-server: $schema=../docs/policy.schema.json
#
# A gRPC ingest service. Memory is what runs out, and a call weighs the
# messages that it has in flight, so an idle stream costs only its slot.
#
# Envoy must forward the tenant's header. Add to `forward_rules`:
#
#   - exact: x-scope-orgid
tenant:
  header: x-scope-orgid
pools:
  default:
    requests: 2000
    bytes: 256MiB
    # The cap on one message. A stream may carry any number.
    max_body: 4MiB
    queue: {size: 500, wait: 2s}
rules:
  - name: health
    match: {prefix: /grpc.health.v1.Health}
    exempt: true
  # A batch takes about four times its size once it is decoded.
  - name: push
    match: {path: /ingest.v1.Ingest/Push}
    scale: 4
  # An import is committed at its end, so the service keeps every message until then.
  - name: import
    match: {path: /ingest.v1.Ingest/Import}
    body: grow
    priority: low
# Agents keep their data and try again, and the jitter stops them doing so in step.
reply: {retry_after: 5s, jitter: 5s}
