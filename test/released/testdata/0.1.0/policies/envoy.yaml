# A policy to start from. It suits envoy.yaml beside it.
priority:
  # Believed from every caller, so have your edge set or strip it.
  header: x-priority
pools:
  default:
    requests: 512
    bytes: 512MiB
    max_body: 32MiB
    queue: {size: 256, wait: 1s}
