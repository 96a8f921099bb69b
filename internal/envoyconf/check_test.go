package envoyconf

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"plimsoll/internal/policy"
)

// The failures in a bootstrap or a dump are tested beside their harm, in test/e2e.

func found(t *testing.T, p *policy.Policy, text, filter string) (ids []string) {
	t.Helper()
	report, err := Check(p, strings.NewReader(text), filter)
	require.NoError(t, err)
	for _, f := range report.Findings {
		ids = append(ids, f.ID)
		assert.NotContains(t, []string{f.Cause, f.Harm, f.Fix, firstFew(report.Places[f])}, "")
	}
	return ids
}

func edited(t *testing.T, text, pattern, replacement string) string {
	t.Helper()
	require.Regexp(t, pattern, text)
	return regexp.MustCompile(pattern).ReplaceAllString(text, replacement)
}

func TestEachMistakeIsFound(t *testing.T) {
	const route = `(route: \{cluster: service, .*)`
	const perRoute = "$1\n                          typed_per_filter_config: "
	for _, c := range []struct{ platform, pattern, replacement, want string }{
		{"istio", "allow_mode_override", "allow_mode_overide", "misspelt overrides-off"},
		{"istio", "response_trailer_mode: SEND", "response_trailer_mode: send", "misspelt"},
		{"istio", "request_header_mode", "request_headers_mode", "misspelt"},
		{"istio", "v3.ExternalProcessor", "v3.ExternalProcesor", "no-filter"},
		{"istio", "envoy.filters.http.router", "envoy.router", "no-filter"},
		{"istio", "name: envoy.filters.network.http_c", "name: envoy.http_c", "no-filter"},
		{"istio", "INSERT_BEFORE", "INSERT_AFTER", "no-filter"},
		{"istio", "INSERT_BEFORE", "INSERT_FIRST", "missing-claims"},
		{"istio", "GATEWAY", "SIDECAR_INBOUND", "forged-address"},
		{"istio", "max_requests", "max_request", "low-breaker"},
		{"istio", "max_connections: 1000000000", "max_connections: 0", "low-breaker"},
		{"istio", `\{max_connections`, "{priority: HIGH, max_connections", "low-breaker low-breaker"},
		{"istio", "max_requests: 1000000000", "max_requests: 6000", "tight"},
		{"istio", "max_outbound_control_frames: .*", "", "tight"},
		{"istio", "exact: x-priority", "exact: X-Priority", "missing-header"},
		{"istio", "exact: x-priority", `safe_regex: {regex: "x-p.*"}`, ""},
		{"istio", "exact: grpc-timeout", "exact: other", "costly"},
		{"istio", " message_timeout: 3600s", " message_timeout: 1801s", "tight"},
		{"istio", `(envoy_grpc:\s+cluster_name:) plimsoll`, "$1 outbound|9002||plimsoll", "unseen"},
		{"istio", "( +)allow_mode_override: true", "$0\n${1}processing_request_modifier: {name: mapper}", "unseen"},
		{"istio", "GATEWAY", "ANY", "forged-address costly"},
		{"gateway", "allowModeOverride: true", "", "early-release overrides-off"},
		{"gateway", "messageTimeout: .*", "", "short-timeout"},
		{"gateway", "maxParallelRequests: .*", "", "low-breaker"},
		{"gateway", "active: .*", "", "no-health-check"},
		{"gateway", "maxConnections: .*", "maxRequestsPerConnection: 1", "low-breaker"},
		{"gateway", "maxConnections: .*", "perEndpoint: {maxConnections: 1}", "low-breaker"},
		{"gateway", "failOpen", "shadowMode", "observability-mode"},
		{"gateway", "source.address, ", "", "missing-attribute"},
		{"gateway", "accessibleNamespaces: .*", "", "missing-claims"},
		{"gateway", "writableNamespaces: .*", "", "unlogged"},
		{"gateway", "targetRefs", "targets", "no-filter"},
		{"gateway", "request: {", "response: {", "request-skipped missing-attribute missing-attribute missing-attribute"},
		{"envoy", `(envoy_grpc:\s+cluster_name:) plimsoll`, "$1 other", "unreachable unseen"},
		{"envoy", "proxy_100_continue: true", "", "unseen costly"},
		{"envoy", "allow_mode_override: true", "allow_mode_override: true\n                      newer: 1", "unseen unseen"},
		{"envoy", route, perRoute + `{plimsoll: {disabled: true}}`, "no-filter unseen"},
		{"envoy", route, perRoute + `{other: {disabled: true}}`, "unseen"},
		{"envoy", route, perRoute + `{plimsoll: {overrides: {metadata_options: {forwarding_namespaces: {}}}}}`, "missing-claims unseen"},
	} {
		text := edited(t, must(writers[c.platform](demanding, Options{})), c.pattern, c.replacement)
		// Every Gateway that watches bodies has that warning.
		ids := slices.DeleteFunc(found(t, demanding, text, ""), func(id string) bool { return c.platform == "gateway" && id == mayAlterBody.ID })
		assert.Equal(t, c.want, strings.Join(ids, " "), "%s with %q", c.platform, c.replacement)
	}
}

// respell rebuilds a tree with camelCase names and every scalar quoted.
func respell(t tree) any {
	switch v := t.v.(type) {
	case map[string]any:
		out := map[string]any{}
		for key, child := range v {
			if !strings.Contains(key, ".") {
				key = camel(key)
			}
			out[key] = respell(tree{child})
		}
		return out
	case []any:
		var out []any
		for _, child := range v {
			out = append(out, respell(tree{child}))
		}
		return out
	}
	return fmt.Sprint(t.v)
}

func TestFilesAsPeopleSaveThemReadTheSame(t *testing.T) {
	for platform, write := range writers {
		clean, _, _ := strings.Cut(must(write(policy.Default(), Options{})), "---\n") // its first document
		asJSON := string(must(json.Marshal(typed(t, clean).v)))
		want := must(Check(demanding, strings.NewReader(clean), ""))
		require.NotEmpty(t, want.Failures())
		for name, text := range map[string]string{
			"CRLF and a BOM": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
			"UTF-16":         must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(asJSON)),
			"documents":      "---\n---\nkind: Service\n---\n" + clean + "---\n",
			"JSON":           asJSON,
			"respelt":        string(must(json.Marshal(respell(typed(t, clean))))),
			"List":           `{"kind": "List", "items": [{"kind": "Service"}, ` + asJSON + `]}`,
			"flow YAML":      "{kind: List, items: [" + asJSON + "]}",
			"merge key":      edited(t, clean, `(allow_?[mM]ode_?[oO]verride): true`, "<<: [&on {$1: Yes}, *on]"),
		} {
			got, err := Check(demanding, strings.NewReader(text), "")
			require.NoError(t, err, "%s as %s", platform, name)
			assert.Equal(t, want.String(), got.String(), "%s as %s", platform, name)
		}
	}
}

// configDump is as a control plane leaves it: the filter is off but for the routes that enable it.
func configDump(routes int, last string) string {
	p := policy.Default()
	filter := must(json.Marshal(must(read(strings.NewReader(typedConfig(Filter(p, Options{}), nil)))).items()[0].v))
	const enabled = `{"name": "r%d", "match": {"prefix": "/"}, "route": {"cluster": "c", "timeout": "15s"}, "typed_per_filter_config":
		{"ours": {"@type": "type.googleapis.com/envoy.config.route.v3.FilterConfig", "config": {}}}},`
	var list strings.Builder
	for i := range routes {
		fmt.Fprintf(&list, enabled, i)
	}
	return fmt.Sprintf(`{"configs": [
		{"@type": "x/envoy.admin.v3.ClustersConfigDump", "dynamic_active_clusters": [{"cluster": {"name": "plimsoll", "type": "EDS", "health_checks": [{}], "http2_protocol_options": {},
			"circuit_breakers": {"thresholds": [{"max_requests": 4294967295, "max_pending_requests": 4294967295}]}}}]},
		{"ecds_filters": [{"ecds_filter": {"name": "ours", "typed_config": %s}}]},
		{"dynamic_listeners": [{"active_state": {"listener": {"name": "l", "default_filter_chain": {"filters": [{"typed_config": {
			"proxy_100_continue": true, "http2_protocol_options": {"initial_stream_window_size": 65536, "initial_connection_window_size": 1073741824}, "rds": {"route_config_name": "t"},
			"http_filters": [{"name": "odd", "typed_config": {"@type": "x/never.heard.Of", "a": 1}},
				{"name": "ours", "disabled": true, "config_discovery": {}}]}}]}}}}]},
		{"dynamic_route_configs": [{"route_config": {"name": "t", "virtual_hosts": [{"name": "h", "request_body_buffer_limit": "0", "routes": [%s %s]}]}}]}]}`,
		filter, &list, last)
}

func TestFilterThatRoutesEnableIsJudgedRouteByRoute(t *testing.T) {
	const plain, local = `{"route": {"cluster": "c"}}`, `{"direct_response": {"status": 200}}`
	assert.Empty(t, found(t, policy.Default(), configDump(2, local), ""))
	assert.Equal(t, []string{"uncovered"}, found(t, policy.Default(), configDump(2, plain), ""))
	assert.Equal(t, []string{"no-filter"}, found(t, policy.Default(), configDump(0, plain), ""))
}

func TestAmongSeveralFiltersTheUserChooses(t *testing.T) {
	p := policy.Default()
	other := edited(t, must(gatewayAsChosen(p, Options{Name: "other"})), "failOpen", "shadowMode")
	text := must(Istio(p, Options{})) + "---\n" + other
	_, err := Check(p, strings.NewReader(text), "")
	require.ErrorContains(t, err, "--filter")
	assert.Empty(t, found(t, p, text, "plimsoll"))
	assert.Equal(t, []string{"observability-mode", "may-alter-body"}, found(t, p, text, "other"))
	assert.Equal(t, []string{"no-filter"}, found(t, p, text, "neither"))
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestInputPastALimitIsRefused(t *testing.T) {
	laughs := "a0: &a0 [x, x]\n"
	for i := range 60 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	_, err := Check(demanding, endless{}, "")
	require.ErrorContains(t, err, "larger than 128MiB")
	for text, want := range map[string]string{
		laughs:       "aliases expanded",
		"a: &a [*a]": "nested more than",
		strings.Repeat("[", 300) + strings.Repeat("]", 300):                                 "nested more than",
		"[" + strings.Repeat("0,", 9_000_000) + "0]":                                        "more than 5000000 values",
		strings.Repeat("- a\n", 2_000_000):                                                  "YAML may be",
		"{kind: EnvoyFilter, spec: {configPatches: [" + strings.Repeat("{},", 5001) + "]}}": "more than 5000 EnvoyFilter patches",
		"a:\n\tb: 1":           `at "\tb: 1"`,
		"a: 1\na: 2":           "line 2: a is there twice",
		"":                     "found no Envoy",
		"pools: {default: {}}": "found no Envoy",
	} {
		_, err := Check(demanding, strings.NewReader(text), "")
		assert.ErrorContains(t, err, want)
	}
}

func BenchmarkCheckOf50MB(b *testing.B) {
	text := configDump(230_000, "{}")
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		require.Empty(b, must(Check(policy.Default(), strings.NewReader(text), "")).Findings)
	}
}

func FuzzCheck(f *testing.F) {
	for _, write := range writers {
		f.Add(must(write(demanding, Options{})))
	}
	f.Add(configDump(1, "{}"))
	f.Fuzz(func(t *testing.T, text string) {
		report, err := Check(demanding, strings.NewReader(text), "")
		if err == nil {
			again := must(Check(demanding, strings.NewReader(text), ""))
			assert.Equal(t, report.String(), again.String())
			assert.True(t, len(report.Instances) > 0 || len(report.Failures()) > 0, "passed with no filter")
		}
	})
}
