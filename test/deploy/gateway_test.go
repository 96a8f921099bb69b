package deploy

import (
	"encoding/base64"
	"net/http"
	"regexp"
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
	all := parse(t, join(manifests, read(t, "test/kind/manifests/envoy-gateway.yaml"),
		read(t, "test/kind/manifests/service.yaml"), read(t, "test/deploy/testdata/envoy-gateway.yaml")))
	var input []string
	for _, o := range all {
		if o["kind"] == "Gateway" {
			for _, proxy := range find(all, func(o object) bool { return o["kind"] == "EnvoyProxy" && o["spec"] != nil }) {
				o["spec"].(object)["infrastructure"] = object{"parametersRef": object{"group": "gateway.envoyproxy.io", "kind": "EnvoyProxy", "name": at(proxy, "metadata", "name")}}
			}
		}
		// What the API server would fill in.
		switch o["kind"] {
		case "Deployment", "ConfigMap", "Job", "NetworkPolicy", "PodDisruptionBudget":
			continue
		case "Service":
			o["spec"].(object)["clusterIP"] = "127.0.0.1"
		}
		if o["kind"] != "GatewayClass" && o["kind"] != "Namespace" {
			o["metadata"].(object)["namespace"] = namespace
		}
		input = append(input, format(t, o))
	}
	out := parse(t, run(t, join(input...), egctl, "x", "translate", "--from=gateway-api", "--to=xds", "-o=json", "-f=-"))[0]
	tree := at(out, "xds", namespace+"/edge")
	require.NotNil(t, tree, out)
	return dump{t, tree}
}

// manualsOrder is the EnvoyProxy that docs/envoy-gateway.md gives for the server.
func manualsOrder(t *testing.T) string {
	order := regexp.MustCompile("(?s)```yaml\n(apiVersion[^`]*filterOrder[^`]*)```").FindStringSubmatch(read(t, "docs/envoy-gateway.md"))
	require.NotNil(t, order)
	return order[1]
}

var serverAtEnvoyGateway = setUp{func(t *testing.T, policy string) string {
	return join(envoyGateway.chart(t, policy), manualsOrder(t))
}, translateGateway, serveChart, byAddress}

func TestEnvoyGatewayWithTheServer(t *testing.T) {
	serverAtEnvoyGateway.test(t)
	serverAtEnvoyGateway.assertReadsClaims(t)
}

func TestEnvoyGatewayWithTheModule(t *testing.T) {
	setUp{func(t *testing.T, policy string) string {
		if strings.Contains(policy, "claim:") {
			t.Skip("Envoy Gateway cannot show claims to a module")
		}
		return join(envoyGatewayModule.chart(t, policy), read(t, "deploy/module/envoy-gateway.yaml"))
	}, translateGateway, nil, byAddress}.test(t)
}

func TestEnvoyGatewayFailsRoutesWhoseModuleIsNotRegistered(t *testing.T) {
	t.Parallel()
	manifests := envoyGatewayModule.chart(t, "{}")
	status := get(t, setUp{translate: translateGateway}.start(t, manifests, startService(t).Addr).URL(), "Authorization", bearer("a"))
	assert.Equal(t, http.StatusInternalServerError, status)

	program, err := rig.Program()
	require.NoError(t, err)
	registry := read(t, "deploy/module/envoy-gateway.yaml")
	assert.NotContains(t, extproc(t, "check", file(t, join(manifests, registry))), "warning")
	for _, fault := range [][2]string{{"doNotClose: true", "doNotClose: false"}, {"- name: plimsoll", "- name: other"}} {
		_, err = rig.Output(join(manifests, strings.Replace(registry, fault[0], fault[1], 1)), program, "check", "-")
		assert.Error(t, err, fault[1])
	}
}

func TestEnvoyGatewayOverTLS(t *testing.T) {
	secureChart{envoyGateway, func(t *testing.T, manifests string) dump {
		// Envoy Gateway only looks that these are sound. The proxy gets the test's own.
		c, encode := rig.NewAuthority(t).Issue("any"), func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
		for _, name := range []string{"server", "client"} {
			manifests = join(manifests, format(t, object{"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": object{"name": name},
				"data": object{"tls.crt": encode(c.Cert), "tls.key": encode(c.Key), "ca.crt": encode(c.CA)}}))
		}
		return translateGateway(t, join(manifests, manualsOrder(t)+"  backendTLS: {clientCertificateRef: {name: client, namespace: shop}}"))
	}}.test(t)
}

// Envoy Gateway gives the call to the server a timeout of 10 s, and no way to change it.
func TestEnvoyGatewaysCallTimeoutEndsNoReservation(t *testing.T) {
	t.Parallel()
	manifests, service := envoyGateway.chart(t, scenario.Policy), startService(t)
	d := translateGateway(t, manifests)
	for _, filter := range find(d.tree, isOurFilter) {
		at(filter, "typedConfig", "grpcService").(object)["timeout"] = "0.001s"
	}
	authenticated(t, d.run(pod{service: service.Addr, server: serveChart(t, manifests)}), service).Run()
}

func TestWithoutTheManualsOrderADeniedCallerAsksForRoom(t *testing.T) {
	t.Parallel()
	service := startService(t)
	url := serverAtEnvoyGateway.start(t, envoyGateway.chart(t, oneSlot), service.Addr).URL()
	fill(t, url, service)
	assert.Equal(t, []int{http.StatusUnauthorized, http.StatusServiceUnavailable}, strangers(t, url))
}

func TestEnvoyGatewayKeepsTheFilterOnlyForARoutePolicyThatMergesAndHasNoExtProc(t *testing.T) {
	t.Parallel()
	route := at(resource(t, read(t, "test/kind/manifests/service.yaml"), "HTTPRoute"), "metadata", "name").(string)
	const lua = "lua: [{type: Inline, inline: 'function envoy_on_request(r) end'}]"
	for own, kept := range map[string]bool{
		lua:                                 false,
		lua + ", mergeType: StrategicMerge": true,
		"extProc: [{backendRefs: [{name: service, port: 8080}]}], mergeType: StrategicMerge": false,
	} {
		d := translateGateway(t, join(envoyGateway.chart(t, "{}"), "{apiVersion: gateway.envoyproxy.io/v1alpha1, kind: EnvoyExtensionPolicy, metadata: {name: team}, "+
			"spec: {targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: "+route+"}], "+own+"}}"))
		require.Contains(t, string(d.json(d.tree)), "/team/", "the route's policy was not accepted")
		assert.Equal(t, kept, len(having(find(d.tree, isOurFilter), "allowModeOverride")) > 0, own)
	}
}
