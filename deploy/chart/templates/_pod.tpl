{{/* What the server's pods and the hook's have in common. */}}

{{/* The gateway dials these pods directly, so they stay out of the mesh. */}}
{{- define "plimsoll.podLabels" -}}
{{ merge (dict "sidecar.istio.io/inject" "false" "istio.io/dataplane-mode" "none") (.Values.podLabels | default dict) | toYaml }}
{{- end }}

{{- define "plimsoll.placement" -}}
automountServiceAccountToken: false
# A Service named plimsoll would otherwise set PLIMSOLL_* variables.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{- define "plimsoll.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ toJson .Values.resources }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}
