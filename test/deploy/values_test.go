package deploy

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

var update = flag.Bool("update", false, "rewrite the policy's part of the chart's schema")

// loosen makes a schema for editors accept all that the server does: words in any case, and one rule for a list.
func loosen(schema object) object {
	for _, key := range []string{"$schema", "title", "description"} {
		delete(schema, key)
	}
	children, _ := schema["anyOf"].([]any)
	properties, _ := schema["properties"].(object)
	for _, child := range properties {
		children = append(children, child)
	}
	for _, child := range append(slices.Clone(children), schema["items"], schema["additionalProperties"], schema["propertyNames"]) {
		if child, ok := child.(object); ok {
			loosen(child)
		}
	}
	types := []any{schema["type"]}
	switch item, _ := schema["items"].(object); {
	case schema["type"] == nil:
		return schema
	case schema["enum"] != nil:
		schema["pattern"] = "(?i)^(" + strings.ReplaceAll(strings.Join(texts(schema["enum"]), "|"), "-", "[-_]?") + ")$"
		delete(schema, "enum")
	case schema["pattern"] != nil:
		schema["pattern"] = strings.Replace(schema["pattern"].(string), "grow", "(?i:grow)", 1)
	case schema["type"] == "boolean":
		types, schema["pattern"] = append(types, "string"), "(?i)^(true|false|yes|no|on|off)$"
	case item["properties"] != nil:
		types, schema["properties"], schema["additionalProperties"] = append(types, "object"), item["properties"], false
	}
	schema["type"] = types
	return schema
}

func TestChartsSchemaFollowsThePolicys(t *testing.T) {
	const path = "deploy/chart/values.schema.json"
	schema := loosen(parse(t, read(t, "docs/policy.schema.json"))[0])
	// The chart fills these in if they are blank.
	for _, key := range []string{"mode", "watch_bodies"} {
		schema["properties"].(object)[key] = object{"anyOf": []any{object{"enum": []any{nil, ""}}, at(schema, "properties", key)}}
	}
	// The server takes these sections blank, and little else.
	pool := at(schema, "properties", "pools", "additionalProperties").(object)
	sections := []any{schema, pool, at(pool, "properties", "queue"), at(pool, "properties", "thresholds"), at(pool, "properties", "reply")}
	for _, key := range []string{"pools", "rules", "priority", "tenant", "reply"} {
		sections = append(sections, at(schema, "properties", key))
	}
	for _, section := range sections {
		section.(object)["type"] = append(at(section, "type").([]any), "null")
	}
	policy, err := json.Marshal(schema)
	require.NoError(t, err)
	want := regexp.MustCompile(`(?m)^    "policy": .*$`).ReplaceAllLiteralString(read(t, path), `    "policy": `+string(policy)+",")
	if *update {
		require.NoError(t, os.WriteFile(filepath.Join(root, path), []byte(want), 0o644))
	}
	assert.Equal(t, want, read(t, path), "run go test ./test/deploy -run Schema -update")
}

func TestBadPolicyFailsTheInstall(t *testing.T) {
	t.Parallel()
	for policy, want := range map[string]string{
		"{pools: {checkout: {}}, rules: [{pool: chekout}]}": `no such pool as "chekout"`,
		"rules: {pool: uploads}":                            `no such pool as "uploads"`,
		"pools: {default: {request: 4}}":                    "'request' not allowed",
		"pools: {default: {bytes: lots}}":                   "/policy/pools/default/bytes",
		"pools: {default: {queue: {wait: 5}}}":              "/policy/pools/default/queue/wait",
		"pools: {default: {requests: 0}}":                   "/policy/pools/default/requests",
		"pools: {default: {requests: 1.5}}":                 "/policy/pools/default/requests",
		"pools: {default: {thresholds: {low: 101}}}":        "/policy/pools/default/thresholds/low",
		"pools: {default: {thresholds: {lwo: 50}}}":         "lwo",
		"pools: {a: {requests: }}":                          "/policy/pools/a/requests",
		"pools: {a: {adaptive: }}":                          "/policy/pools/a/adaptive",
		"pools: {a: {mode: ''}}":                            "/policy/pools/a/mode",
		"pools: {a: {queue: {wait: 20S}}}":                  "/policy/pools/a/queue/wait",
		"rules: [null]":                                     "/policy/rules/0",
		"reply: {status: 200}":                              "/policy/reply/status",
		"mode: shaddow":                                     "enforce|shadow",
		"rules: [{match: {pth: /a}}]":                       "'pth' not allowed",
	} {
		_, err := rig.Output(format(t, object{"policy": parse(t, policy)[0]}), tool(t, "helm"), "template", root+"/deploy/chart", "--values=-")
		require.ErrorContains(t, err, want, policy)
	}
	serveChart(t, istio.chart(t, "{mode: Shadow, pools: {a: , 404: {queue: {order: FIFO}, thresholds: {Best_Effort: 20%}}}, rules: [{pool: default, priority: best_effort}, {pool: 404}, {pool: a}]}"))
	serveChart(t, run(t, "policy:", tool(t, "helm"), "template", root+"/deploy/chart", "--values=-"))
	serveChart(t, istio.chart(t, "pools: {a: {shared: 'false', queue: , thresholds: , reply: }}"))
	serveChart(t, istio.chart(t, "{mode: '', watch_bodies: , pools: {1000000: {}}, reply: {grpc_status: '14'}, rules: {pool: 1000000, body: Grow}}"))
}

func TestHookValidatesWhatTheSchemaCannot(t *testing.T) {
	t.Parallel()
	assert.NotContains(t, istio.chart(t, "{}"), "helm.sh/hook")
	program, err := rig.Program()
	require.NoError(t, err)
	for policy, sound := range map[string]bool{"pools: {default: {bytes: 1MiB, max_body: 2MiB}}": false, "pools: {default: {bytes: 2MiB}}": true} {
		job := resource(t, istio.chart(t, policy, "validateHook=true"), "Job")
		assert.Equal(t, "pre-install,pre-upgrade", at(job, "metadata", "annotations", "helm.sh/hook"))
		pod := at(job, "spec", "template")
		assert.NotContains(t, at(pod, "metadata", "labels"), "app.kubernetes.io/instance", "the Service must not select it")
		assert.Equal(t, []any{"validate", "/etc/plimsoll/policy.yaml"}, at(pod, "spec", "containers", 0, "args"))
		_, err := rig.Output(at(pod, "metadata", "annotations", "plimsoll/policy").(string), program, "validate", "/dev/stdin")
		assert.Equal(t, sound, err == nil, "%s: %v", policy, err)
	}
}

func TestChartPassesOnAPlatformsSettings(t *testing.T) {
	t.Parallel()
	manifests := istio.chart(t, "{}", "priorityClassName=edge,podLabels.team=web,extraArgs[0]=--log-format=json,extraEnv[0].name=A,extraEnv[0].value=b",
		`podLabels.app\.kubernetes\.io/name=other`, "affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution[0].topologyKey=zone")
	deployment, pod := resource(t, manifests, "Deployment"), podSpec(t, manifests)
	labels := at(deployment, "spec", "template", "metadata", "labels")
	assert.Equal(t, "web", at(labels, "team"))
	assert.Subset(t, labels, at(deployment, "spec", "selector", "matchLabels"))
	assert.Equal(t, "edge", at(pod, "priorityClassName"))
	assert.NotNil(t, at(pod, "affinity", "podAntiAffinity"))
	assert.Equal(t, []any{object{"name": "A", "value": "b"}}, at(pod, "containers", 0, "env"))
	assert.Contains(t, at(pod, "containers", 0, "args"), "--log-format=json")
	serveChart(t, manifests)
}
