# yaml-language-server: $schema=../docs/policy.schema.json
#
# An OpenAI-style model server that runs eight generations at once. Each takes
# seconds, so a caller would rather wait than be turned away.
#
# The wait is longer than Envoy's `message_timeout`, so keep
# `max_message_timeout`, which lets Plimsoll extend that timer. Envoy must also
# forward the API key. Add to `forward_rules`:
#
#   - exact: authorization
tenant:
  # Each free slot goes to the key that holds the fewest, so one busy key cannot starve the rest.
  header: authorization
  weights:
    # This key gets twice the share. The digest is from: printf %s 'Bearer sk-example' | sha256sum
    sha256:ac3a082afe3387dc2178486acff3da122d6f0fe990defc2d0268c01baeac34cf: 2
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
# OpenAI's client libraries retry a 429, and show the message of a JSON error.
reply: {status: 429, retry_after: 5s, format: json}
