# For a retry or a redirect Envoy keeps a copy of the body, and can then send a watched
# body twice. This stops the copy, and so those retries. See watch_bodies in the policy.
request_body_buffer_limit: 0
