# yaml-language-server: $schema=../docs/policy.schema.json
#
# A model server that runs eight generations at once. Each takes seconds, so a
# caller would rather wait than be turned away.
#
# Envoy must forward nothing beyond what envoy/envoy.yaml does. The wait is
# longer than its `message_timeout`, so keep `max_message_timeout`, which lets
# Plimsoll extend that timer.
pools:
  default:
    # No priorities are in use, so any request can have any slot. It keeps the
    # slot until the last token of its answer has been sent.
    requests: 8
    bytes: 64MiB
    max_body: 8MiB
    queue: {size: 32, wait: 30s}
rules:
  # These never touch the model.
  - name: cheap
    match: {path: [/health, /metrics, /v1/models], method: GET}
    exempt: true
# Without `retry_after`, a refused caller would be told to stay away for 30 s.
reply: {status: 429, retry_after: 5s}
