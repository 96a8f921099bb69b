package deploy

import (
	"testing"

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
		switch o["kind"] {
		case "Service":
			o["spec"].(object)["clusterIP"] = "127.0.0.1"
			fallthrough
		case "Gateway", "HTTPRoute", "EnvoyExtensionPolicy", "ClientTrafficPolicy", "SecurityPolicy":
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
