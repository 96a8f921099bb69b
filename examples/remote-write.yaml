# yaml-language-server: $schema=../docs/policy.schema.json
#
# A Prometheus that receives remote write. Each batch is compressed, and takes
# about 15 times its decoded size in memory while it is stored. So `bytes` looks
# small. To size it for your own, see docs/sizing.md.
#
# Envoy must forward nothing beyond what envoy/envoy.yaml does.
pools:
  # Queries, which a flood of writes then cannot keep out.
  default:
    requests: 64
  write:
    requests: 256
    weigh: decoded
    bytes: 16MiB
    # A sender drops a batch that gets 413, so leave room above the largest.
    max_body: 8MiB
    # A sender gives each try 30 s.
    queue: {size: 512, wait: 5s}
rules:
  - name: probes
    match: {path: [/-/healthy, /-/ready, /metrics], method: GET}
    exempt: true
  - name: write
    match: {path: /api/v1/write, headers: {content-encoding: snappy}}
    pool: write
  # Prometheus decodes a batch even if it is not labelled as snappy, so that one is taken to be large.
  - name: unlabelled
    match: {path: /api/v1/write}
    pool: write
    body: 4MiB
    max_body: 1MiB
# A sender retries 503, and by default drops its samples at a 429.
reply: {status: 503, retry_after: 1s, jitter: 2s}
