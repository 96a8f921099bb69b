package deploy

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
	"plimsoll/test/scenario"
)

// writeSecret puts a Secret's keys in a directory: all of them, or those that are named.
func writeSecret(t *testing.T, c rig.Credentials, only ...object) string {
	dir, keys := t.TempDir(), map[string]string{"tls.crt": c.Cert, "tls.key": c.Key, "ca.crt": c.CA}
	if len(only) == 0 {
		for key := range keys {
			only = append(only, object{"key": key, "path": key})
		}
	}
	for _, item := range only {
		require.NoError(t, os.WriteFile(filepath.Join(dir, item["path"].(string)), []byte(keys[item["key"].(string)]), 0o600))
	}
	return dir
}

// mountSecrets does as a kubelet would, and returns each path in the container followed by the one here.
func mountSecrets(t *testing.T, manifests string, secrets map[string]rig.Credentials) (paths []string) {
	pod := podSpec(t, manifests)
	for _, volume := range having(at(pod, "volumes"), "secret") {
		mount := find(at(pod, "containers", 0, "volumeMounts"), func(o object) bool { return o["name"] == volume["name"] })[0]
		paths = append(paths, mount["mountPath"].(string), writeSecret(t, secrets[at(volume, "secret", "secretName").(string)], having(volume, "key")...))
	}
	return paths
}

// secureChart is for tls.serverSecret=server and tls.clientSecret=client.
type secureChart struct {
	proxy
	translate func(t *testing.T, manifests string) dump
}

// verdict reports whether a proxy with the client's credentials gets one from a server with its own.
// The server trusts the CA of wanted, and the proxy that of trusted.
func (c secureChart) verdict(t *testing.T, values string, server, client, wanted, trusted rig.Credentials) bool {
	manifests := c.chart(t, "{}", "failClosed=true", values)
	mounts := strings.NewReplacer(mountSecrets(t, manifests, map[string]rig.Credentials{"server": server, "client": wanted})...)
	p := pod{service: startService(t).Addr, server: serveChart(t, mounts.Replace(manifests)), secrets: func(name string) rig.Credentials {
		if strings.HasSuffix(name, "/client") {
			return client
		}
		return trusted
	}}
	status := get(t, c.translate(t, manifests).run(p).URL(), "Authorization", bearer("a"))
	return status == http.StatusOK
}

func (c secureChart) test(t *testing.T) {
	t.Parallel()
	const host, plain, mutual = "plimsoll.shop.svc", "tls.serverSecret=server", "tls.serverSecret=server,tls.clientSecret=client"
	servers, clients, others := rig.NewAuthority(t), rig.NewAuthority(t), rig.NewAuthority(t)
	server, client := servers.Issue(host), clients.Issue("gateway")
	assert.True(t, c.verdict(t, plain, server, client, client, server))
	assert.True(t, c.verdict(t, mutual, server, client, client, server))
	assert.False(t, c.verdict(t, plain, others.Issue(host), client, client, server), "a server from another CA")
	assert.False(t, c.verdict(t, plain, servers.Issue("other.shop.svc"), client, client, server), "a server with another name")
	assert.False(t, c.verdict(t, mutual, server, others.Issue("gateway"), client, server), "a proxy from another CA")
}

func TestGeneratedEnvoyCallsTheServerOverMutualTLS(t *testing.T) {
	t.Parallel()
	ca := rig.NewAuthority(t)
	own, proxy := writeSecret(t, ca.Issue("127.0.0.1")), writeSecret(t, ca.Issue("proxy"))
	server, err := rig.StartServer(rig.ServerOptions{Policy: scenario.Policy, Flags: []string{
		"--tls-cert", own + "/tls.crt", "--tls-key", own + "/tls.key", "--tls-ca", own + "/ca.crt",
	}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Stop()) })
	service := startService(t)
	start := func(flags ...string) *rig.Envoy {
		addr, admin := freeAddr(t), freeAddr(t)
		envoy, err := rig.StartEnvoy(rig.EnvoyOptions{Addr: addr, Admin: admin, Bootstrap: []byte(extproc(t, append(flags,
			"--address", server.Addr, "--service", service.Addr, "--listen", addr, "--envoy-admin", admin, "--fail-closed",
			"--tls-ca", proxy+"/ca.crt", "--tls-cert", proxy+"/tls.crt", "--tls-key", proxy+"/tls.key")...))})
		rig.Check(t, err)
		t.Cleanup(envoy.Stop)
		return envoy
	}
	scenario.Local(t, start("generate", "envoy"), service).Run()
	status := get(t, start("generate", "envoy", "--tls-name=another.test").URL())
	assert.Equal(t, http.StatusInternalServerError, status)
}

func TestChartsTLSIsWhatGeneratePrints(t *testing.T) {
	t.Parallel()
	istio.assertGenerated(t, istio.chart(t, "{}", "tls.serverSecret=a"), "--tls-ca=a")
	istio.assertGenerated(t, istio.chart(t, "{}", "tls.serverSecret=a,tls.clientSecret=b"), "--tls-ca=a", "--tls-cert=b")
	envoyGateway.assertGenerated(t, envoyGateway.chart(t, "{}", "tls.serverSecret=a"), "--tls-ca=a", "--tls-name=plimsoll.shop.svc")
}
