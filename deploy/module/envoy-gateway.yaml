# Gives Envoy Gateway's proxies the library. It needs image volumes. Name it in your Gateway, at
# spec.infrastructure.parametersRef, or merge it into the EnvoyProxy that you have.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata:
  name: plimsoll
spec:
  dynamicModules:
    - name: plimsoll
      doNotClose: true # Go cannot be unloaded
      source:
        local: {path: /opt/plimsoll/libplimsoll.so}
  # After authorization and rate limits, so that a caller who will be refused takes no room,
  # and after gRPC-Web, which rewrites bodies.
  filterOrder:
    - {name: envoy.filters.http.geoip, before: envoy.filters.http.dynamic_modules}
    - {name: envoy.filters.http.rbac, before: envoy.filters.http.dynamic_modules}
    - {name: envoy.filters.http.local_ratelimit, before: envoy.filters.http.dynamic_modules}
    - {name: envoy.filters.http.ratelimit, before: envoy.filters.http.dynamic_modules}
    - {name: envoy.filters.http.grpc_web, before: envoy.filters.http.dynamic_modules}
  provider:
    type: Kubernetes
    kubernetes:
      envoyDeployment:
        pod:
          volumes:
            - name: plimsoll
              image: {reference: "plimsoll:0.2.0"}
        container:
          volumeMounts:
            - {name: plimsoll, mountPath: /opt/plimsoll, readOnly: true}
        patch:
          value:
            spec:
              template:
                spec:
                  containers:
                    - name: envoy
                      ports:
                        - {name: plimsoll-admin, containerPort: 19090}
