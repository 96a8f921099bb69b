package scenario

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

const kustomization = `resources: [workload.yaml]
components: [sidecar]
images: [{name: plimsoll, newTag: kind}]
`

// WithSidecar adds the kustomize component in a directory to a workload's manifests, with
// a policy of its own, in the way that docs/istio.md describes.
func WithSidecar(t *testing.T, component, workload, policy string) string {
	t.Helper()
	kubectl, err := rig.LookPath("install kubectl", "kubectl")
	rig.Check(t, err)
	extproc, err := rig.Program()
	require.NoError(t, err)

	dir := t.TempDir()
	write := func(name, text string) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	require.NoError(t, os.CopyFS(filepath.Join(dir, "sidecar"), os.DirFS(component)))
	write("kustomization.yaml", kustomization)
	write("workload.yaml", workload)
	write("sidecar/policy.yaml", policy)
	filter, err := rig.Output("", extproc, "generate", "istio", "--policy", filepath.Join(dir, "sidecar/policy.yaml"),
		"--name=plimsoll-sidecar", "--selector=plimsoll=sidecar")
	require.NoError(t, err)
	write("sidecar/envoyfilter.yaml", filter)

	manifests, err := rig.Output("", kubectl, "kustomize", dir)
	require.NoError(t, err)
	return manifests
}
