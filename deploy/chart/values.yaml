# Install the chart in the namespace of the gateway.

# What asks Plimsoll about each request: istio or envoy-gateway.
proxy: istio
istio:
  # The labels of the gateway's pods. Empty means {istio: ingressgateway}.
  selector: {}
envoyGateway:
  # The name of the Gateway.
  gateway: ""
  # Where Envoy Gateway runs that Gateway's pods.
  proxyNamespace: envoy-gateway-system
# Whether requests fail while Plimsoll is down, or go through uncounted.
failClosed: false

# The policy file. Limits are for each replica, so two replicas admit twice as much.
# Unless it has a `mode`, it is in shadow mode until a pool has `requests`, `bytes` or `adaptive`.
policy: {}
replicas: 2

image:
  repository: plimsoll
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

drain:
  # How long a stopping replica keeps deciding, while the proxy learns that it is going.
  # Istio's gateway learns from DNS, which can take 35 s. For Envoy Gateway, 5 will do.
  delaySeconds: 40
  # When it stops counting what is still in flight, from the same signal.
  timeoutSeconds: 60

networkPolicy:
  enabled: true
  # Peers that may reach the probes and metrics. Empty means all.
  adminFrom: []

resources:
  requests: {cpu: 250m, memory: 128Mi}
  limits: {memory: 512Mi}
podAnnotations: {}
nodeSelector: {}
tolerations: []
