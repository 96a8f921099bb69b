apiVersion: v1
kind: ConfigMap
{{ include "plimsoll.metadata" . }}
data:
  policy.yaml: |
    {{- set (deepCopy .Values.policy) "mode" (include "plimsoll.mode" .) | toYaml | nindent 4 }}
