{{/* What the policy asks of Envoy. test/deploy holds these to `extproc generate`. */}}

{{/* The policy that the pods get. */}}
{{- define "plimsoll.policy" -}}
{{- $policy := deepCopy (.Values.policy | default dict) }}
{{- $modes := include "plimsoll.modes" . | fromJson }}
{{- range include "plimsoll.rules" . | fromJsonArray }}
  {{- $pool := (.).pool | default "default" | toRawJson | trimAll "\"" }}
  {{- if not (hasKey $modes $pool) }}
    {{- fail (printf "policy.rules: there is no such pool as %q; add it under policy.pools, or name one of these: %s" $pool (keys $modes | sortAlpha | join ", ")) }}
  {{- end }}
{{- end }}
{{- if not $policy.mode }}
  {{- /* Each pool gets a mode of its own, so that advise too leaves alone those that have seen nothing. */}}
  {{- $pools := $policy.pools | default dict }}
  {{- range $name, $mode := $modes }}{{ $_ := set $pools $name (set (get $pools $name | default dict) "mode" $mode) }}{{ end }}
  {{- $_ := set (set $policy "pools" $pools) "mode" "shadow" }}
{{- end }}
{{- $_ := set $policy "watch_bodies" (eq (include "plimsoll.watchBodies" .) "true") }}
{{- if (.Values.module).enabled }}{{ $_ := unset $policy "watch_bodies" }}{{ end }}
{{- with include "plimsoll.fleet" . }}{{ $_ := set $policy "fleet" (fromJson .) }}{{ end }}
{{- toYaml $policy }}
{{- end }}

{{/* Not empty if the server would read the value as true. */}}
{{- define "plimsoll.isTrue" -}}
{{- if has (toString . | lower) (list "true" "yes" "on") }}true{{ end }}
{{- end }}

{{/* As JSON. One rule may stand in place of a list. */}}
{{- define "plimsoll.rules" -}}
{{- $rules := (.Values.policy).rules | default list }}
{{- ternary (list $rules) $rules (kindIs "map" $rules) | toJson }}
{{- end }}

{{/* Each pool's mode, as JSON. With none written, only a limit of its own makes a pool enforce, so one team's limit touches no other. */}}
{{- define "plimsoll.modes" -}}
{{- $modes := dict }}
{{- range $name, $pool := merge (deepCopy ((.Values.policy).pools | default dict)) (dict "default" dict) }}
  {{- $byLimits := ternary "shadow" "enforce" (empty (pick ($pool | default dict) "requests" "bytes" "adaptive")) }}
  {{- $_ := set $modes $name (($pool).mode | default ($.Values.policy).mode | default $byLimits | lower) }}
{{- end }}
{{- toJson $modes }}
{{- end }}

{{/* Not empty if any pool enforces. */}}
{{- define "plimsoll.enforces" -}}
{{- if has "enforce" (include "plimsoll.modes" . | fromJson | values) }}true{{ end }}
{{- end }}

{{/* true or false. The server's watching costs retries, so it waits for a limit on bytes, and for routes that can be made safe. */}}
{{- define "plimsoll.watchBodies" -}}
{{- $watch := false }}
{{- if (.Values.module).enabled }}
  {{- $watch = true }}
{{- else if not (kindIs "invalid" (.Values.policy).watch_bodies) }}
  {{- $watch = eq (include "plimsoll.isTrue" (.Values.policy).watch_bodies) "true" }}
{{- else if eq .Values.proxy "istio" }}
  {{- range (.Values.policy).pools }}
    {{- if pick (. | default dict) "bytes" "max_body" "weigh" }}{{ $watch = true }}{{ end }}
  {{- end }}
  {{- range include "plimsoll.rules" . | fromJsonArray }}
    {{- if hasKey (. | default dict) "max_body" }}{{ $watch = true }}{{ end }}
  {{- end }}
{{- end }}
{{- $watch }}
{{- end }}

{{/* HTTP/2's connection window, for the values `top` and the stream window `stream`. Nothing in shadow mode. */}}
{{- define "plimsoll.connectionWindow" -}}
{{- if include "plimsoll.enforces" .top }}
{{- $watch := eq (include "plimsoll.watchBodies" .top) "true" }}
{{- $waiters := 0 }}
{{- range merge (deepCopy ((.top.Values.policy).pools | default dict)) (dict "default" dict) }}
  {{- $pool := . | default dict }}
  {{- $counts := list (dig "size" 256 ($pool.queue | default dict)) (ternary (dig "requests" 512 $pool) 0 $watch) }}
  {{- range $counts }}{{ $waiters = add $waiters (toString . | replace "_" "" | float64 | int64) }}{{ end }}
{{- end }}
{{- $window := 33554432 }}
{{- range until 6 }}
  {{- if lt $window (mul 2 $waiters $.stream) }}{{ $window = mul 2 $window }}{{ end }}
{{- end }}
{{- min $window 2147483647 }}
{{- end }}
{{- end }}

{{/* In seconds: twice the longest wait, rounded up, and at least 10. */}}
{{- define "plimsoll.messageTimeout" -}}
{{- $units := dict "h" 3600 "m" 60 "s" 1 "ms" 1e-3 "us" 1e-6 "µs" 1e-6 "ns" 1e-9 }}
{{- $timeout := 10 }}
{{- range (.Values.policy).pools }}
  {{- $wait := 0 }}
  {{- range regexFindAll "[0-9.]+[a-zµ]+" (((. | default dict).queue).wait | toString | replace " " "") -1 }}
    {{- $wait = addf $wait (mulf (regexFind "[0-9.]+" .) (get $units (regexFind "[a-zµ]+" .))) }}
  {{- end }}
  {{- $timeout = max $timeout (ceil (mulf 2 $wait)) }}
{{- end }}
{{- $timeout }}
{{- end }}

{{/* The headers, attributes and metadata namespaces that it reads, as JSON. */}}
{{- define "plimsoll.reads" -}}
{{- $policy := .Values.policy | default dict }}
{{- $named := list ($policy.priority).header ($policy.tenant).header }}
{{- range $policy.pools }}
  {{- if eq ((. | default dict).weigh | toString | lower) "decoded" }}{{ $named = concat $named (list "content-encoding" "grpc-encoding" "connect-content-encoding") }}{{ end }}
{{- end }}
{{- $callers := toStrings ($policy.priority).trust }}
{{- $kinds := list (($policy.tenant).from | toString | lower) }}
{{- range include "plimsoll.rules" . | fromJsonArray }}
  {{- $named = concat $named (keys ((.match).headers | default dict) | sortAlpha) }}
  {{- $callers = concat $callers (toStrings (.match).source) }}
  {{- if (.match).route }}{{ $kinds = append $kinds "route" }}{{ end }}
{{- end }}
{{- range $callers }}
  {{- $kinds = append $kinds (ternary "identity" "address" (contains "://" .)) }}
{{- end }}

{{- $headers := list ":authority" ":method" ":path" ":status" "content-length" "content-type" "upgrade" }}
{{- range compact $named }}
  {{- if ne (lower .) "host" }}{{ $headers = append $headers (lower .) }}{{ end }}
{{- end }}
{{- $headers = concat $headers (list "grpc-timeout" "connect-timeout-ms" "x-envoy-expected-rq-timeout-ms" "expect" "grpc-status" "te" "x-envoy-original-url" "content-encoding" "grpc-encoding" "connect-content-encoding") | uniq }}

{{- $attributes := list
  (ternary "source.address" "" (has "address" $kinds))
  (ternary "connection.uri_san_peer_certificate" "" (has "identity" $kinds))
  (ternary "xds.route_name" "" (has "route" $kinds)) | compact }}

{{- $namespaces := list }}
{{- if or ($policy.priority).claim ($policy.tenant).claim }}{{ $namespaces = list "envoy.filters.http.jwt_authn" }}{{ end }}

{{- dict "headers" $headers "attributes" $attributes "namespaces" $namespaces | toJson }}
{{- end }}
