apiVersion: v1
kind: ConfigMap
{{ include "plimsoll.metadata" . }}
data:
  policy.yaml: |
    {{- include "plimsoll.policy" . | nindent 4 }}
