package envoyconf

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"testing"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"plimsoll/internal/policy"

	// The other types that the templates name.
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/stream/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
)

var update = flag.Bool("update", false, "rewrite envoy/envoy.yaml")

var writers = map[string]func(*policy.Policy, Options) (string, error){"envoy": Envoy, "istio": istioWherePossible, "gateway": gatewayAsChosen}

// istioWherePossible is at a gateway for a policy that a sidecar cannot have.
func istioWherePossible(p *policy.Policy, o Options) (string, error) {
	o.AtGateway = o.AtGateway || p.Reads.Attributes&policy.Address != 0
	return Istio(p, o)
}

// gatewayAsChosen takes the policy's watch_bodies for a choice, even if it is the default.
func gatewayAsChosen(p *policy.Policy, o Options) (string, error) {
	chosen := *p
	chosen.ChoseWatching = true
	return Gateway(&chosen, o)
}

// demanding reads all that a policy can.
var demanding = must(policy.Parse("", []byte(`
priority: {header: X-Priority, trust: [10.0.0.0/8, "spiffe://cluster.local/ns/shop/*"]}
tenant: {claim: org}
pools: {default: {requests: 5000, queue: {wait: 30m}}}
rules: [{match: {host: a.test, route: r, headers: {"on": "*", "123": "*"}}, priority: low}]
`)))

func TestShippedFileIsTheGeneratedOne(t *testing.T) {
	const file = "../../envoy/envoy.yaml"
	text := must(Envoy(must(policy.Load("../../envoy/policy.yaml")), Options{}))
	if *update {
		require.NoError(t, os.WriteFile(file, []byte(text), 0o644))
	}
	assert.Equal(t, text, string(must(os.ReadFile(file))), "run go test ./internal/envoyconf -update")
}

func TestCheckPassesAllThatIsGenerated(t *testing.T) {
	policies := map[string]*policy.Policy{"default": policy.Default(), "demanding": demanding}
	for _, file := range must(filepath.Glob("../../examples/*.yaml")) {
		policies[file] = must(policy.Load(file))
	}
	for name, p := range policies {
		for platform, write := range writers {
			for _, o := range []Options{{}, {Name: "no", Namespace: "shop", Address: "a.b.svc:1", AtGateway: true, FailClosed: true}} {
				var want []string
				if platform == "envoy" && len(p.Reads.Claims) > 0 {
					want = []string{"unseen"} // only the user can write jwt_authn
				}
				if platform == "gateway" {
					want = []string{"may-alter-body"} // the price of choosing to watch there
				}
				assert.Equal(t, want, found(t, p, must(write(p, o)), ""), "%s for %s", platform, name)
			}
		}
	}
}

// typed keeps YAML's types, unlike read.
func typed(t testing.TB, text string) tree {
	var root any
	require.NoError(t, yaml.Unmarshal([]byte(text), &root))
	return tree{root}
}

func requireValid(t *testing.T, value tree, m interface {
	proto.Message
	ValidateAll() error
}) {
	t.Helper()
	require.NoError(t, protojson.Unmarshal(must(json.Marshal(value.v)), m))
	require.NoError(t, m.ValidateAll())
}

func TestTemplatesAreValidByEnvoysOwnTypes(t *testing.T) {
	for _, address := range []string{"127.0.0.1:1", "[::1]:1", "plimsoll.shop.svc:1", "unix:/run/a b: #c", "unix:@abstract"} {
		o := Options{Address: address, Service: address, AtGateway: true}
		requireValid(t, typed(t, must(Envoy(demanding, o))), &bootstrapv3.Bootstrap{})

		patches := patchesOf([]tree{typed(t, must(Istio(demanding, o)))})
		require.Len(t, patches, 5)
		filter := &hcmv3.HttpFilter{}
		requireValid(t, patches[0].value, &clusterv3.Cluster{})
		requireValid(t, patches[1].value, filter)
		require.NoError(t, protojson.Unmarshal(must(json.Marshal(patches[2].value.v)), &listenerv3.Filter{}))
		require.NoError(t, protojson.Unmarshal(must(json.Marshal(patches[3].value.v)), &routev3.VirtualHost{}))
		assert.True(t, proto.Equal(Filter(demanding, o), must(filter.GetTypedConfig().UnmarshalNew())))
	}
	assert.NoError(t, Filter(demanding, Options{}).ValidateAll())
}

func TestTextStaysTextForOlderYAMLReaders(t *testing.T) {
	text := must(Istio(demanding, Options{AtGateway: true, Selector: map[string]string{"canary": "no", "version": "1.10"}}))
	for _, want := range []string{`canary: "no"`, `version: "1.10"`, `exact: "on"`, `exact: "123"`} {
		assert.Contains(t, text, want)
	}
}

func TestSidecarIsNeverMadeToReadItsPeersAddress(t *testing.T) {
	for _, text := range []string{"tenant: {from: address}", "priority: {header: x-p, trust: 10.0.0.0/8}", "rules: [{match: {source: 10.0.0.1}, exempt: true}]"} {
		p := must(policy.Parse("", []byte(text)))
		_, err := Istio(p, Options{})
		require.ErrorContains(t, err, "identity", text)

		atGateway := must(Istio(p, Options{AtGateway: true}))
		assert.NotContains(t, atGateway, "use_remote_address")
		patched := edited(t, edited(t, atGateway, "GATEWAY", "SIDECAR_INBOUND"), "( +)http2_protocol_options:\n +initial", "${1}use_remote_address: true\n$0")
		assert.Equal(t, []string{"changed-address"}, found(t, p, patched, ""), text)
	}
}
