package deploy

import (
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/scenario"
)

func TestChartsModuleIsWhatGeneratePrints(t *testing.T) {
	t.Parallel()
	for _, p := range modules {
		names := []string{"empty", "headers", "one caller", "watching", "not watching", "ingest.yaml", "claim"}
		if p.kind == envoyGatewayModule.kind {
			names = names[:len(names)-1]
		}
		for _, name := range names {
			p.assertGenerated(t, p.chart(t, policies(t)[name]))
		}
	}
	sidecarModule.assertGenerated(t, sidecarModule.chart(t, "{}", "module.adminPort=2000,module.path=/a.so"), "--admin=127.0.0.1:2000", "--module=/a.so")
}

func TestGeneratedFilterCarriesThePolicysTextWhole(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"mode: shadow # a\u2028\n", "  mode: shadow\n\n", "# \U0001F3F4\U000E0067\nmode: shadow"} {
		manifest := extproc(t, "generate", "gateway", "--module", libraryInPod, "--policy", file(t, policy))
		asRead := run(t, manifest, tool(t, "kubectl"), "label", "--local", "-f-", "-ojson", "a=b")
		assert.Equal(t, policy, having(parse(t, asRead), "admin")[0]["policy"])
	}
}

func TestChartsModuleHasNoPodsButTheHook(t *testing.T) {
	t.Parallel()
	for _, p := range modules {
		var kinds []any
		for _, o := range parse(t, p.chart(t, "{}")) {
			kinds = append(kinds, o["kind"])
		}
		assert.ElementsMatch(t, []string{p.kind, "Job"}, kinds)
		assert.NotContains(t, p.chart(t, "{}", "validateHook=false"), "Job")
	}
}

func sidecarWithLibrary(t *testing.T) string {
	return scenario.WithLibrary(t, root+"/deploy/module/sidecar", read(t, "test/kind/manifests/service.yaml"))
}

// gatewayWithLibrary is a Deployment like that of an Istio gateway, after the patch.
func gatewayWithLibrary(t *testing.T) string {
	gateway := resource(t, read(t, "test/kind/manifests/service.yaml"), "Deployment")
	at(gateway, "spec", "template", "spec", "containers", 0).(object)["name"] = "istio-proxy"
	return run(t, format(t, gateway), tool(t, "kubectl"), "patch", "--local", "-f-", "-oyaml", "--patch-file", root+"/deploy/module/istio-gateway.yaml")
}

// assertHasLibrary looks for the image at the library's path, and for the port that the chart's PodMonitor names.
func assertHasLibrary(t *testing.T, pod any, container object) {
	t.Helper()
	mounts := find(container["volumeMounts"], func(o object) bool { return o["mountPath"] == path.Dir(libraryInPod) })
	require.Len(t, mounts, 1)
	volumes := find(at(pod, "volumes"), func(o object) bool { return o["name"] == mounts[0]["name"] })
	require.Len(t, volumes, 1)
	assert.Contains(t, at(volumes[0], "image", "reference"), "plimsoll:")

	manifests := istioModule.chart(t, "{}", "monitoring.scrape=podMonitor")
	ports := find(container["ports"], func(o object) bool {
		return o["name"] == at(resource(t, manifests, "PodMonitor"), "spec", "podMetricsEndpoints", 0, "port")
	})
	require.Len(t, ports, 1)
	assert.Equal(t, strings.TrimPrefix(having(parse(t, manifests), "admin")[0]["admin"].(string), ":"), strings.TrimSpace(format(t, ports[0]["containerPort"])))
}

func TestPatchesGiveEachProxyTheLibrary(t *testing.T) {
	t.Parallel()
	for _, manifests := range []string{sidecarWithLibrary(t), gatewayWithLibrary(t)} {
		pod := podSpec(t, manifests)
		assertHasLibrary(t, pod, find(pod, func(o object) bool { return o["name"] == "istio-proxy" })[0])
		assert.Equal(t, "module", at(resource(t, manifests, "Deployment"), "spec", "template", "metadata", "labels", "plimsoll"))
	}
	assert.Contains(t, sidecarWithLibrary(t), "reference: plimsoll:kind", "kustomize's images sets it")

	deployment := having(parse(t, read(t, "deploy/module/envoy-gateway.yaml")), "envoyDeployment")[0]["envoyDeployment"]
	assertHasLibrary(t, at(deployment, "pod"), object{"volumeMounts": at(deployment, "container", "volumeMounts"), "ports": having(deployment, "ports")[0]["ports"]})
}

func TestModulesPodMonitorSelectsTheProxy(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		proxy
		want string
	}{
		{istioModule, "{namespaceSelector: {matchNames: [shop]}, selector: {matchLabels: {istio: ingressgateway, plimsoll: module}}}"},
		{sidecarModule, "{namespaceSelector: {matchNames: [shop]}, selector: {matchLabels: {app: service, plimsoll: module}}}"},
		{envoyGatewayModule, `{namespaceSelector: {matchNames: [envoy-gateway-system]},
			selector: {matchLabels: {gateway.envoyproxy.io/owning-gateway-name: edge, gateway.envoyproxy.io/owning-gateway-namespace: shop}}}`},
	} {
		assert.Subset(t, resource(t, c.chart(t, "{}", "monitoring.scrape=podMonitor"), "PodMonitor")["spec"], parse(t, c.want)[0])
	}
}

func TestModulesAlertsLeaveOutTheServersAndFireWhenItIsNotRunning(t *testing.T) {
	t.Parallel()
	assert.NotContains(t, istioModule.chart(t, "{}", "monitoring.alerts=true"), "PlimsollModuleNotRunning", "with nothing to scrape it, it would always fire")
	manifests := istioModule.chart(t, "{}", `monitoring.alerts=true,monitoring.scrape=podMonitor,monitoring.envoyMatchers=job="envoy"`)
	rules := format(t, resource(t, manifests, "PrometheusRule")["spec"])
	assert.NotContains(t, rules, "ext_proc")
	assert.Contains(t, rules, "PlimsollImportantTrafficShed")
	assert.Contains(t, read(t, "docs/operations.md"), "PlimsollModuleNotRunning")
	var tests []object
	for values, firing := range map[string]int{"1x40": 0, "0x40": 1, "_x40": 1} {
		tests = append(tests, object{
			"interval":         "15s",
			"input_series":     []object{{"series": `up{namespace="shop", endpoint="plimsoll-admin"}`, "values": values}},
			"promql_expr_test": []object{{"expr": `count(ALERTS{alertstate="firing"}) or vector(0)`, "eval_time": "9m", "exp_samples": []object{{"labels": "{}", "value": firing}}}},
		})
	}
	run(t, "", tool(t, "promtool"), "test", "rules", file(t, format(t, object{"rule_files": []string{file(t, rules)}, "tests": tests})))
}
