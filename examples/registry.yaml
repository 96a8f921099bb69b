# yaml-language-server: $schema=../docs/policy.schema.json
#
# An OCI registry, such as Distribution. It streams layers to storage, so a
# layer of any size costs it only a buffer.
#
# Envoy must forward nothing beyond what envoy/envoy.yaml does. Keep its
# `max_message_timeout`, since a push may wait for longer than `message_timeout`.
pools:
  # Pulls, manifests and tags. A registry takes manifests of up to 4 MiB.
  default:
    requests: 400
    bytes: 64MiB
    max_body: 4MiB
  # A pool of their own, so that a burst of pushes cannot stop a pull. A client
  # sends about five layers at once, and fails the push if one is refused.
  push:
    requests: 32
    queue: {size: 256, wait: 30s}
rules:
  # Clients and probes both ask this. A probe that is shed gets a busy replica restarted.
  - name: probe
    match: {path: /v2/, method: GET}
    exempt: true
  # A layer weighs its buffer and not its size, which is capped all the same.
  - name: upload
    match: {regex: '/v2/.+/blobs/uploads(/.*)?'}
    pool: push
    body: 1MiB
    max_body: 10GiB
  # Once its headers are out, a download is a copy from storage at the client's pace.
  - name: download
    match: {regex: '/v2/.+/blobs/[^/]+', method: GET}
    release: response-headers
  # A listing stops at 30% of the pool, which leaves the rest to pulls.
  - name: catalog
    match: {path: /v2/_catalog}
    priority: low
