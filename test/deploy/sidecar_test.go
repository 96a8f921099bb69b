package deploy

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"plimsoll/test/rig"
	"plimsoll/test/scenario"
)

// shippedSidecar is a workload with the component as it stands.
func shippedSidecar(t *testing.T) string {
	return run(t, "", tool(t, "kubectl"), "kustomize", "--load-restrictor=LoadRestrictionsNone", "testdata")
}

func sidecarWith(t *testing.T, policy string) string {
	return scenario.WithSidecar(t, root+"/deploy/sidecar", read(t, "test/kind/manifests/service.yaml"), policy)
}

func serveSidecar(t *testing.T, manifests string) *rig.Server {
	t.Helper()
	return serve(t, manifests, at(podSpec(t, manifests), "initContainers", 0))
}

var sidecar = proxy{kind: "EnvoyFilter", generate: []string{"istio", "--name=plimsoll-sidecar", "--selector=plimsoll=sidecar", "--admin=:9090"}}

func TestSidecarAttachesWhatGeneratePrints(t *testing.T) {
	t.Parallel()
	sidecar.assertGenerated(t, shippedSidecar(t))
	for _, name := range []string{"headers", "one caller", "claim", "long waits"} {
		sidecar.assertGenerated(t, sidecarWith(t, policies(t)[name]))
	}
}

func TestSidecarIsInShadowModeUntilGivenAPolicy(t *testing.T) {
	t.Parallel()
	assert.True(t, inShadow(t, serveSidecar(t, shippedSidecar(t))))
	assert.False(t, inShadow(t, serveSidecar(t, sidecarWith(t, scenario.Policy))))
}

func TestSidecarsFilterSelectsItsPods(t *testing.T) {
	t.Parallel()
	manifests := shippedSidecar(t)
	assert.Subset(t, at(resource(t, manifests, "Deployment"), "spec", "template", "metadata", "labels"),
		at(resource(t, manifests, "EnvoyFilter"), "spec", "workloadSelector", "labels"))
}

func TestSidecarsNewPolicyRestartsNoPod(t *testing.T) {
	t.Parallel()
	assert.Equal(t, resource(t, sidecarWith(t, "{}"), "Deployment"), resource(t, sidecarWith(t, scenario.Policy), "Deployment"))
}
