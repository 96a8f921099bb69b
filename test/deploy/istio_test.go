//go:build istio

package deploy

import (
	"fmt"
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

// translateIstio runs Istio's own translation for a proxy. `make test-istio` builds the program.
func translateIstio(kind, labels string) func(*testing.T, string) dump {
	return func(t *testing.T, manifests string) dump {
		input := []string{read(t, "test/deploy/testdata/istio.yaml")}
		for _, o := range parse(t, manifests) {
			if strings.Contains(o["apiVersion"].(string), "istio.io") {
				o["metadata"].(object)["namespace"] = namespace
				input = append(input, format(t, o))
			}
		}
		return dump{t, parse(t, run(t, join(input...), root+"/bin/istio", "-type", kind, "-namespace", namespace, "-labels", labels))[0]}
	}
}

var (
	serverAtIstioGateway = setUp{istio.install, translateIstio("router", "istio=ingressgateway"), serveChart, byAddress}
	moduleInIstioGateway = setUp{istioModule.install, translateIstio("router", "istio=ingressgateway,plimsoll=module"), nil, byAddress}
	serverAsSidecar      = setUp{sidecarWith, translateIstio("sidecar", "plimsoll=sidecar"), serveSidecar, nil}
	moduleInSidecar      = setUp{sidecarModule.install, translateIstio("sidecar", "app=service,plimsoll=module"), nil, nil}
)

func TestIstioSetUps(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]setUp{
		"gateway and server": serverAtIstioGateway, "gateway and module": moduleInIstioGateway,
		"sidecar and server": serverAsSidecar, "sidecar and module": moduleInSidecar,
	} {
		t.Run(name, func(t *testing.T) {
			s.test(t)
			s.assertReadsClaims(t)
		})
	}
}

func TestIstioGatewayOverTLS(t *testing.T) {
	secureChart{istio, serverAtIstioGateway.translate}.test(t)
}

func TestIstioGivesTheModuleOnlyToPodsThatHaveTheLibrary(t *testing.T) {
	t.Parallel()
	assert.Empty(t, find(serverAtIstioGateway.translate(t, istioModule.chart(t, "{}")).tree, isOurFilter))
}

// This is why a sidecar's policy may not read addresses.
func TestIstioSidecarThatUsedItsPeersAddressWouldLetADeniedCallerIn(t *testing.T) {
	t.Parallel()
	manifests := sidecarWith(t, oneSlot)
	d := serverAsSidecar.translate(t, manifests)
	for _, manager := range having(d.tree, "httpFilters") {
		manager["useRemoteAddress"], manager["xffNumTrustedHops"] = true, 0
	}
	mesh := rig.NewAuthority(t)
	proxy := d.run(pod{startService(t).Addr, serveSidecar(t, manifests), func(string) rig.Credentials { return mesh.Issue(serviceIdentity) }})
	assert.Equal(t, []int{http.StatusUnauthorized, http.StatusOK}, strangers(t, proxy.URL()))
}

const strictMutualTLS = "{apiVersion: security.istio.io/v1, kind: PeerAuthentication, metadata: {name: strict}, spec: {mtls: {mode: STRICT}}}"

func TestIstioSidecarIsScrapedUnderStrictMutualTLSAndWhenFull(t *testing.T) {
	t.Parallel()
	for _, s := range []setUp{serverAsSidecar, moduleInSidecar} {
		service := startService(t)
		full := s.start(t, s.install(t, oneSlot), service.Addr)
		fill(t, full.URL(), service)
		strict := s.start(t, join(s.install(t, oneSlot), strictMutualTLS), service.Addr)
		_, err := http.Get(strict.URL())
		require.Error(t, err, "the service's own port takes plain text")

		for _, proxy := range []proxyRun{full, strict} {
			page, err := (&rig.Server{Admin: proxy.scrapes}).Metrics()
			require.NoError(t, err)
			assert.Contains(t, page, "plimsoll_requests_in_flight")
			status := get(t, "http://"+proxy.scrapes+"/")
			assert.Equal(t, http.StatusNotFound, status, "the status page")
		}
	}
}

func TestIstioGatewayCallsAServerThatIsInTheMesh(t *testing.T) {
	t.Parallel()
	const identity = "spiffe://cluster.local/ns/shop/sa/plimsoll"
	mesh, service := rig.NewAuthority(t), startService(t)
	server := serveChart(t, istio.chart(t, scenario.Policy))
	as := func(identity string) func(string) rig.Credentials {
		return func(string) rig.Credentials { return mesh.Issue(identity) }
	}
	// The server's own sidecar, for which the server is the service.
	entry := strings.Replace(format(t, resource(t, read(t, "test/deploy/testdata/istio.yaml"), "ServiceEntry")), "HTTP", "GRPC", 1)
	inbound := dump{t, parse(t, run(t, join(entry, strings.Replace(strictMutualTLS, "strict}", "strict, namespace: shop}", 1)), root+"/bin/istio", "-namespace", namespace))[0]}
	own := fmt.Sprint(having(inbound.tree, "sdsConfig")[0]["sdsConfig"])
	behindSidecar := &rig.Server{Addr: inbound.run(pod{service: server.Addr, secrets: as(identity)}).Addr, Admin: server.Admin}
	gateway := func(flags ...string) proxyRun {
		d := serverAtIstioGateway.translate(t, extproc(t, append([]string{
			"generate", "istio", "--context=gateway", "--address=plimsoll.shop.svc:9002", "--fail-closed", "--policy", file(t, scenario.Policy),
		}, flags...)...))
		for _, secret := range having(find(d.tree, func(o object) bool { return o["name"] == "plimsoll" }), "sdsConfig") {
			assert.Equal(t, own, fmt.Sprint(secret["sdsConfig"]), "how Istio's own proxies ask for the mesh's certificates")
		}
		return d.run(pod{service.Addr, behindSidecar, as(serviceIdentity)})
	}
	authenticated(t, gateway("--mesh-identity", identity), service).Run()
	for _, flags := range [][]string{nil, {"--mesh-identity", identity + "2"}} {
		status := get(t, gateway(flags...).URL(), "Authorization", bearer("a"))
		assert.Equal(t, http.StatusInternalServerError, status, flags)
	}
}

// injected is a workload's pod as Istio's injector leaves it. Its proxy is a native sidecar if every kubelet is 1.33 or later.
func injected(t *testing.T, manifests string, native bool) (pod any) {
	source := strings.TrimSpace(run(t, "", "go", "-C", root+"/tools/istio", "list", "-m", "-f={{.Dir}}", "istio.io/istio"))
	injector := resource(t, run(t, "", tool(t, "helm"), "template", source+"/manifests/charts/istio-control/istio-discovery",
		"--namespace=istio-system", "--show-only=templates/istiod-injector-configmap.yaml"), "ConfigMap")
	dir := t.TempDir()
	for name, text := range injector["data"].(object) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text.(string)), 0o600))
	}
	deployment := format(t, resource(t, manifests, "Deployment"))
	return podSpec(t, run(t, deployment, "env", fmt.Sprint("ENABLE_NATIVE_SIDECARS=", native), root+"/bin/istio", "-inject", dir))
}

func TestIstioSidecarStartsWithOldAndNewKubelets(t *testing.T) {
	t.Parallel()
	for native, want := range map[bool][]string{true: {"istio-init", "istio-proxy", "plimsoll"}, false: {"plimsoll", "istio-init"}} {
		var order []string
		for _, container := range at(injected(t, shippedSidecar(t), native), "initContainers").([]any) {
			if order = append(order, at(container, "name").(string)); at(container, "name") != "plimsoll" {
				continue
			}
			// Istio sends any other kind of probe to its agent, which with an old kubelet starts only after Plimsoll has.
			for _, probe := range []string{"startupProbe", "livenessProbe"} {
				assert.NotNil(t, at(container, probe, "exec"), "%s, native: %v", probe, native)
			}
		}
		assert.Equal(t, want, order)
	}
}

func TestIstioFilterInTheRootNamespaceReachesNoOtherGateway(t *testing.T) {
	t.Parallel()
	const rootNamespace = "istio-system"
	filter := resource(t, run(t, "", tool(t, "helm"), "template", "plimsoll", root+"/deploy/chart", "--namespace", rootNamespace), "EnvoyFilter")
	for gateway, reached := range map[string]bool{rootNamespace: true, namespace: false} {
		mesh := strings.ReplaceAll(read(t, "test/deploy/testdata/istio.yaml"), "namespace: "+namespace, "namespace: "+gateway)
		out := run(t, join(format(t, filter), mesh), root+"/bin/istio", "-type=router", "-namespace", gateway, "-labels=istio=ingressgateway")
		require.Contains(t, out, "envoy.filters.http.router")
		assert.Equal(t, reached, strings.Contains(out, "plimsoll"), gateway)
	}
}

func TestIstioSidecarGetsTheLibraryWithOldAndNewKubelets(t *testing.T) {
	t.Parallel()
	for _, native := range []bool{true, false} {
		pod := injected(t, sidecarWithLibrary(t), native)
		proxies := find(pod, func(o object) bool { return o["name"] == "istio-proxy" })
		require.Len(t, proxies, 1)
		assert.Contains(t, proxies[0]["image"], "proxyv2")
		assertHasLibrary(t, pod, proxies[0])
	}
}
