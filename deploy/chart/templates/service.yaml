{{- if not (.Values.module).enabled -}}
apiVersion: v1
kind: Service
{{ include "plimsoll.metadata" . }}
spec:
  {{- if eq .Values.proxy "istio" }}
  # Envoy finds each replica in DNS. Through a cluster IP, its one connection would use only one.
  clusterIP: None
  {{- end }}
  selector:
    {{- include "plimsoll.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 9002, targetPort: grpc, appProtocol: {{ ternary "kubernetes.io/h2c" "https" (empty (.Values.tls).serverSecret) -}} }
    - {name: http-admin, port: 9090, targetPort: admin}
{{- end }}
