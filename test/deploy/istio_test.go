//go:build istio

package deploy

import "testing"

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
