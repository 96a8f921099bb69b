# Install the chart in the namespace of the gateway, or of the service whose sidecars get the module.

# What asks Plimsoll about each request: istio or envoy-gateway.
proxy: istio
istio:
  # gateway, or with the module also sidecar, for a service's inbound side.
  context: gateway
  # The labels of the proxy's pods. For a gateway, empty means {istio: ingressgateway}.
  # One from the Gateway API has {gateway.networking.k8s.io/gateway-name: NAME}.
  selector: {}
  # HTTP/2's stream window once the policy enforces, where Istio has 16 MiB. It bounds a waiter's
  # memory, and also the body that Envoy can retry or give whole to a filter.
  streamWindowBytes: 1048576
envoyGateway:
  # The name of the Gateway.
  gateway: ""
  # Where Envoy Gateway runs that Gateway's pods.
  proxyNamespace: envoy-gateway-system
  # Whether to size HTTP/2's window with a ClientTrafficPolicy. A Gateway takes only one, so if
  # yours has one, turn this off and copy the setting that the chart's notes give.
  clientTrafficPolicy: true
# Whether requests fail while Plimsoll is down, or go through uncounted.
failClosed: false

# Runs Plimsoll inside the proxy, with no pods of its own. First give the proxy the library: see docs/module.md.
module:
  enabled: false
  path: /opt/plimsoll/libplimsoll.so
  # For metrics and the status page. The proxy's pods declare it as plimsoll-admin.
  adminPort: 19090

# Existing Secrets, each with tls.crt, tls.key and ca.crt, as cert-manager writes them.
tls:
  # Has the proxy call the server over TLS. The certificate is for NAME.NAMESPACE.svc, where NAME is the Service's.
  serverSecret: ""
  # Has the server require a certificate from this Secret's CA. An Istio gateway shows this one, if its
  # service account may list Secrets. Envoy Gateway shows the one that its EnvoyProxy names at
  # spec.backendTLS.clientCertificateRef, which must be in the EnvoyProxy's namespace.
  clientSecret: ""

# The policy file. Limits are for each replica, so two replicas admit twice as much,
# unless a pool has `shared: true` and `fleet.url` names a store.
# Unless it sets a `mode`, each pool is in shadow mode until it has `requests`, `bytes` or `adaptive` of its own.
# Unless it has `watch_bodies`, that is false, except on Istio once it has `bytes`, `max_body` or `weigh` anywhere.
# What breaks the policy's schema, or names no pool, fails the install or the upgrade.
policy: {}
# Whether a Job first runs `extproc validate` on the policy, for the mistakes that a schema cannot see.
# Empty means only for the module, where a bad policy would leave a new proxy with no listeners.
validateHook: null
# There is no autoscaler, since more replicas would raise the limits just when they are needed.
# With the module, give the number of the proxy's pods. Only shared pools use it.
replicas: 2

# Existing Secrets for the store in policy.fleet. The chart mounts them, and names the files in the policy.
fleet:
  passwordSecret: {name: "", key: password}
  # For a valkeys:// store whose certificate is from a private CA.
  caSecret: {name: "", key: ca.crt}

monitoring:
  # How Prometheus finds the pods: none, annotations, or podMonitor for the Prometheus Operator.
  scrape: none
  # A PrometheusRule, for the Prometheus Operator.
  alerts: false
  # PromQL matchers for the Envoys that should be asking Plimsoll, such as pod=~"edge-.*".
  # Empty means all those in the namespace of the gateway's pods.
  envoyMatchers: ""
  # A ConfigMap that Grafana's sidecar loads.
  dashboard: false
  # Further labels for these resources, if your Prometheus or Grafana selects by them.
  labels: {}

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
  # Peers that may reach the probes, metrics and status page. Empty means all.
  adminFrom: []

resources:
  requests: {cpu: 250m, memory: 128Mi}
  limits: {memory: 512Mi}
# Further flags for `extproc serve`, and further entries for the container's env.
extraArgs: []
extraEnv: []
podLabels: {}
podAnnotations: {}
priorityClassName: ""
affinity: {}
nodeSelector: {}
tolerations: []
