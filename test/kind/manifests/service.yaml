apiVersion: apps/v1
kind: Deployment
metadata:
  name: service
  labels: {app: service, plimsoll: sidecar} # the second is for the kustomize components
spec:
  selector:
    matchLabels: {app: service}
  template:
    metadata:
      labels: {app: service}
    spec:
      containers:
        - name: service
          image: plimsoll-service:kind
          readinessProbe:
            tcpSocket: {port: 8080}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: service
spec:
  selector: {app: service}
  ports:
    - {name: http, port: 8080}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: service
spec:
  parentRefs: [{name: edge}]
  rules:
    - backendRefs: [{name: service, port: 8080}]
