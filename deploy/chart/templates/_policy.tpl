{{/* What the policy asks of Envoy. test/deploy holds these to `extproc generate`. */}}

{{- define "plimsoll.mode" -}}
{{- $mode := "shadow" }}
{{- range .Values.policy.pools }}
  {{- if pick (. | default dict) "requests" "bytes" "adaptive" }}{{ $mode = "enforce" }}{{ end }}
{{- end }}
{{- .Values.policy.mode | default $mode }}
{{- end }}

{{/* In seconds: twice the longest wait, rounded up, and at least 10. */}}
{{- define "plimsoll.messageTimeout" -}}
{{- $units := dict "h" 3600 "m" 60 "s" 1 "ms" 1e-3 "us" 1e-6 "µs" 1e-6 "ns" 1e-9 }}
{{- $timeout := 10 }}
{{- range .Values.policy.pools }}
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
{{- $policy := .Values.policy }}
{{- $named := list ($policy.priority).header ($policy.tenant).header }}
{{- $callers := toStrings ($policy.priority).trust }}
{{- $kinds := list (($policy.tenant).from | toString | lower) }}
{{- $rules := $policy.rules | default list }}
{{- range ternary (list $rules) $rules (kindIs "map" $rules) }}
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
{{- $headers = concat $headers (list "grpc-timeout" "x-envoy-expected-rq-timeout-ms") | uniq }}

{{- $attributes := list
  (ternary "source.address" "" (has "address" $kinds))
  (ternary "connection.uri_san_peer_certificate" "" (has "identity" $kinds))
  (ternary "xds.route_name" "" (has "route" $kinds)) | compact }}

{{- $namespaces := list }}
{{- if or ($policy.priority).claim ($policy.tenant).claim }}{{ $namespaces = list "envoy.filters.http.jwt_authn" }}{{ end }}

{{- dict "headers" $headers "attributes" $attributes "namespaces" $namespaces | toJson }}
{{- end }}
