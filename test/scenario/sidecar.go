package scenario

import (
	"os"
	"path/filepath"
	"strings"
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
	extproc, err := rig.Program()
	require.NoError(t, err)
	filter, err := rig.Output(policy, extproc, "generate", "istio", "--policy=/dev/stdin", "--name=plimsoll-sidecar", "--selector=plimsoll=sidecar", "--admin=:9090")
	require.NoError(t, err)
	return kustomize(t, component, map[string]string{"workload.yaml": workload, "sidecar/policy.yaml": policy, "sidecar/envoyfilter.yaml": filter})
}

// WithLibrary adds the component that gives a workload's sidecar the module.
func WithLibrary(t *testing.T, component, workload string) string {
	t.Helper()
	return kustomize(t, component, map[string]string{"workload.yaml": strings.Replace(workload, "plimsoll: sidecar", "plimsoll: module", 1)})
}

func kustomize(t *testing.T, component string, files map[string]string) string {
	kubectl, err := rig.LookPath("install kubectl", "kubectl")
	rig.Check(t, err)
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(dir, "sidecar"), os.DirFS(component)))
	files["kustomization.yaml"] = kustomization
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	manifests, err := rig.Output("", kubectl, "kustomize", dir)
	require.NoError(t, err)
	return manifests
}
