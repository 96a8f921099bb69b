package deploy

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
	"plimsoll/test/scenario"
)

// translateGateway runs Envoy Gateway's own translation, which needs no cluster.
func translateGateway(t *testing.T, manifests string) dump {
	egctl, err := rig.LookPath("run `go install -C tools/egctl tool`, which takes minutes", "egctl")
	rig.Check(t, err)
	var input []string
	for _, o := range parse(t, join(manifests, read(t, "test/kind/manifests/envoy-gateway.yaml"),
		read(t, "test/kind/manifests/service.yaml"), read(t, "test/deploy/testdata/envoy-gateway.yaml"))) {
		// What the API server would fill in.
		if o["kind"] == "Gateway" && strings.Contains(manifests, "kind: EnvoyProxy") {
			o["spec"].(object)["infrastructure"] = object{"parametersRef": object{"group": "gateway.envoyproxy.io", "kind": "EnvoyProxy", "name": "edge"}}
		}
		switch o["kind"] {
		case "Service":
			o["spec"].(object)["clusterIP"] = "127.0.0.1"
			fallthrough
		case "Gateway", "HTTPRoute", "EnvoyExtensionPolicy", "ClientTrafficPolicy", "SecurityPolicy", "EnvoyProxy":
			o["metadata"].(object)["namespace"] = namespace
			fallthrough
		case "GatewayClass", "Namespace":
			input = append(input, format(t, o))
		}
	}
	out := parse(t, run(t, join(input...), egctl, "x", "translate", "--from=gateway-api", "--to=xds", "-o=json", "-f=-"))[0]
	tree := at(out, "xds", namespace+"/edge")
	require.NotNil(t, tree, out)
	return dump{t, tree}
}

func TestEnvoyGatewayMakesAFilterThatProtects(t *testing.T) {
	t.Parallel()
	install := func(t *testing.T, policy string) string { return envoyGateway.chart(t, policy) }
	assertProtects(t, install, translateGateway, serveChart, byAddress...)
}

// Envoy Gateway gives the call to the server a timeout of 10 s, and no way to change it.
func TestEnvoyGatewaysCallTimeoutEndsNoReservation(t *testing.T) {
	t.Parallel()
	manifests := envoyGateway.chart(t, scenario.Policy)
	d := translateGateway(t, manifests)
	for _, filter := range find(d.tree, isOurFilter) {
		at(filter, "typedConfig", "grpcService").(object)["timeout"] = "0.001s"
	}
	through(t, serveChart(t, manifests).Addr, d.graft()).Run()
}

func TestManualsFilterOrderPutsAuthorizationFirst(t *testing.T) {
	t.Parallel()
	order := regexp.MustCompile("(?s)```yaml\n(apiVersion[^`]*kind: EnvoyProxy[^`]*)```").FindStringSubmatch(read(t, "docs/envoy-gateway.md"))
	require.NotNil(t, order)
	chart := envoyGateway.chart(t, "{}")
	for manifests, want := range map[string]bool{chart: false, join(chart, order[1]): true} {
		managers := find(translateGateway(t, manifests).tree, func(o object) bool { return len(find(o["httpFilters"], isOurFilter)) > 0 })
		require.Len(t, managers, 1)
		filters := managers[0]["httpFilters"].([]any)
		require.Contains(t, format(t, filters), "envoy.filters.http.rbac")
		ours := slices.IndexFunc(filters, func(f any) bool { return isOurFilter(f.(object)) })
		assert.Equal(t, want, strings.Contains(format(t, filters[:ours]), "envoy.filters.http.rbac"))
	}
}
