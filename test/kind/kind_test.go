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
	control, err := net.Dial("tcp", forward(t, namespace, "app=service", "8081"))
	require.NoError(t, err)
	return scenario.Remote(t, addr, control)
}

// install gives the chart the scenarios' policy, and values as for --set.
func install(t *testing.T, namespace, values string) {
	run(t, "policy:\n  "+strings.ReplaceAll(scenario.Policy, "\n", "\n  "),
		"helm install plimsoll "+root+"/deploy/chart --wait --values=- -n "+namespace+" --set=image.tag=kind,"+values)
}

// library is a file of deploy/module, for the image that the cluster has.
func library(t *testing.T, name string) string {
	text, err := os.ReadFile(root + "/deploy/module/" + name + ".yaml")
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "plimsoll:0.2.0", "plimsoll:kind")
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
			install(t, c.proxy, "replicas=1,failClosed=true,proxy="+c.proxy+","+c.values)

			g := target(t, c.proxy, forward(t, c.gatewayNamespace, c.gatewayLabel, "8080"))
			g.Run()
			g.NoRequestFailsDuring(func() {
				old := run(t, "", "kubectl get pod -o name -l app.kubernetes.io/name=plimsoll"+in)
				run(t, "", "kubectl rollout restart deployment/plimsoll"+in)
				run(t, "", "kubectl wait --for=delete --timeout=5m "+old+in)
			})
		})

		t.Run(c.proxy+" with the module", func(t *testing.T) {
			in := " -n " + c.proxy
			run(t, "", "helm uninstall plimsoll --wait"+in)
			parameters := `{"group":"gateway.envoyproxy.io","kind":"EnvoyProxy","name":"plimsoll"}`
			if c.proxy == "istio" {
				parameters = `{"group":"","kind":"ConfigMap","name":"plimsoll"}`
				run(t, library(t, "istio-gateway"), "kubectl create configmap plimsoll --from-file=deployment=/dev/stdin"+in)
			} else {
				run(t, library(t, "envoy-gateway"), "kubectl apply -f-"+in)
			}
			old := run(t, "", "kubectl get pod -o name -l "+c.gatewayLabel+" -n "+c.gatewayNamespace)
			run(t, "", `kubectl patch gateway edge --type=merge -p {"spec":{"infrastructure":{"parametersRef":`+parameters+"}}}"+in)
			run(t, "", "kubectl wait --for=delete --timeout=10m "+old+" -n "+c.gatewayNamespace)
			install(t, c.proxy, "module.enabled=true,proxy="+c.proxy+","+c.values)
			target(t, c.proxy, forward(t, c.gatewayNamespace, c.gatewayLabel, "8080")).Run()
		})
	}

	for namespace, workload := range map[string]string{
		"sidecar":        scenario.WithSidecar(t, root+"/deploy/sidecar", manifest(t, "service"), scenario.Policy),
		"sidecar-module": scenario.WithLibrary(t, root+"/deploy/module/sidecar", manifest(t, "service")),
	} {
		t.Run(namespace, func(t *testing.T) {
			run(t, "", "kubectl create namespace "+namespace)
			run(t, "", "kubectl label namespace "+namespace+" istio-injection=enabled")
			run(t, manifest(t, "istio")+"---\n"+workload, "kubectl apply -f- -n "+namespace)
			if namespace == "sidecar-module" {
				install(t, namespace, "module.enabled=true,istio.context=sidecar,istio.selector.app=service")
			}
			// A forwarded port would pass the sidecar by, so requests come through a gateway.
			target(t, namespace, forward(t, namespace, istioGateway, "8080")).Run()
		})
	}
}
