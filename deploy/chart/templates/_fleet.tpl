{{/* The Secrets in use, as JSON. Each name is also that of its file, and with _file its key in the policy. */}}
{{- define "plimsoll.secrets" -}}
{{- $secrets := dict }}
{{- range $name, $secret := dict "password" .Values.fleet.passwordSecret "ca" .Values.fleet.caSecret }}
  {{- if $secret.name }}{{ $secrets = set $secrets $name $secret }}{{ end }}
{{- end }}
{{- toJson $secrets }}
{{- end }}

{{- define "plimsoll.secretDir" -}}
/etc/plimsoll-fleet/{{ . }}
{{- end }}

{{/* policy.fleet with what the chart knows filled in, as JSON, or nothing if there is no fleet. */}}
{{- define "plimsoll.fleet" -}}
{{- $fleet := deepCopy ((.Values.policy).fleet | default dict) }}
{{- range $name, $_ := include "plimsoll.secrets" . | fromJson }}
  {{- $fleet = set $fleet (print $name "_file") (print (include "plimsoll.secretDir" $name) "/" $name) }}
{{- end }}
{{- $wanted := $fleet }}
{{- range (.Values.policy).pools }}{{ $wanted = or $wanted (include "plimsoll.isTrue" (. | default dict).shared) }}{{ end }}
{{- if $wanted }}
  {{- $_ := required "set policy.fleet.url to the store that the replicas share limits through" $fleet.url }}
  {{- /* Otherwise each replica that starts while the store is down would take the whole limit. */}}
  {{- merge $fleet (dict "replicas" .Values.replicas) | toJson }}
{{- end }}
{{- end }}
