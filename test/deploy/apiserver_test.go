package deploy

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
)

// kubectl runs against one API server, with input on its standard input.
type kubectl func(input string, args ...string) error

func freeAddr(t *testing.T) string {
	t.Helper()
	addr, err := rig.FreeAddr()
	require.NoError(t, err)
	return addr
}

func start(t *testing.T, program string, args ...string) *rig.Process {
	t.Helper()
	p, err := rig.StartProcess(nil, program, args...)
	require.NoError(t, err)
	t.Cleanup(p.Stop)
	return p
}

// startAPIServer runs etcd and kube-apiserver on loopback. No pod ever starts.
func startAPIServer(t *testing.T) kubectl {
	etcd, apiserver, client := tool(t, "etcd"), tool(t, "kube-apiserver"), tool(t, "kubectl")
	dir, store, peer, addr := t.TempDir(), freeAddr(t), "http://"+freeAddr(t), freeAddr(t)
	require.NoError(t, start(t, etcd, "--data-dir", filepath.Join(dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls=http://"+store, "--advertise-client-urls=http://"+store, "--listen-peer-urls="+peer,
		"--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer).AwaitReady(store, "/health"))

	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	keyFile := file(t, string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	token := rand.Text()
	host, port, _ := net.SplitHostPort(addr)
	server := start(t, apiserver, "--etcd-servers=http://"+store, "--cert-dir", dir,
		"--bind-address", host, "--advertise-address", host, "--secure-port", port, "--endpoint-reconciler-type=none",
		"--token-auth-file", file(t, token+",test,test,system:masters"), "--service-cluster-ip-range=10.96.0.0/16",
		"--service-account-key-file", keyFile, "--service-account-signing-key-file", keyFile, "--service-account-issuer=test",
		"--disable-admission-plugins=ServiceAccount", "--feature-gates=ImageVolume=true")

	// An empty kubeconfig keeps the user's own clusters out of reach.
	connection := []string{"--kubeconfig", file(t, ""), "--cache-dir", filepath.Join(dir, "cache"), "--namespace", namespace,
		"--server=https://" + addr, "--token", token, "--certificate-authority", filepath.Join(dir, "apiserver.crt")}
	k := func(input string, args ...string) error {
		_, err := rig.Output(input, client, slices.Concat(connection, args)...)
		return err
	}
	if err := rig.Poll(func() error { return k("", "get", "--raw=/readyz") }); err != nil {
		t.Fatalf("%v\n%s", err, server.Log())
	}
	return k
}

// moduleDir fetches a Go module: one that egctl is built from, unless a version is given.
func moduleDir(t *testing.T, module string) string {
	t.Helper()
	return parse(t, run(t, "", "go", "-C", root+"/tools/egctl", "mod", "download", "-json", module))[0]["Dir"].(string)
}

func (k kubectl) installCRDs(t *testing.T) {
	for module, path := range map[string]string{
		"istio.io/api@v1.32.0": "kubernetes/customresourcedefinitions.gen.yaml",
		"github.com/prometheus-operator/prometheus-operator@v0.93.1": "example/prometheus-operator-crd",
		"sigs.k8s.io/gateway-api":                                    "config/crd/standard",
		"github.com/envoyproxy/gateway":                              "charts/gateway-helm/charts/crds/crds/generated",
	} {
		require.NoError(t, k("", "create", "-f", filepath.Join(moduleDir(t, module), path)))
	}
	require.NoError(t, rig.Poll(func() error { return k("", "wait", "--for=condition=Established", "crd", "--all") }))
}

// Pod Security only warns of a Deployment, so warnings count.
func (k kubectl) judge(manifests string) error {
	return k(manifests, "create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f-")
}

func TestAPIServerAcceptsEveryManifest(t *testing.T) {
	t.Parallel()
	k := startAPIServer(t)
	k.installCRDs(t)
	require.NoError(t, k("", "create", "namespace", namespace))
	require.NoError(t, k("", "label", "namespace", namespace,
		"pod-security.kubernetes.io/enforce=restricted", "pod-security.kubernetes.io/warn=restricted"))

	all := map[string]string{
		"sidecar":        shippedSidecar(t),
		"sidecar, trust": sidecarWith(t, policies(t)["one caller"]),
		"kind, Istio":    read(t, "test/kind/manifests/istio.yaml"),
		"kind, Gateway":  read(t, "test/kind/manifests/envoy-gateway.yaml"),
		"generated":      join(extproc(t, "generate", "istio"), extproc(t, "generate", "gateway", "--policy", file(t, "watch_bodies: false"))),
	}
	const operator = "monitoring.scrape=podMonitor,monitoring.alerts=true"
	// Its container for the proxy is only a part, which Pod Security would judge before the injector had completed it.
	require.NoError(t, k(sidecarWithLibrary(t), "create", "--dry-run=server", "--validate=strict", "-f-"))
	all["library, Envoy Gateway"] = read(t, "deploy/module/envoy-gateway.yaml")
	all["library, gateway"] = gatewayWithLibrary(t)
	for i, p := range modules {
		all[fmt.Sprint("module ", i)] = p.chart(t, policies(t)["watching"], operator)
	}
	for _, p := range proxies {
		all[p.kind+", TLS and the Prometheus Operator"] = p.chart(t, "{}", operator, "tls.serverSecret=a,tls.clientSecret=b")
		for _, name := range []string{"empty", "trust", "routes", "api.yaml", "most wait"} {
			all[p.kind+", "+name] = p.chart(t, policies(t)[name])
		}
		all[p.kind+", every value"] = p.chart(t, "{}", "failClosed=true,replicas=1,image.pullSecrets[0].name=pull",
			"podAnnotations.a=b,nodeSelector.a=b,tolerations[0].operator=Exists,networkPolicy.adminFrom[0].podSelector.matchLabels.a=b",
			"validateHook=true,priorityClassName=edge,podLabels.a=b,extraArgs[0]=--log-format=json,extraEnv[0].name=A",
			"monitoring.scrape=annotations,monitoring.dashboard=true,monitoring.labels.a=b")
		all[p.kind+", fleet"] = p.chart(t, sharedPolicy("valkeys://valkey:6379"), bothSecrets)
	}
	for name, manifests := range all {
		t.Run(name, func(t *testing.T) { assert.NoError(t, k.judge(manifests)) })
	}

	t.Run("and refuses faults", func(t *testing.T) {
		for _, fault := range []struct{ right, wrong, want string }{
			{"runAsNonRoot: true", "runAsNonRoot: false", "violate PodSecurity"},
			{"allowModeOverride:", "allowModeOveride:", "unknown field"},
			{"interval: 15s", "interval: often", "podMetricsEndpoints[0].interval"},
			{"for: 2m", "for: long", "rules[0].for"},
		} {
			assert.ErrorContains(t, k.judge(strings.ReplaceAll(envoyGateway.chart(t, "{}", operator), fault.right, fault.wrong)), fault.want)
		}
	})
}
