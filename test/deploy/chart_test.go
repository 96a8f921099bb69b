package deploy

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

func (p proxy) assertGenerated(t *testing.T, manifests string, flags ...string) {
	t.Helper()
	policy := file(t, mountedPolicy(t, manifests))
	generated := extproc(t, slices.Concat([]string{"generate"}, p.generate, flags, []string{"--policy", policy})...)
	attached := func(manifests string) string {
		byKind := object{}
		for _, o := range parse(t, manifests) {
			if delete(o, "metadata"); o["kind"] == p.kind || o["kind"] == "ClientTrafficPolicy" || o["kind"] == "BackendTLSPolicy" {
				byKind[o["kind"].(string)] = o
			}
		}
		require.Contains(t, byKind, p.kind)
		return format(t, byKind)
	}
	assert.Equal(t, attached(generated), attached(manifests))
}

func TestChartAttachesWhatGeneratePrints(t *testing.T) {
	t.Parallel()
	for _, p := range proxies {
		for name, policy := range policies(t) {
			t.Run(p.kind+"/"+name, func(t *testing.T) { p.assertGenerated(t, p.chart(t, policy)) })
		}
		t.Run(p.kind+"/fail closed", func(t *testing.T) {
			p.assertGenerated(t, p.chart(t, "{}", "failClosed=true"), "--fail-closed")
		})
	}
	istio.assertGenerated(t, istio.chart(t, "mode: enforce", "istio.streamWindowBytes=4194304"), "--stream-window=4MiB")
	// As after `helm upgrade --reuse-values` from a chart that lacked the value.
	envoyGateway.assertGenerated(t, envoyGateway.chart(t, "mode: enforce", "envoyGateway.clientTrafficPolicy=null"))
}

func podSpec(t *testing.T, manifests string) any {
	t.Helper()
	return at(resource(t, manifests, "Deployment"), "spec", "template", "spec")
}

// serve runs a container's arguments with the mounted policy, on loopback.
func serve(t *testing.T, manifests string, container any) *rig.Server {
	t.Helper()
	flags := slices.DeleteFunc(texts(at(container, "args"))[1:], func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		return name == "--listen" || name == "--admin" || name == "--policy"
	})
	server, err := rig.StartServer(rig.ServerOptions{Policy: mountedPolicy(t, manifests), Flags: flags})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Stop()) })
	for _, probe := range []string{"startupProbe", "readinessProbe", "livenessProbe"} {
		if path, ok := at(container, probe, "httpGet", "path").(string); ok {
			require.NoError(t, server.AwaitReady(server.Admin, path))
		} else if command := at(container, probe, "exec", "command"); command != nil {
			extproc(t, append(texts(command)[1:], "--admin", server.Admin)...)
		}
	}
	return server
}

func serveChart(t *testing.T, manifests string) *rig.Server {
	t.Helper()
	return serve(t, manifests, at(podSpec(t, manifests), "containers", 0))
}

func inShadow(t *testing.T, server *rig.Server) bool {
	t.Helper()
	value, err := server.Metric("plimsoll_shadow_mode")
	require.NoError(t, err)
	return value == 1
}

func TestChartIsInShadowModeUntilGivenLimits(t *testing.T) {
	t.Parallel()
	for policy, want := range map[string]bool{
		"{}":                                              true,
		"pools: {default: {queue: {size: 4}}}":            true,
		"pools: {default: {requests: 4}}":                 false,
		"pools: {uploads: {bytes: 1GiB}}":                 false,
		"pools: {default: {adaptive: {}}}":                false,
		"pools: {a: {mode: shadow, requests: 4}}":         true,
		"{mode: enforce}":                                 false,
		"{mode: shadow, pools: {default: {requests: 4}}}": true,
	} {
		assert.Equal(t, want, inShadow(t, serveChart(t, istio.chart(t, policy))), policy)
	}
}

func TestOneTeamsLimitTouchesNoOther(t *testing.T) {
	t.Parallel()
	const teams = "pools: {a: {requests: 4}, b: {queue: {size: 4}}, c: , d: {mode: enforce}}"
	for policy, shadow := range map[string][]string{teams: {"default", "b", "c"}, teams + "\nmode: enforce": nil} {
		server := serveChart(t, istio.chart(t, policy))
		for _, pool := range []string{"default", "a", "b", "c", "d"} {
			value, err := server.Metric("plimsoll_pool_shadow_mode", "pool="+pool)
			require.NoError(t, err)
			assert.Equal(t, slices.Contains(shadow, pool), value == 1, "%s in %s", pool, policy)
		}
	}
}

func TestAdviceEnforcesNoPoolThatHasSeenNothing(t *testing.T) {
	t.Parallel()
	stack := afterOneRequest(t, &rig.ServerOptions{Policy: mountedPolicy(t, istio.chart(t, "pools: {idle: {}}"))})
	pools := parse(t, extproc(t, "advise", "--admin", stack.Server.Admin))[0]["pools"]
	assert.Equal(t, []any{"enforce", "shadow"}, []any{at(pools, "default", "mode"), at(pools, "idle", "mode")})
}

func TestNotesSayWhatIsEnforcedAndHowMuchARolloutAdmits(t *testing.T) {
	t.Parallel()
	notes := run(t, "", tool(t, "helm"), "install", "plimsoll", root+"/deploy/chart", "--dry-run=client", "--set", "policy.pools.a.requests=4")
	assert.Contains(t, notes, "Plimsoll is enforcing, except in these pools, which are in shadow mode: default.")
	assert.Contains(t, notes, "up to 4 times")
}

func TestChartWatchesBodiesOnlyForALimitOnBytesAndWhereThatIsSafe(t *testing.T) {
	t.Parallel()
	for policy, want := range map[string][2]bool{ // on Istio, and on Envoy Gateway
		"{}":                                                     {false, false},
		"pools: {default: {requests: 4}}":                        {false, false},
		"pools: {uploads: {bytes: 1GiB}}":                        {true, false},
		"pools: {default: {max_body: 1KiB}}":                     {true, false},
		"rules: {body: 1KiB, max_body: 1GiB}":                    {true, false},
		"watch_bodies: true":                                     {true, true},
		"{watch_bodies: false, pools: {default: {bytes: 1GiB}}}": {false, false},
	} {
		for i, p := range proxies {
			assert.Equal(t, want[i], parse(t, mountedPolicy(t, p.chart(t, policy)))[0]["watch_bodies"], "%s with %s", p.kind, policy)
		}
	}
}

func TestWaitThatEnvoyGatewayWouldCutIsRefused(t *testing.T) {
	t.Parallel()
	server := serveChart(t, envoyGateway.chart(t, "pools: {default: {queue: {wait: 30.5s}}}"))
	require.NoError(t, server.ReplacePolicy("pools: {default: {queue: {wait: 31s}}}"))
	require.NoError(t, rig.Poll(func() error {
		if !strings.Contains(server.Log(), "--max-wait is 30.5s") {
			return assert.AnError
		}
		return nil
	}))
}

func TestNewLimitsRestartNoPod(t *testing.T) {
	t.Parallel()
	for _, p := range proxies {
		assert.Equal(t, resource(t, p.chart(t, "{}"), "Deployment"), resource(t, p.chart(t, read(t, "envoy/policy.yaml")), "Deployment"))
	}
}

func TestPodOutlivesItsDrain(t *testing.T) {
	t.Parallel()
	pod := podSpec(t, istio.chart(t, "{}", "drain.timeoutSeconds=300"))
	assert.Contains(t, at(pod, "containers", 0, "args"), "--drain-timeout=300s")
	assert.Greater(t, at(pod, "terminationGracePeriodSeconds"), 300)
}

func TestOnlyTheProxyMayReachGRPC(t *testing.T) {
	t.Parallel()
	for manifests, proxyPods := range map[string]string{
		istio.chart(t, "{}", "istio.selector.app=edge"): "podSelector: {matchLabels: {app: edge}}",
		envoyGateway.chart(t, "{}"): `{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: envoy-gateway-system}},
			podSelector: {matchLabels: {gateway.envoyproxy.io/owning-gateway-name: edge, gateway.envoyproxy.io/owning-gateway-namespace: shop}}}`,
	} {
		spec := resource(t, manifests, "NetworkPolicy")["spec"]
		assert.Equal(t, at(resource(t, manifests, "Deployment"), "spec", "selector"), at(spec, "podSelector"))
		assert.Equal(t, []any{
			object{"ports": []any{object{"port": 9002}}, "from": []any{parse(t, proxyPods)[0]}},
			object{"ports": []any{object{"port": 9090}}, "from": []any{}},
		}, at(spec, "ingress"))
	}
}

func TestWrongValuesAreRefused(t *testing.T) {
	t.Parallel()
	for value, want := range map[string]string{
		"tls.clientSecret=a":                        "tls.serverSecret",
		"istio.context=sidecar":                     "deploy/sidecar",
		"module.enabled=true,istio.context=sidecar": "istio.selector",
		"module.enabled=true,istio.context=sidecar,istio.selector.a=b,policy.tenant.from=address": "forge",
		"module.enabled=true,failClosed=true":                                                     "there is none",
		"module.enabled=true,monitoring.scrape=annotations":                                       "podMonitor",
		"module.enabled=true,fleet.passwordSecret.name=a,policy.fleet.url=valkey://a":             "password_file",
		"module.enabled=true,proxy=envoy-gateway,envoyGateway.gateway=a,policy.tenant.claim=org":  "claimToHeaders",
		"replica=3":                        "replica",
		"policy.watch_bodies=maybe":        "true|false",
		"replicas=0":                       "replicas",
		"proxy=nginx":                      "envoy-gateway",
		"proxy=envoy-gateway":              "set envoyGateway.gateway",
		"drain.delaySeconds=600":           "drain.timeoutSeconds",
		"monitoring.scrape=yes":            "podMonitor",
		"fleet.password=secret":            "password",
		"fleet.passwordSecret.name=store":  "policy.fleet.url",
		"policy.pools.default.shared=true": "policy.fleet.url",
	} {
		_, err := rig.Output("", tool(t, "helm"), "template", root+"/deploy/chart", "--set", value)
		require.Error(t, err, value)
		_, printed, _ := strings.Cut(err.Error(), "\n")
		assert.Contains(t, printed, want, value)
	}
}
