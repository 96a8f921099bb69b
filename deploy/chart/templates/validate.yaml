{{- if ternary (.Values.module).enabled .Values.validateHook (kindIs "invalid" .Values.validateHook) -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "plimsoll.name" . | trunc 54 }}-validate
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    # A Job that has failed stays, so that its log can be read.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        {{- include "plimsoll.podLabels" . | nindent 8 }}
      annotations:
        # The ConfigMap does not have the new policy yet.
        plimsoll/policy: {{ include "plimsoll.policy" . | toJson }}
    spec:
      {{- include "plimsoll.placement" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: validate
          {{- include "plimsoll.container" . | nindent 10 }}
          args: [validate, /etc/plimsoll/policy.yaml]
          volumeMounts:
            - {name: policy, mountPath: /etc/plimsoll, readOnly: true}
      volumes:
        - name: policy
          downwardAPI:
            items:
              - {path: policy.yaml, fieldRef: {fieldPath: "metadata.annotations['plimsoll/policy']"}}
{{- end }}
