{{- if gt (int .Values.drain.delaySeconds) (int .Values.drain.timeoutSeconds) }}
{{- fail "drain.timeoutSeconds includes the delay, so raise it to drain.delaySeconds or more" }}
{{- end }}
{{- $secrets := include "plimsoll.secrets" . | fromJson -}}
apiVersion: apps/v1
kind: Deployment
{{ include "plimsoll.metadata" . }}
spec:
  replicas: {{ .Values.replicas }}
  # Time for the proxy to find a new replica before an old one goes.
  minReadySeconds: 10
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "plimsoll.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "plimsoll.selector" . | nindent 8 }}
        # The gateway dials these pods directly, without the mesh's TLS.
        sidecar.istio.io/inject: "false"
        istio.io/dataplane-mode: none
      # No checksum of the policy: a restart would lose the counts, and a reload keeps them.
      {{- $scrape := dict }}
      {{- if eq .Values.monitoring.scrape "annotations" }}
      {{- $scrape = dict "prometheus.io/scrape" "true" "prometheus.io/port" "9090" }}
      {{- end }}
      annotations: {{ mergeOverwrite $scrape .Values.podAnnotations | toJson }}
    spec:
      automountServiceAccountToken: false
      # A Service named plimsoll would otherwise set PLIMSOLL_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.drain.timeoutSeconds 5 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "plimsoll.selector" . | nindent 14 }}
      containers:
        - name: plimsoll
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --listen=:9002
            - --admin=:9090
            - --policy=/etc/plimsoll/policy.yaml
            - --drain-delay={{ .Values.drain.delaySeconds }}s
            - --drain-timeout={{ .Values.drain.timeoutSeconds }}s
            {{- if eq .Values.proxy "envoy-gateway" }}
            # Envoy Gateway's timer cannot be extended.
            - --max-wait={{ divf (include "plimsoll.messageTimeout" .) 2 }}s
            {{- end }}
          ports:
            - {name: grpc, containerPort: 9002}
            - {name: admin, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # The whole directory, since a subPath is never updated.
            - {name: policy, mountPath: /etc/plimsoll, readOnly: true}
            {{- range $name, $_ := $secrets }}
            - {name: fleet-{{ $name }}, mountPath: {{ include "plimsoll.secretDir" $name }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range $name, $secret := $secrets }}
        - name: fleet-{{ $name }}
          secret:
            secretName: {{ quote $secret.name }}
            items: [{key: {{ quote $secret.key }}, path: {{ $name }}}]
        {{- end }}
        - name: policy
          configMap:
            name: {{ include "plimsoll.name" . }}
