package envoyconf

import (
	"encoding/base64"
	"strings"
	"testing"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/internal/policy"

	// The types that the module's templates name.
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/dynamic_modules/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/set_filter_state/v3"
)

var asModule = Options{Module: Module{Library: "/opt/my lib/libplimsoll.so", PolicyFile: "/etc/policy.yaml"}}

func TestModulesBootstrapIsValidAndLeavesRetriesAlone(t *testing.T) {
	for p, want := range map[*policy.Policy][]string{policy.Default(): {"unseen"}, unwatching: nil, demanding: {"unseen"}} {
		text := must(Envoy(p, asModule))
		requireValid(t, typed(t, text), &bootstrapv3.Bootstrap{})
		assert.Equal(t, want, found(t, p, text, ""))
		assert.NotContains(t, text, "request_body_buffer_limit")
		assert.NotContains(t, text, "ext_proc")
	}
}

func TestModuleRefusesTheServersFlags(t *testing.T) {
	for want, o := range map[string]Options{
		"--address": {Address: "a:1", Module: asModule.Module}, "--fail-closed": {FailClosed: true, Module: asModule.Module},
		"Envoy itself listens on 127.0.0.1:9901": {Module: Module{Library: "a.so"}, Admin: ":9901"},
		"--admin":                                {Module: Module{Library: "a.so"}, Admin: "9090"},
	} {
		_, err := Envoy(policy.Default(), o)
		require.ErrorContains(t, err, want)
	}
}

func TestModulesSetUpIsJudged(t *testing.T) {
	p := must(policy.Parse("", []byte("pools: {default: {requests: 5}}")))
	text := must(Envoy(p, asModule))
	for _, c := range []struct{ old, next, want string }{
		{"domains: .*", "$0\n                      retry_policy: {retry_on: 5xx}", ""},
		{"do_not_close: true", "", "not-loaded"},
		{"module: .*", "", "not-loaded"},
		{"filter_name: plimsoll", "terminal_filter: true", "not-loaded"},
		{"policy_file:", "polcy_file:", "not-loaded"},
		{"policy_file: .*", "", "other-policy"},
		{"policy_file: .*", `policy: "pools: {default: {requets: 1}}"`, "not-loaded"},
		{"policy_file: .*", `policy: "pools: {default: {requests: 5, queue: {wait: 10m}}}"`, "short-timeout"},
		{"policy_file: .*", `policy: "{tenant: {claim: org}, pools: {default: {requests: 5}}}"`, "missing-claims unseen"},
		{"(?s)protobuf.Struct.*?policy.yaml", "protobuf.BytesValue\n                        value: " + base64.StdEncoding.EncodeToString([]byte("policy_file: a")), "unlogged"},
		{"(?s)( +- name: plimsoll.*?policy.yaml\n)", "$1$1", "counted-twice"},
		{` admin: "127.*`, "", "unlogged"},
		{"initial_connection_window_size: .*", "initial_connection_window_size: 1000000", "small-window"},
		{"domains: .*", "$0\n                      typed_per_filter_config: {plimsoll: {'@type': x/v3.FilterConfig, disabled: true}}", "no-filter"},
		{"admin:\n", "node: {user_agent_build_version: {version: {minor_number: 37}}}\n$0", "not-loaded"},
		{"admin:\n", "node: {user_agent_build_version: {version: {minor_number: 39}}}\n$0", ""},
	} {
		assert.Equal(t, c.want, strings.Join(found(t, p, edited(t, text, c.old, c.next), ""), " "), c.next)
	}
}

func TestFilterThatHidesTheRoutersCopyFromTheModuleIsFound(t *testing.T) {
	text := must(Envoy(unwatching, asModule))
	const decompressor = "$1- {name: d, typed_config: {'@type': x/decompressor.v3.Decompressor}}\n$0"
	before, after := edited(t, text, `( +)- name: plimsoll`, decompressor), edited(t, text, `( +)- name: envoy.filters.http.router`, decompressor)
	retrying := func(text string) string {
		return edited(t, text, "( +)domains:", "${1}retry_policy: {retry_on: 5xx}\n$0")
	}
	assert.Equal(t, []string{"altered-body"}, found(t, unwatching, retrying(after), ""))
	assert.Empty(t, found(t, unwatching, after, ""))
	assert.Empty(t, found(t, unwatching, retrying(before), ""))
}

func TestUsesOfTheModuleThatDoNotAgreeAreFound(t *testing.T) {
	text := must(Envoy(unwatching, asModule))
	renamed := edited(t, text, "filter_name: plimsoll", "filter_name: two")
	apart := edited(t, renamed, ":9090", ":9091")
	for others, want := range map[string]string{
		text: "",
		edited(t, text, "policy.yaml", "other.yaml"): "other-policy",
		apart:   "other-server",
		renamed: "other-server unlogged",
		apart + "---\n" + edited(t, apart, "policy.yaml", "other.yaml"): "other-policy other-server",
	} {
		assert.Equal(t, want, strings.Join(found(t, unwatching, text+"---\n"+others, ""), " "))
	}
}

func TestSomebodyElsesModuleIsNotTakenForOurs(t *testing.T) {
	other := "{name: waf, typed_config: {'@type': x/" + moduleType + ", dynamic_module_config: {name: waf}, filter_config: {value: {rules: a}}}}"
	assert.Empty(t, found(t, policy.Default(), sketched(parts{"FILTERS": other + ", OURS"}), ""))
}
