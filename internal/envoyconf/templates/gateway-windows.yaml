---
# On HTTP/2 a waiting request's body fills its stream window. The connection's window has
# room for every waiter that the policy allows. A Gateway takes only one of these
# resources, so if it has one already, put the setting there instead.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: ClientTrafficPolicy
metadata:
  name: ${name}
  ${namespace}
spec:
  targetRefs:
    - group: gateway.networking.k8s.io
      kind: Gateway
      name: ${gateway}
  http2:
    initialConnectionWindowSize: "${connection_window}"
