{{- if not (.Values.module).enabled -}}
{{- if gt (int .Values.drain.delaySeconds) (int .Values.drain.timeoutSeconds) }}
{{- fail "drain.timeoutSeconds includes the delay, so raise it to drain.delaySeconds or more" }}
{{- end }}
{{- $tls := .Values.tls | default dict }}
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
        {{- $labels := include "plimsoll.selector" . | fromYaml }}
        {{- merge $labels (include "plimsoll.podLabels" . | fromYaml) | toYaml | nindent 8 }}
      # No checksum of the policy: a restart would lose the counts, and a reload keeps them.
      {{- $scrape := dict }}
      {{- if eq .Values.monitoring.scrape "annotations" }}
      {{- $scrape = dict "prometheus.io/scrape" "true" "prometheus.io/port" "9090" }}
      {{- end }}
      annotations: {{ mergeOverwrite $scrape .Values.podAnnotations | toJson }}
    spec:
      {{- include "plimsoll.placement" . | nindent 6 }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      terminationGracePeriodSeconds: {{ add .Values.drain.timeoutSeconds 5 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "plimsoll.selector" . | nindent 14 }}
      containers:
        - name: plimsoll
          {{- include "plimsoll.container" . | nindent 10 }}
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
            {{- if $tls.serverSecret }}
            - --tls-cert=/etc/plimsoll-tls/server/tls.crt
            - --tls-key=/etc/plimsoll-tls/server/tls.key
            {{- end }}
            {{- if $tls.clientSecret }}
            - --tls-ca=/etc/plimsoll-tls/client/ca.crt
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env: {{ toJson . }}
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
          volumeMounts:
            # The whole directory, since a subPath is never updated.
            - {name: policy, mountPath: /etc/plimsoll, readOnly: true}
            {{- range $name, $_ := $secrets }}
            - {name: fleet-{{ $name }}, mountPath: {{ include "plimsoll.secretDir" $name }}, readOnly: true}
            {{- end }}
            {{- if $tls.serverSecret }}
            - {name: tls-server, mountPath: /etc/plimsoll-tls/server, readOnly: true}
            {{- end }}
            {{- if $tls.clientSecret }}
            - {name: tls-client, mountPath: /etc/plimsoll-tls/client, readOnly: true}
            {{- end }}
      volumes:
        {{- with $tls.serverSecret }}
        - name: tls-server
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with $tls.clientSecret }}
        # Only the CA, since the key is the proxy's.
        - name: tls-client
          secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
        {{- end }}
        {{- range $name, $secret := $secrets }}
        - name: fleet-{{ $name }}
          secret:
            secretName: {{ quote $secret.name }}
            items: [{key: {{ quote $secret.key }}, path: {{ $name }}}]
        {{- end }}
        - name: policy
          configMap:
            name: {{ include "plimsoll.name" . }}
{{- end }}
