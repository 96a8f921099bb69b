# yaml-language-server: $schema=../docs/policy.schema.json
#
# A package registry. Installs are many and small; publishes are few and large,
# and the service holds each one in memory while it checks it.
#
# Envoy must forward nothing beyond what envoy/envoy.yaml does.
pools:
  default:
    requests: 400
    bytes: 64MiB
    max_body: 1MiB
  # A pool of their own, so that a burst of publishes cannot stop an install.
  publish:
    requests: 16
    bytes: 1GiB
    max_body: 200MiB
    queue: {size: 32, wait: 5s}
rules:
  # A probe that is shed gets a busy replica restarted.
  - name: probes
    match: {path: [/healthz, /readyz]}
    exempt: true
  # The service keeps the archive, and half as much again while it unpacks it.
  - name: publish
    match: {prefix: /packages, method: [PUT, POST]}
    pool: publish
    scale: 1.5
  # Once its headers are out, a download is a copy from storage at the client's pace.
  - name: download
    match: {regex: '/packages/.+\.tgz', method: GET}
    release: response-headers
  # Search stops at 30% of the pool, which leaves the rest to installs.
  - name: search
    match: {prefix: /search}
    priority: low
