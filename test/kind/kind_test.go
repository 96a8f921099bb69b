//go:build kind

// Package kind runs the scenarios in a real cluster. `make test-kind` runs it, and needs Docker.
package kind

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"plimsoll/test/rig"
	"plimsoll/test/scenario"
)

const (
	root    = "../.."
	kind    = root + "/bin/kind"
	cluster = "--name=plimsoll-test"
	istio   = " --repo=https://istio-release.storage.googleapis.com/charts --version=~1.31.0 -n istio-system --create-namespace --wait"

	istioGateway = "gateway.networking.k8s.io/gateway-name=edge"
	envoyGateway = "gateway.envoyproxy.io/owning-gateway-name=edge"
)

// run splits a command at its spaces.
func run(t *testing.T, input, command string) string {
	t.Helper()
	words := strings.Fields(command)
	out, err := rig.Output(input, words[0], words[1:]...)
	require.NoError(t, err)
	return strings.TrimSpace(out)
}

func createCluster(t *testing.T) {
	// A kubeconfig of its own keeps the user's clusters out of reach.
	dir := t.TempDir()
	t.Setenv("KUBECONFIG", filepath.Join(dir, "kubeconfig"))
	run(t, "", kind+" create cluster --wait=5m "+cluster)
	t.Cleanup(func() { run(t, "", kind+" delete cluster "+cluster) })

	run(t, "", "docker build --tag=plimsoll:kind "+root)
	run(t, "", "env CGO_ENABLED=0 GOOS=linux go build -o "+dir+"/service ./service")
	run(t, "FROM scratch\nCOPY service /\nENTRYPOINT [\"/service\"]", "docker build --tag=plimsoll-service:kind -f- "+dir)
	run(t, "", kind+" load docker-image plimsoll:kind plimsoll-service:kind "+cluster)

	// This brings the Gateway API's CRDs, which Istio looks for.
	run(t, "", "helm install eg oci://docker.io/envoyproxy/gateway-helm --version=v1.9.1 -n envoy-gateway-system --create-namespace --wait")
	run(t, "", "helm install base base"+istio)
	run(t, "", "helm install istiod istiod"+istio)
}

// forward returns a loopback address for a port of the one Deployment with a label.
func forward(t *testing.T, namespace, label, port string) string {
	in := " -n " + namespace + " "
	run(t, "", "kubectl wait deployment --for=create --timeout=5m -l "+label+in)
	deployment := run(t, "", "kubectl get deployment -o name -l "+label+in)
	run(t, "", "kubectl rollout status --timeout=5m"+in+deployment)

	addr, err := rig.FreeAddr()
	require.NoError(t, err)
	host, local, _ := net.SplitHostPort(addr)
	p, err := rig.StartProcess(nil, "kubectl", "port-forward", "-n", namespace, "--address", host, deployment, local+":"+port)
	require.NoError(t, err)
	t.Cleanup(p.Stop)
	require.NoError(t, rig.Poll(func() error {
		if !strings.Contains(p.Log(), "Forwarding from") {
			return errors.New(p.Log())
		}
		return nil
	}))
	return addr
}

// target reaches the service in a namespace through the gateway at addr.
func target(t *testing.T, namespace, addr string) *scenario.Target {
	control, err := net.Dial("tcp", forward(t, namespace, "plimsoll=sidecar", "8081"))
	require.NoError(t, err)
	return scenario.Remote(t, addr, control)
}

func manifest(t *testing.T, name string) string {
	text, err := os.ReadFile("manifests/" + name + ".yaml")
	require.NoError(t, err)
	return string(text)
}

func TestScenariosHoldInACluster(t *testing.T) {
	createCluster(t)

	for _, c := range []struct{ proxy, gatewayNamespace, gatewayLabel, values string }{
		{"istio", "istio", istioGateway, "istio.selector." + strings.ReplaceAll(istioGateway, ".", `\.`)},
		{"envoy-gateway", "envoy-gateway-system", envoyGateway, "envoyGateway.gateway=edge"},
	} {
		t.Run(c.proxy, func(t *testing.T) {
			in := " -n " + c.proxy
			run(t, "", "kubectl create namespace "+c.proxy)
			run(t, manifest(t, c.proxy)+"---\n"+manifest(t, "service"), "kubectl apply -f-"+in)
			// One replica, since limits are for each. Failing closed shows any request that got no verdict.
			run(t, "policy:\n  "+strings.ReplaceAll(scenario.Policy, "\n", "\n  "), "helm install plimsoll "+root+"/deploy/chart --wait --values=-"+in+
				" --set=image.tag=kind,replicas=1,failClosed=true,proxy="+c.proxy+","+c.values)

			g := target(t, c.proxy, forward(t, c.gatewayNamespace, c.gatewayLabel, "8080"))
			g.Run()
			g.NoRequestFailsDuring(func() {
				old := run(t, "", "kubectl get pod -o name -l app.kubernetes.io/name=plimsoll"+in)
				run(t, "", "kubectl rollout restart deployment/plimsoll"+in)
				run(t, "", "kubectl wait --for=delete --timeout=5m "+old+in)
			})
		})
	}

	t.Run("sidecar", func(t *testing.T) {
		run(t, "", "kubectl create namespace sidecar")
		run(t, "", "kubectl label namespace sidecar istio-injection=enabled")
		workload := scenario.WithSidecar(t, root+"/deploy/sidecar", manifest(t, "service"), scenario.Policy)
		run(t, manifest(t, "istio")+"---\n"+workload, "kubectl apply -f- -n sidecar")
		// A forwarded port would pass the sidecar by, so requests come through a gateway.
		target(t, "sidecar", forward(t, "sidecar", istioGateway, "8080")).Run()
	})
}
