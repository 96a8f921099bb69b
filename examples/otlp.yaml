# yaml-language-server: $schema=../docs/policy.schema.json
#
# An OTLP receiver, such as the OpenTelemetry Collector, over gRPC and HTTP.
# Most exporters compress, so a batch weighs what it decodes to.
#
# Envoy must forward nothing beyond what envoy/envoy.yaml does.
pools:
  default:
    requests: 1000
    weigh: decoded
    bytes: 128MiB
    # An exporter drops a batch that gets 413. This is the Collector's own cap over HTTP.
    max_body: 20MiB
    # An exporter gives a batch 10 s, retries included, and this wait is part of them.
    queue: {size: 500, wait: 1s}
rules:
  - name: health
    match: {prefix: /grpc.health.v1.Health}
    exempt: true
# Exporters retry 503 and UNAVAILABLE. The jitter spreads the retries.
reply: {status: 503, retry_after: 1s, jitter: 2s}
