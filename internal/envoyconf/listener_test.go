package envoyconf

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/internal/policy"
)

// These hold check to each spelling and each near miss. What Envoy does with them is shown in test/e2e.

// sketch is a small bootstrap, in which each name in capitals is a place for more.
const sketch = `static_resources:
  listeners:
  - name: main
    filter_chains:
    - {MATCH filters: [{typed_config: {MANAGER proxy_100_continue: true, http2_protocol_options: {initial_stream_window_size: 65536,
        initial_connection_window_size: 1073741824}, http_filters: [FILTERS], ROUTES}}]}
    CHAIN
  LISTENER
  clusters:
  - {name: plimsoll, CLUSTER PROTOCOL, ENDPOINTS, circuit_breakers: {BREAKERS thresholds: [{max_requests: 9999, max_pending_requests: 9999}]}}
  - {name: service, load_assignment: &at {endpoints: [{lb_endpoints: [{endpoint: {address: {pipe: {path: /service}}}}]}]}}
  - {name: alias, load_assignment: *at}
  - {name: second, http2_protocol_options: {}, load_assignment: *at, circuit_breakers: {thresholds: [{max_requests: 9999, max_pending_requests: 9999}]}}
`

type parts map[string]string

func sketched(more parts) string {
	settings := must(json.Marshal(must(read(strings.NewReader(typedConfig(Filter(policy.Default(), Options{}), nil)))).items()[0].v))
	text := sketch
	for _, part := range [][2]string{
		{"MATCH"}, {"MANAGER"}, {"CHAIN"}, {"LISTENER"}, {"CLUSTER"}, {"BREAKERS"}, {"FILTERS", "OURS"},
		{"PROTOCOL", "http2_protocol_options: {max_outbound_control_frames: 9999}"}, {"ENDPOINTS", endpointsAt("127.0.0.1")},
		{"ROUTES", "route_config: {virtual_hosts: [{request_body_buffer_limit: 0, HOST routes: [{ENTRY route: {ACTION cluster: service}}]}]}"},
		{"HOST"}, {"ENTRY"}, {"ACTION"}, {"OURS", "{name: ours, typed_config: " + string(settings) + "}"},
	} {
		value, given := more[part[0]]
		if !given {
			value = part[1]
		} else if part[1] == "" && !strings.HasPrefix(value, "- ") {
			value += ","
		}
		text = strings.ReplaceAll(text, part[0], value)
	}
	return text
}

func endpointsAt(hosts ...string) string {
	var list string
	for _, host := range hosts {
		list += "{endpoint: {address: {socket_address: {address: " + host + ", port_value: 9002}}}},"
	}
	return "load_assignment: {endpoints: [{lb_endpoints: [" + list + "]}]}"
}

type sketches []struct {
	want  string
	parts parts
}

func (all sketches) run(t *testing.T) {
	for _, c := range all {
		assert.Equal(t, c.want, strings.Join(found(t, policy.Default(), sketched(c.parts), ""), " "), "%v", c.parts)
	}
}

func TestWaysAroundTheFilterAreFound(t *testing.T) {
	plain := func(route string) string {
		return "{filters: [{typed_config: {http_filters: [], route_config: {virtual_hosts: [{routes: [" + route + "]}]}}}]}"
	}
	tcp := func(cluster string) string {
		return "- {filters: [{typed_config: {'@type': x/v3.TcpProxy, cluster: " + cluster + "}}]}"
	}
	listener := func(route string) string { return "- {name: side, filter_chains: [" + plain(route) + "]}" }
	const off = "typed_per_filter_config: {ours: {disabled: true}}"
	calling := func(cluster string) string {
		return "typed_per_filter_config: {ours: {overrides: {grpc_service: {envoy_grpc: {cluster_name: " + cluster + "}}}}}"
	}
	sketches{
		{"", nil},
		{"uncovered", parts{"CHAIN": "- " + plain("{route: {cluster: elsewhere}}")}},
		{"", parts{"CHAIN": "- " + plain("{redirect: {https_redirect: true}}")}},
		{"uncovered", parts{"CHAIN": tcp("service")}},
		{"", parts{"CHAIN": tcp("elsewhere")}},
		{"", parts{"CHAIN": tcp("service"), "MATCH": "filter_chain_match: {application_protocols: [http/1.1, h2c]}"}},
		{"uncovered", parts{"LISTENER": listener("{route: {cluster: service}}")}},
		{"uncovered", parts{"LISTENER": listener("{route: {weighted_clusters: {clusters: [{name: alias}]}}}")}},
		{"", parts{"LISTENER": listener("{route: {cluster: elsewhere}}")}},
		{"no-filter", parts{"MANAGER": "upgrade_configs: [{upgrade_type: websocket, filters: [{name: router}]}]"}},
		{"", parts{"MANAGER": "upgrade_configs: [{upgrade_type: websocket, filters: [OURS]}, {upgrade_type: CONNECT}]"}},
		{"other-server", parts{"ENTRY": calling("second")}},
		{"", parts{"HOST": calling("second"), "ENTRY": calling("plimsoll")}},
		{"no-filter", parts{"HOST": "matcher: {on_no_match: {action: {typed_config: {routes: [{route: {}, " + off + "}]}}}}"}},
		{"no-filter", parts{"ROUTES": "scoped_routes: {scoped_route_configurations_list: {scoped_route_configurations: " +
			"[{route_configuration: {virtual_hosts: [{routes: [{route: {}, " + off + "}]}]}}]}}"}},
		{"unseen", parts{"ROUTES": "route_config: {vhds: {}}"}},
	}.run(t)
}

func TestWrappedFilterIsJudged(t *testing.T) {
	const (
		composite = "{name: c, typed_config: {'@type': x/http.composite.v3.Composite, named_filter_chains: {both: {typed_config: [{name: a}, OURS]}}}}"
		run       = "{action: {typed_config: {typed_config: OURS}}}"
		skip      = "{action: {typed_config: {'@type': x/v3.SkipFilter}}}"
	)
	wrap := func(filter, matcher string) string {
		return "{name: outer, typed_config: {'@type': x/v3.ExtensionWithMatcher, extension_config: " + filter + ", xds_matcher: {" + matcher + "}}}"
	}
	when := func(action string) string { return "matcher_list: {matchers: [{on_match: " + action + "}]}" }
	sample := func(percent string) string {
		return wrap(composite, "on_no_match: {action: {typed_config: {typed_config: OURS, sample_percent: {default_value: "+percent+"}}}}")
	}
	always := wrap(composite, "on_no_match: "+run)
	sketches{
		{"", parts{"FILTERS": always}},
		{"", parts{"FILTERS": wrap(composite, when(run)+", on_no_match: {matcher: {on_no_match: "+run+"}}")}},
		{"", parts{"FILTERS": wrap(composite, "on_no_match: {action: {typed_config: {filter_chain_name: both}}}")}},
		{"", parts{"FILTERS": "{name: c, typed_config: {'@type': x/http.composite.v3.Composite, matcher: {on_no_match: " + run + "}}}"}},
		{"uncovered", parts{"FILTERS": wrap(composite, when(run))}},
		{"uncovered", parts{"FILTERS": wrap(composite, when("{action: {typed_config: {typed_config: {name: a}}}}")+", on_no_match: "+run)}},
		{"no-filter", parts{"FILTERS": sample("{numerator: 100, denominator: MILLION}")}},
		{"", parts{"FILTERS": sample("{numerator: 100}")}},
		{"", parts{"FILTERS": wrap("OURS", "")}},
		{"no-filter", parts{"FILTERS": wrap("OURS", "matcher_tree: {exact_match_map: {map: {a: "+skip+"}}}")}},
		{"no-filter", parts{"FILTERS": always, "ENTRY": "typed_per_filter_config: {outer: {disabled: true}}"}},
		{"", parts{"FILTERS": always, "ENTRY": "typed_per_filter_config: {ours: {disabled: true}}"}},
		{"no-filter", parts{"FILTERS": always, "ENTRY": "typed_per_filter_config: {outer: {xds_matcher: {on_no_match: " + skip + "}}}"}},
		{"unseen", parts{"FILTERS": always, "ENTRY": "typed_per_filter_config: {outer: {xds_matcher: {}}}"}},
	}.run(t)

	text := sketched(parts{"FILTERS": always})
	assert.Equal(t, []string{"short-timeout"}, found(t, policy.Default(), edited(t, text, `"10s"`, "1s"), "ours"))
	assert.Empty(t, found(t, policy.Default(), text, "outer"))
}

func TestTimersThatRunDuringAWaitAreFound(t *testing.T) {
	const briefStreams = "common_http_protocol_options: {max_stream_duration: 1s}"
	sketches{
		{"short-timeout", parts{"MANAGER": "request_timeout: 1s"}},
		{"short-timeout", parts{"MANAGER": briefStreams}},
		{"short-timeout", parts{"ACTION": "idleTimeout: {nanos: 500000000}"}},
		{"short-timeout", parts{"ACTION": "max_stream_duration: {max_stream_duration: 1s}"}},
		{"", parts{"MANAGER": "request_timeout: 2s", "ACTION": "timeout: 0.1s, idle_timeout: 2s"}},
		{"", parts{"MANAGER": "stream_idle_timeout: 1s", "ACTION": "idle_timeout: 0s"}},
		{"", parts{"MANAGER": briefStreams, "ACTION": "max_stream_duration: {max_stream_duration: 0s}"}},
	}.run(t)
}

func TestOverlappingTriesAreFound(t *testing.T) {
	const hedge = "hedge_policy: {hedge_on_per_try_timeout: true}"
	retry := func(on string) string { return "retry_policy: {per_try_timeout: 1s, retry_on: " + on + "}" }
	sketches{
		{"multiplied", parts{"ACTION": retry("'connect-failure, 5xx'")}},
		{"multiplied", parts{"HOST": retry("reset")}},
		{"multiplied", parts{"HOST": hedge, "ACTION": retry("connect-failure")}},
		{"multiplied", parts{"HOST": "request_mirror_policies: [{cluster: service}]"}},
		{"", parts{"HOST": retry("reset"), "ACTION": "retry_policy: {retry_on: 5xx}, " + hedge}},
		{"", parts{"ACTION": retry("reset-before-request")}},
		{"", parts{"ACTION": retry("5xx, num_retries: 0")}},
		{"", parts{"ACTION": retry("5xx") + ", timeout: 1s"}},
		{"", parts{"ACTION": "request_mirror_policies: [{cluster: elsewhere}]"}},
	}.run(t)
}

func TestClustersThatLoseVerdictsAreFound(t *testing.T) {
	options := func(text string) string {
		return "typed_extension_protocol_options: {envoy.extensions.upstreams.http.v3.HttpProtocolOptions: {" + text + "}}"
	}
	two := endpointsAt("127.0.0.1", "127.0.0.2")
	sketches{
		{"unreachable", parts{"CLUSTER": "protocol_selection: use_downstream_protocol"}},
		{"unreachable", parts{"CLUSTER": options("explicit_http_config: {http_protocol_options: {}}")}},
		{"unreachable", parts{"PROTOCOL": options("auto_config: {}")}},
		{"", parts{"PROTOCOL": options("auto_config: {}"), "CLUSTER": "transport_socket: {name: tls}"}},
		{"unreachable", parts{"ENDPOINTS": endpointsAt()}},
		{"", parts{"CLUSTER": "lb_subset_config: {subset_selectors: [{keys: [a]}], fallback_policy: ANY_ENDPOINT}"}},
		{"unseen", parts{"PROTOCOL": "cluster_type: {name: envoy.clusters.aggregate}"}},
		{"tight", parts{"CLUSTER": "max_requests_per_connection: 1"}},
		{"tight", parts{"BREAKERS": "per_host_thresholds: [{max_connections: 1}]"}},
		{"no-health-check", parts{"ENDPOINTS": two}},
		{"", parts{"ENDPOINTS": two, "CLUSTER": "health_checks: [{grpc_health_check: {}}]"}},
		{"no-health-check", parts{"ENDPOINTS": "type: EDS"}},
		{"no-health-check", parts{"ENDPOINTS": endpointsAt("plimsoll.test"), "CLUSTER": "type: STRICT_DNS"}},
		{"no-health-check", parts{"ENDPOINTS": endpointsAt("plimsoll.test"), "CLUSTER": "cluster_type: {name: envoy.cluster.dns}"}},
		{"", parts{"ENDPOINTS": endpointsAt("plimsoll.test"), "CLUSTER": "type: LOGICAL_DNS"}},
		{"", parts{"ENDPOINTS": endpointsAt("localhost"), "CLUSTER": "type: STRICT_DNS"}},
		{"", parts{"CLUSTER": "type: STRICT_DNS"}},
	}.run(t)
}

func TestIstioPatchesAroundTheFilterAreJudged(t *testing.T) {
	const timer = "NETWORK_FILTER, patch: {operation: MERGE, value: {typed_config: {request_timeout: 1s}}}"
	for more, want := range map[string]string{
		timer: "short-timeout",
		timer + ", match: {context: SIDECAR_OUTBOUND}":                                                                       "",
		"HTTP_ROUTE, patch: {operation: MERGE, value: {route: {idle_timeout: 1s}}}":                                          "short-timeout",
		"VIRTUAL_HOST, patch: {operation: MERGE, value: {retry_policy: {retry_on: 5xx, per_try_timeout: 1s}}}":               "multiplied",
		"HTTP_FILTER, patch: {operation: REMOVE}, match: {listener: {filterChain: {filter: {subFilter: {name: plimsoll}}}}}": "unseen",
	} {
		text := must(Istio(policy.Default(), Options{})) + "---\n{kind: EnvoyFilter, spec: {configPatches: [{applyTo: " + more + "}]}}"
		assert.Equal(t, want, strings.Join(found(t, policy.Default(), text, ""), " "), more)
	}
}

func TestIstioFilterThatComesByDiscoveryIsJudged(t *testing.T) {
	const text = `{kind: EnvoyFilter, spec: {configPatches: [
		{applyTo: HTTP_FILTER, patch: {operation: INSERT_BEFORE, value: {name: ours, config_discovery: {}}}},
		{applyTo: EXTENSION_CONFIG, patch: {operation: ADD, value: {name: ours, typed_config: {"@type": x/` + filterType + `, observability_mode: true}}}}]}}`
	assert.Contains(t, found(t, policy.Default(), text, ""), "observability-mode")
}

func TestEnvoyGatewaysStatusIsPassedOn(t *testing.T) {
	withStatus := func(kind, status string) *Report {
		text := edited(t, must(gatewayAsChosen(policy.Default(), Options{})), "(kind: EnvoyExtensionPolicy)\n", fmt.Sprintf(
			"$1\nstatus: {ancestors: [{ancestorRef: {name: edge}, conditions: [{type: %s, status: '%s', reason: Why, message: in full}]}]}\n", kind, status))
		return must(Check(unwatching, strings.NewReader(text), ""))
	}
	assert.Regexp(t, `^error not-accepted: .* at edge \(Why: in full\)`, withStatus("Accepted", "False").String())
	assert.Regexp(t, `^warning uncovered: `, withStatus("Overridden", "True").String())
	assert.Empty(t, withStatus("Accepted", "True").Findings)
}

func TestFilesInAConfigMapAreJudged(t *testing.T) {
	inConfigMap := func(text string) string {
		return "kind: ConfigMap\nmetadata: {name: proxy}\ndata:\n  notes: '{{ not YAML'\n  envoy.yaml: |\n    " + strings.ReplaceAll(text, "\n", "\n    ")
	}
	text := sketched(parts{"MANAGER": "request_timeout: 1s"})
	asJSON := string(must(json.Marshal(must(read(strings.NewReader(text))).items()[0].v)))
	for _, inner := range []string{text, asJSON} {
		assert.Equal(t, []string{"short-timeout"}, found(t, policy.Default(), inConfigMap(inner), ""))
	}
	_, err := Check(policy.Default(), strings.NewReader(inConfigMap("static_resources:\n  listeners: [\n")), "")
	assert.ErrorContains(t, err, "envoy.yaml of ConfigMap proxy cannot be read: line ")
}

func TestResourceThatCannotBeJudgedIsNamed(t *testing.T) {
	const patch = "{kind: EnvoyPatchPolicy, metadata: {name: tweak}}"
	for text, want := range map[string]string{
		patch:                                  "EnvoyPatchPolicy tweak patches",
		"{kind: List, items: [" + patch + "]}": "EnvoyPatchPolicy tweak patches",
		"kind: TrafficPolicy\n---\nkind: GatewayExtension": "only GatewayExtension; TrafficPolicy",
	} {
		_, err := Check(policy.Default(), strings.NewReader(text), "")
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "/config_dump")
	}
	assert.Equal(t, []string{"unseen"}, found(t, policy.Default(), sketched(nil)+"---\n"+patch, ""))
}

func TestCompositeFiltersThatNameEachOtherComeToAnEnd(t *testing.T) {
	again := strings.Repeat("{action: {typed_config: {dynamic_config: {name: loop}}}},", 400)
	text := sketched(parts{"FILTERS": "{name: loop}"}) +
		"---\necds_filter: {name: loop, typed_config: {'@type': x/http.composite.v3.Composite, matcher: {matcher_list: [" + again + "]}}}"
	_, err := Check(policy.Default(), strings.NewReader(text), "")
	assert.ErrorContains(t, err, "more than 100000 filters within composite filters")
}
