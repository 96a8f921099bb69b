package deploy

import (
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

const bothSecrets = "fleet.passwordSecret.name=store,fleet.caSecret.name=issuer,fleet.caSecret.key=root.pem"

func sharedPolicy(url string) string {
	return "fleet: {url: '" + url + "', name: checkout}\npools: {default: {requests: 8, shared: true}}"
}

// secretFiles gives the path in the container of each SECRET/KEY.
func secretFiles(t *testing.T, manifests string) map[string]string {
	t.Helper()
	pod, files := podSpec(t, manifests), map[string]string{}
	for _, volume := range find(at(pod, "volumes"), func(o object) bool { return o["secret"] != nil }) {
		mounts := find(at(pod, "containers", 0, "volumeMounts"), func(o object) bool { return o["name"] == volume["name"] })
		require.Len(t, mounts, 1)
		item := at(volume, "secret", "items", 0)
		key := path.Join(at(volume, "secret", "secretName").(string), at(item, "key").(string))
		files[key] = path.Join(mounts[0]["mountPath"].(string), at(item, "path").(string))
	}
	return files
}

func TestChartsFleetPolicyValidatesAndNamesTheMountedSecrets(t *testing.T) {
	t.Parallel()
	manifests := istio.chart(t, sharedPolicy("valkeys://valkey:6379"), bothSecrets, "replicas=3")
	policy, files := mountedPolicy(t, manifests), secretFiles(t, manifests)
	extproc(t, "validate", file(t, policy))
	assert.Equal(t, object{
		"url": "valkeys://valkey:6379", "name": "checkout", "replicas": 3,
		"password_file": files["store/password"], "ca_file": files["issuer/root.pem"],
	}, parse(t, policy)[0]["fleet"])
}

func TestChartsFleetNeedsNoSecretAndKeepsWhatThePolicySays(t *testing.T) {
	t.Parallel()
	manifests := istio.chart(t, "fleet: {url: 'valkey://valkey:6379', replicas: 7}")
	assert.Empty(t, secretFiles(t, manifests))
	assert.Equal(t, object{"url": "valkey://valkey:6379", "replicas": 7}, parse(t, mountedPolicy(t, manifests))[0]["fleet"])
}

func TestChartsReplicaGetsALeaseWithTheSecretsPassword(t *testing.T) {
	t.Parallel()
	store, err := rig.StartValkey("", "--requirepass", "sesame")
	rig.Check(t, err)
	t.Cleanup(store.Stop)
	manifests := istio.chart(t, sharedPolicy(store.URL()), "fleet.passwordSecret.name=store")
	server := serveChart(t, strings.ReplaceAll(manifests, secretFiles(t, manifests)["store/password"], file(t, "sesame")))
	// Until the store answers, it assumes the chart's two replicas.
	require.NoError(t, rig.Poll(func() error {
		replicas, err := server.Metric("plimsoll_fleet_replicas")
		if err == nil && replicas != 1 {
			err = assert.AnError
		}
		return err
	}), server.Log())
}
