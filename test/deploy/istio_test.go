//go:build istio

package deploy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// translateIstio runs Istio's own translation for a proxy. `make test-istio` builds the program.
func translateIstio(kind, labels string) func(*testing.T, string) dump {
	return func(t *testing.T, manifests string) dump {
		filter := resource(t, manifests, "EnvoyFilter")
		filter["metadata"].(object)["namespace"] = namespace
		out := run(t, join(format(t, filter), read(t, "test/deploy/testdata/istio.yaml")),
			root+"/bin/istio", "-type", kind, "-namespace", namespace, "-labels", labels)
		return dump{t, parse(t, out)[0]}
	}
}

func TestIstioGatewayGetsAFilterThatProtects(t *testing.T) {
	t.Parallel()
	install := func(t *testing.T, policy string) string { return istio.chart(t, policy) }
	assertProtects(t, install, translateIstio("router", "istio=ingressgateway"), serveChart, byAddress...)
}

func TestIstioSidecarGetsAFilterThatProtects(t *testing.T) {
	t.Parallel()
	assertProtects(t, sidecarWith, translateIstio("sidecar", "plimsoll=sidecar"), serveSidecar)
}

// injected is the sidecar's pod as Istio's injector leaves it. Its proxy is a native sidecar if every kubelet is 1.33 or later.
func injected(t *testing.T, native bool) (pod any) {
	source := strings.TrimSpace(run(t, "", "go", "-C", root+"/test/istio", "list", "-m", "-f={{.Dir}}", "istio.io/istio"))
	injector := resource(t, run(t, "", tool(t, "helm"), "template", source+"/manifests/charts/istio-control/istio-discovery",
		"--namespace=istio-system", "--show-only=templates/istiod-injector-configmap.yaml"), "ConfigMap")
	dir := t.TempDir()
	for name, text := range injector["data"].(object) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text.(string)), 0o600))
	}
	deployment := format(t, resource(t, shippedSidecar(t), "Deployment"))
	return podSpec(t, run(t, deployment, "env", fmt.Sprint("ENABLE_NATIVE_SIDECARS=", native), root+"/bin/istio", "-inject", dir))
}

func TestIstioSidecarStartsWithOldAndNewKubelets(t *testing.T) {
	t.Parallel()
	for native, want := range map[bool][]string{true: {"istio-init", "istio-proxy", "plimsoll"}, false: {"plimsoll", "istio-init"}} {
		var order []string
		for _, container := range at(injected(t, native), "initContainers").([]any) {
			if order = append(order, at(container, "name").(string)); at(container, "name") != "plimsoll" {
				continue
			}
			// Istio sends any other kind of probe to its agent, which with an old kubelet starts only after Plimsoll has.
			for _, probe := range []string{"startupProbe", "livenessProbe"} {
				assert.NotNil(t, at(container, probe, "exec"), "%s, native: %v", probe, native)
			}
		}
		assert.Equal(t, want, order)
	}
}

func TestIstioFilterInTheRootNamespaceReachesNoOtherGateway(t *testing.T) {
	t.Parallel()
	const rootNamespace = "istio-system"
	filter := resource(t, run(t, "", tool(t, "helm"), "template", "plimsoll", root+"/deploy/chart", "--namespace", rootNamespace), "EnvoyFilter")
	for gateway, reached := range map[string]bool{rootNamespace: true, namespace: false} {
		mesh := strings.ReplaceAll(read(t, "test/deploy/testdata/istio.yaml"), "namespace: "+namespace, "namespace: "+gateway)
		out := run(t, join(format(t, filter), mesh), root+"/bin/istio", "-type=router", "-namespace", gateway, "-labels=istio=ingressgateway")
		require.Contains(t, out, "envoy.filters.http.router")
		assert.Equal(t, reached, strings.Contains(out, "plimsoll"), gateway)
	}
}
