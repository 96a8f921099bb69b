apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels: {plimsoll: sidecar} # what the EnvoyFilter selects
    spec:
      initContainers:
        - name: plimsoll
          image: plimsoll:0.2.0
          # A native sidecar starts before the application and stops after it.
          restartPolicy: Always
          args:
            - serve
            - --listen=127.0.0.1:9002
            - --admin=:9090
            - --policy=/etc/plimsoll/policy.yaml
          ports:
            - {name: plimsoll-admin, containerPort: 9090}
          # Istio sends HTTP probes through its agent, which before Kubernetes 1.33 starts only after this container has.
          startupProbe:
            exec: {command: [/extproc, healthcheck]}
            timeoutSeconds: 5
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            exec: {command: [/extproc, healthcheck]}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: plimsoll, mountPath: /etc/plimsoll, readOnly: true}
      volumes:
        - name: plimsoll
          configMap: {name: plimsoll-sidecar}
