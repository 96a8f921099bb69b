package deploy

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"plimsoll/test/rig"
	"plimsoll/test/scenario"

	// What Envoy Gateway's cluster names.
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/least_request/v3"
)

// through puts a real Envoy and the service around the server at addr.
func through(t *testing.T, addr string, edits ...rig.Edit) *scenario.Target {
	service, err := rig.StartService(rig.ServiceOptions{})
	require.NoError(t, err)
	t.Cleanup(service.Stop)
	envoy, err := rig.StartEnvoy(rig.EnvoyOptions{Processor: addr, Service: service.Addr, Edits: edits})
	rig.Check(t, err)
	t.Cleanup(envoy.Stop)
	return scenario.Local(t, envoy, service)
}

// A dump is a control plane's output, in the form of Envoy's config_dump.
type dump struct {
	t    *testing.T
	tree any
}

// find returns the objects, at any depth, that match.
func find(tree any, match func(object) bool) (found []object) {
	children, _ := tree.([]any)
	if o, ok := tree.(object); ok {
		if match(o) {
			return []object{o}
		}
		children = slices.Collect(maps.Values(o))
	}
	for _, child := range children {
		found = append(found, find(child, match)...)
	}
	return found
}

func isOurFilter(o object) bool {
	kind, _ := at(o, "typedConfig", "@type").(string)
	return strings.HasSuffix(kind, ".ExternalProcessor")
}

func (d dump) json(value any) []byte {
	text, err := json.Marshal(value)
	require.NoError(d.t, err)
	return text
}

func (d dump) decode(o object, into proto.Message) {
	o = maps.Clone(o)
	delete(o, "@type")
	require.NoError(d.t, protojson.Unmarshal(d.json(o), into))
}

func (d dump) check(policy string) {
	d.t.Log(extproc(d.t, "check", "--policy", file(d.t, policy), file(d.t, string(d.json(d.tree)))))
}

// assertAfterAuthentication looks at every chain that has the filter, and requires that there is one.
func (d dump) assertAfterAuthentication() {
	managers := find(d.tree, func(o object) bool { return len(find(o["httpFilters"], isOurFilter)) > 0 })
	require.NotEmpty(d.t, managers)
	for _, manager := range managers {
		filters := manager["httpFilters"].([]any)
		ours := slices.IndexFunc(filters, func(f any) bool { return isOurFilter(f.(object)) })
		assert.Contains(d.t, format(d.t, filters[:ours]), "envoy.filters.http.jwt_authn")
	}
}

// graft replaces the shipped filter and its cluster with the dump's. Only the cluster's endpoints are the rig's.
func (d dump) graft() rig.Edit {
	filters := find(d.tree, isOurFilter)
	require.NotEmpty(d.t, filters, "the control plane made no filter")
	name := at(filters[0], "typedConfig", "grpcService", "envoyGrpc", "clusterName")
	clusters := find(d.tree, func(o object) bool { return o["name"] == name && o["connectTimeout"] != nil })
	require.Len(d.t, clusters, 1, "the filter's cluster")
	filter, cluster, route := &hcmv3.HttpFilter{}, &clusterv3.Cluster{}, &routev3.Route{}
	d.decode(filters[0], filter)
	d.decode(clusters[0], cluster)
	// Envoy Gateway turns the filter on route by route.
	for _, r := range find(d.tree, func(o object) bool { return at(o, "typedPerFilterConfig", filter.GetName()) != nil }) {
		d.decode(object{"typedPerFilterConfig": object{filter.GetName(): at(r, "typedPerFilterConfig", filter.GetName())}}, route)
	}

	return func(c *rig.Config) {
		shipped := c.Cluster("plimsoll")
		cluster.ClusterDiscoveryType, cluster.EdsClusterConfig, cluster.LoadAssignment = nil, nil, shipped.GetLoadAssignment()
		// Where localities are weighted, one with no weight gets no traffic.
		cluster.LoadAssignment.Endpoints[0].LoadBalancingWeight = wrapperspb.UInt32(1)
		proto.Reset(shipped)
		proto.Merge(shipped, cluster)
		c.Manager.HttpFilters[0] = filter
		c.Route("http").TypedPerFilterConfig = route.GetTypedPerFilterConfig()
	}
}

// byAddress names the policies that only a gateway can have.
var byAddress = []string{"trust", "routes"}

// assertProtects checks the dump against each kind of policy, and runs the scenarios through its filter.
func assertProtects(t *testing.T, install func(*testing.T, string) string, translate func(*testing.T, string) dump, serve func(*testing.T, string) *rig.Server,
	morePolicies ...string,
) {
	for _, name := range append([]string{"empty", "headers", "one caller", "api.yaml", "long waits"}, morePolicies...) {
		t.Run("check/"+name, func(t *testing.T) {
			manifests := install(t, policies(t)[name])
			d := translate(t, manifests)
			d.check(mountedPolicy(t, manifests))
			d.assertAfterAuthentication()
		})
	}
	t.Run("scenarios", func(t *testing.T) {
		manifests := install(t, scenario.Policy)
		through(t, serve(t, manifests).Addr, translate(t, manifests).graft()).Run()
	})
}
