// Package deploy tests what is shipped for running Plimsoll, as far as that can be done without a cluster.
package deploy

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"plimsoll/test/rig"
)

const (
	root      = "../.."
	namespace = "shop"
)

// tool finds a program that .ci/install provides.
func tool(t *testing.T, name string) string {
	t.Helper()
	path, err := rig.LookPath("install it, or on Debian run `.ci/install DIR` and put DIR on PATH", name)
	rig.Check(t, err)
	return path
}

func run(t *testing.T, input, program string, args ...string) string {
	t.Helper()
	out, err := rig.Output(input, program, args...)
	require.NoError(t, err)
	return out
}

func extproc(t *testing.T, args ...string) string {
	t.Helper()
	program, err := rig.Program()
	require.NoError(t, err)
	return run(t, "", program, args...)
}

// read returns a file of the repository.
func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, path))
	require.NoError(t, err)
	return string(text)
}

// file puts text in a temporary file.
func file(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func join(manifests ...string) string { return strings.Join(manifests, "\n---\n") }

// An object is a mapping in YAML or JSON.
type object = map[string]any

func parse(t *testing.T, manifests string) (objects []object) {
	t.Helper()
	for decoder := yaml.NewDecoder(strings.NewReader(manifests)); ; {
		var o object
		err := decoder.Decode(&o)
		if errors.Is(err, io.EOF) {
			return objects
		}
		require.NoError(t, err)
		if o != nil {
			objects = append(objects, o)
		}
	}
}

func format(t *testing.T, value any) string {
	t.Helper()
	text, err := yaml.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

// resource returns the one resource of a kind.
func resource(t *testing.T, manifests, kind string) object {
	t.Helper()
	var found []object
	for _, o := range parse(t, manifests) {
		if o["kind"] == kind {
			found = append(found, o)
		}
	}
	require.Len(t, found, 1, kind)
	return found[0]
}

// at follows keys and indexes, and gives nil for a missing key.
func at(value any, path ...any) any {
	for _, step := range path {
		if i, ok := step.(int); ok {
			value = value.([]any)[i]
		} else {
			o, _ := value.(object)
			value = o[step.(string)]
		}
	}
	return value
}

func texts(list any) (all []string) {
	for _, item := range list.([]any) {
		all = append(all, item.(string))
	}
	return all
}

// A proxy is one way to install the chart, and to generate the same resource.
type proxy struct {
	kind     string
	values   []string
	generate []string
}

var (
	istio = proxy{"EnvoyFilter", nil, []string{
		"istio", "--context=gateway", "--namespace=" + namespace, "--selector=istio=ingressgateway", "--address=plimsoll." + namespace + ".svc:9002",
	}}
	envoyGateway = proxy{"EnvoyExtensionPolicy", []string{"proxy=envoy-gateway", "envoyGateway.gateway=edge"}, []string{
		"gateway", "--gateway=edge",
	}}
	proxies = []proxy{istio, envoyGateway}

	istioModule = proxy{"EnvoyFilter", []string{"module.enabled=true"}, []string{
		"istio", "--context=gateway", "--namespace=" + namespace, "--selector=istio=ingressgateway,plimsoll=module", "--module=" + libraryInPod,
	}}
	sidecarModule = proxy{"EnvoyFilter", []string{"module.enabled=true,istio.context=sidecar,istio.selector.app=service"}, []string{
		"istio", "--selector=app=service,plimsoll=module", "--module=" + libraryInPod,
	}}
	envoyGatewayModule = proxy{"EnvoyExtensionPolicy", []string{"module.enabled=true,proxy=envoy-gateway,envoyGateway.gateway=edge"}, []string{
		"gateway", "--gateway=edge", "--module=" + libraryInPod,
	}}
	modules = []proxy{istioModule, sidecarModule, envoyGatewayModule}
)

const libraryInPod = "/opt/plimsoll/libplimsoll.so"

func (p proxy) install(t *testing.T, policy string) string { return p.chart(t, policy) }

// chart renders the chart with a policy, and values as for --set.
func (p proxy) chart(t *testing.T, policy string, values ...string) string {
	t.Helper()
	return run(t, format(t, object{"policy": parse(t, policy)[0]}), tool(t, "helm"),
		"template", "plimsoll", root+"/deploy/chart", "--namespace", namespace, "--values=-",
		"--set", strings.Join(p.values, ","), "--set", strings.Join(values, ","))
}

// mountedPolicy returns the policy that the pods get, or that the module's filter carries.
func mountedPolicy(t *testing.T, manifests string) string {
	t.Helper()
	if carried := having(parse(t, manifests), "policy"); len(carried) > 0 {
		return carried[0]["policy"].(string)
	}
	return at(resource(t, manifests, "ConfigMap"), "data", "policy.yaml").(string)
}

// policies are the examples, and some that use each thing that Envoy has to know of.
func policies(t *testing.T) map[string]string {
	all := map[string]string{
		"empty":             "{}",
		"blank keys":        "{pools: {default: {queue: }, other: }, priority: }",
		"headers":           "{priority: {header: X-Tier}, tenant: {header: Host}, rules: [{match: {headers: {x-b: '*', x-a: [1, 2], x-tier: a, grpc-timeout: '*'}}, exempt: true}]}",
		"one rule":          "rules: {match: {headers: {x-a: b}, source: 10.0.0.1}, exempt: true}",
		"trust":             "priority: {header: x-priority, trust: ['spiffe://cluster.local/ns/shop/*', 10.4.0.0/24]}",
		"one caller":        "priority: {header: x-priority, trust: 'spiffe://cluster.local/ns/shop/*'}",
		"by address":        "tenant: {from: address}",
		"by identity":       "tenant: {from: identity}",
		"routes":            "rules: [{match: {route: admin, host: a.test, source: ['::1']}, priority: low}, {match: {}}]",
		"claim":             "tenant: {claim: org}",
		"no wait":           "pools: {default: {bytes: 536870912, queue: {wait: 0}}}",
		"odd wait":          "pools: {default: {queue: {wait: 5100ms}}}",
		"long waits":        "pools: {default: {queue: {wait: 20s}}, slow: {queue: {wait: 1m 30.5s}}}",
		"watching":          "{watch_bodies: true, pools: {default: {requests: 3, queue: {size: 0}}, b: {requests: 1_000}}}",
		"not watching":      "{watch_bodies: 'no', pools: {default: {bytes: 1GiB, queue: {size: 1000000}}}}",
		"one pool enforces": "{mode: shadow, pools: {a: {mode: enforce}}}",
		"one pool tries":    "pools: {a: {mode: shadow, requests: 4}}",
		"query":             "rules: [{match: {host: '*.a.test', query: {q: a}, headers: {x-a: {prefix: b}}}, priority: low}]",
		"decoded":           "{tenant: {header: x-t}, pools: {a: {weigh: decoded}}, rules: [{match: {headers: {x-a: b}}, pool: a}]}",
		"most wait":         "pools: {default: {queue: {wait: 0.5h}}}",
	}
	examples, err := filepath.Glob(root + "/examples/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, examples)
	for _, path := range examples {
		all[filepath.Base(path)] = read(t, "examples/"+filepath.Base(path))
	}
	return all
}
