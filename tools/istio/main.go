// Command istio prints the Envoy configuration that Istio's own code makes of
// the resources on standard input, as an admin config_dump, or with -inject the
// workloads with their proxy. It all happens in memory:
// no agent or discovery server starts.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/anypb"
	meshconfig "istio.io/api/mesh/v1alpha1"
	"istio.io/istio/pilot/pkg/model"
	"istio.io/istio/pilot/pkg/networking/core"
	"istio.io/istio/pilot/pkg/util/protoconv"
	istiolog "istio.io/istio/pkg/log"
	"istio.io/istio/pkg/test"
	"k8s.io/apimachinery/pkg/labels"
)

func main() {
	kind := flag.String("type", "sidecar", "sidecar, or router for a gateway")
	namespace := flag.String("namespace", "default", "the proxy's namespace")
	selector := flag.String("labels", "", "the proxy's labels, as NAME=VALUE,...")
	injector := flag.String("inject", "", "run the injector, with its ConfigMap's files in this directory")
	flag.Parse()
	// Standard output is for the result.
	logging := istiolog.DefaultOptions()
	logging.OutputPaths = []string{"stderr"}
	err := istiolog.Configure(logging)
	if err == nil && *injector != "" {
		err = injectProxy(*injector)
	} else if err == nil {
		err = translate(model.NodeType(*kind), *namespace, *selector)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func translate(kind model.NodeType, namespace, selector string) error {
	podLabels, err := labels.ConvertSelectorToLabelsMap(selector)
	if err != nil {
		return err
	}
	resources, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	return test.Wrap(func(t test.Failer) {
		mesh := core.NewConfigGenTest(t, core.TestOptions{ConfigString: string(resources)})
		proxy := mesh.SetupProxy(&model.Proxy{
			Type:            kind,
			ConfigNamespace: namespace,
			IPAddresses:     []string{"127.0.0.1"},
			Labels:          podLabels,
			Metadata: &model.NodeMetadata{
				Namespace: namespace, Labels: podLabels, IstioVersion: "1.31.0", Raw: map[string]any{"NAMESPACE": namespace},
				// As behind a load balancer, so that a gateway too takes the caller from X-Forwarded-For.
				ProxyConfig: &model.NodeMetaProxyConfig{GatewayTopology: &meshconfig.Topology{NumTrustedProxies: 1}},
			},
		})
		fmt.Println(protojson.Format(dump(mesh, proxy)))
	})
}

func dump(mesh *core.ConfigGenTest, proxy *model.Proxy) *adminv3.ConfigDump {
	listeners, clusters, routes := &adminv3.ListenersConfigDump{}, &adminv3.ClustersConfigDump{}, &adminv3.RoutesConfigDump{}
	for _, l := range mesh.Listeners(proxy) {
		listeners.DynamicListeners = append(listeners.DynamicListeners, &adminv3.ListenersConfigDump_DynamicListener{
			Name:        l.GetName(),
			ActiveState: &adminv3.ListenersConfigDump_DynamicListenerState{Listener: protoconv.MessageToAny(l)},
		})
	}
	for _, c := range mesh.Clusters(proxy) {
		clusters.DynamicActiveClusters = append(clusters.DynamicActiveClusters,
			&adminv3.ClustersConfigDump_DynamicCluster{Cluster: protoconv.MessageToAny(c)})
	}
	for _, r := range mesh.Routes(proxy) {
		routes.DynamicRouteConfigs = append(routes.DynamicRouteConfigs,
			&adminv3.RoutesConfigDump_DynamicRouteConfig{RouteConfig: protoconv.MessageToAny(r)})
	}
	return &adminv3.ConfigDump{Configs: []*anypb.Any{
		protoconv.MessageToAny(listeners), protoconv.MessageToAny(clusters), protoconv.MessageToAny(routes),
	}}
}
