package envoyconf

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"plimsoll/internal/policy"
)

// gatewayPrefix begins the name that Envoy Gateway gives such a filter.
const gatewayPrefix = "envoy.filters.http.ext_proc/"

// Envoy Gateway's defaults for a client's HTTP/2 connection. Its stream window is gatewayStreamWindow.
const (
	gatewayConnectionWindow = 1 << 20
	gatewayMaxStreams       = 100
)

// gatewayInstances translates an EnvoyExtensionPolicy as Envoy Gateway would.
func (c *contents) gatewayInstances(resource tree) (instances []*instance) {
	name, spec := resource.get("metadata").name(), resource.get("spec")
	namespace := cmp.Or(resource.get("metadata", "namespace").text(), "default")
	for i, entry := range spec.get("ext_proc").items() {
		cluster := fmt.Sprintf("envoyextensionpolicy/%s/%s/extproc/%d", namespace, name, i)
		instances = append(instances, &instance{
			name: gatewayPrefix + cluster, place: fmt.Sprintf("EnvoyExtensionPolicy %s, extProc #%d", name, i+1),
			filter:   func(*decoder) (*filterv3.ExternalProcessor, error) { return gatewayFilter(entry, cluster) },
			clusters: map[string]tree{cluster: gatewayCluster(entry.get("backend_settings"), cluster)},
			manager:  c.gatewayManager(), routes: c.gatewayRoutes,
			judgePlacement: func(p *policy.Policy) (found findings) {
				if p.WatchBodies && slices.ContainsFunc(c.backendPolicies, func(b tree) bool { return b.get("spec", "rate_limit", "global").exists() }) {
					found = append(found, pausingFilterAfter("the global rate limit"))
				}
				if p.WatchBodies && i+1 < len(spec.get("ext_proc").items()) {
					found = append(found, pausingFilterAfter("another ext_proc filter"))
				}
				return append(found, judgeAttachment(resource)...)
			},
		})
	}
	for i, entry := range spec.get("dynamic_module").items() {
		inst := &instance{
			httpFilter: c.gatewayModule(entry, fmt.Sprintf("envoyextensionpolicy/%s/%s/dynamic-module/%d", namespace, name, i)),
			place:      fmt.Sprintf("EnvoyExtensionPolicy %s, dynamicModule #%d", name, i+1), manager: c.gatewayManager(), routes: c.gatewayRoutes,
			judgePlacement: func(p *policy.Policy) findings {
				return append(c.judgeGatewayModule(entry, p), judgeAttachment(resource)...)
			},
		}
		if inst.mayBeOurs() {
			instances = append(instances, inst)
		}
	}
	return instances
}

func judgeAttachment(resource tree) (found findings) {
	if spec := resource.get("spec"); !firstPresent(spec.get("target_refs"), spec.get("target_ref"), spec.get("target_selectors")).exists() {
		found.add(noFilter, "the resource is attached to nothing", uncounted, "name a Gateway or a route in targetRefs")
	}
	return append(found, judgeStatus(resource.get("status"))...)
}

// gatewayManager is the connection manager that Envoy Gateway would make. Of several ClientTrafficPolicies, it takes
// the one with the smallest connection window, since a listener's policy replaces the whole of the Gateway's.
func (c *contents) gatewayManager() tree {
	if len(c.clientPolicies) == 0 {
		return gatewayWindows(tree{})
	}
	var managers []tree
	for _, resource := range c.clientPolicies {
		managers = append(managers, gatewayWindows(resource.get("spec", "http2")))
	}
	window := func(manager tree) float64 {
		return manager.get("http2_protocol_options", "initial_connection_window_size").number(0)
	}
	return slices.MinFunc(managers, func(a, b tree) int { return cmp.Compare(window(a), window(b)) })
}

func gatewayWindows(http2 tree) tree {
	size := func(name string, otherwise policy.Size) float64 {
		_ = otherwise.UnmarshalText([]byte(http2.get(name).text())) // a failure leaves it as it is
		return float64(otherwise)
	}
	return tree{map[string]any{"http2_protocol_options": map[string]any{
		"initial_stream_window_size":     size("initial_stream_window_size", gatewayStreamWindow),
		"initial_connection_window_size": size("initial_connection_window_size", gatewayConnectionWindow),
		"max_concurrent_streams":         http2.get("max_concurrent_streams").number(gatewayMaxStreams),
	}}}
}

// gatewayRoutes makes up a route for each BackendTrafficPolicy that asks for retries, and one for the rest.
func (c *contents) gatewayRoutes() []route {
	routes := []route{{place: "the Gateway's routes"}}
	for _, resource := range c.backendPolicies {
		if resource.get("spec", "retry").exists() {
			routes = append(routes, route{
				place: "BackendTrafficPolicy " + resource.get("metadata").name(), host: tree{map[string]any{"retry_policy": map[string]any{}}},
			})
		}
	}
	return routes
}

// judgeStatus passes on what Envoy Gateway has said of a resource that was read from a cluster.
func judgeStatus(status tree) (found findings) {
	for _, ancestor := range status.get("ancestors").items() {
		for _, condition := range ancestor.get("conditions").items() {
			why := fmt.Sprintf("at %s (%s: %s)", ancestor.get("ancestor_ref").name(), condition.get("reason").text(), condition.get("message").text())
			switch kind, holds := condition.get("type").text(), condition.get("status").isTrue(); {
			case kind == "Accepted" && !holds:
				found.add(notAccepted, "Envoy Gateway has not accepted the resource "+why, "there is no filter, so "+uncounted+", or else fail with 500",
					"correct what the status says; a target takes only one EnvoyExtensionPolicy")
			case kind == "Overridden" && holds:
				found.add(uncovered, "another EnvoyExtensionPolicy overrides the resource "+why, "on those routes, "+uncounted,
					"add the same extProc entry to that one")
			}
		}
	}
	return found
}

var gatewayBodyModes = map[string]filterv3.ProcessingMode_BodySendMode{
	"Streamed": streamed, "FullDuplexStreamed": fullDuplex,
	"Buffered": filterv3.ProcessingMode_BUFFERED, "BufferedPartial": filterv3.ProcessingMode_BUFFERED_PARTIAL,
}

func gatewayFilter(entry tree, cluster string) (*filterv3.ExternalProcessor, error) {
	sendIf := func(wanted bool) filterv3.ProcessingMode_HeaderSendMode {
		if wanted {
			return send
		}
		return skip
	}
	mode := entry.get("processing_mode")
	request, response := mode.get("request"), mode.get("response")
	responseBody := gatewayBodyModes[response.get("body").text()]
	f := &filterv3.ExternalProcessor{
		FailureModeAllow: entry.get("fail_open").isTrue(), ObservabilityMode: entry.get("shadow_mode").isTrue(),
		AllowModeOverride: mode.get("allow_mode_override").isTrue(), RequestAttributes: request.get("attributes").texts(),
		ProcessingMode: &filterv3.ProcessingMode{
			RequestHeaderMode: sendIf(request.exists()), RequestBodyMode: gatewayBodyModes[request.get("body").text()],
			ResponseHeaderMode: sendIf(response.exists()), ResponseBodyMode: responseBody,
			ResponseTrailerMode: sendIf(responseBody == fullDuplex),
		},
		MetadataOptions: &filterv3.MetadataOptions{
			ForwardingNamespaces: namespaces(entry.get("metadata", "accessible_namespaces").texts()...),
			ReceivingNamespaces:  namespaces(entry.get("metadata", "writable_namespaces").texts()...),
		},
	}
	if firstPresent(entry.get("backend_refs"), entry.get("backend_ref")).exists() {
		f.GrpcService = callTo(cluster)
	}
	if written := entry.get("message_timeout"); written.exists() {
		timeout, err := time.ParseDuration(written.text())
		if err != nil {
			return nil, fmt.Errorf("messageTimeout: %w", err)
		}
		f.MessageTimeout = durationpb.New(timeout)
	}
	return f, nil
}

func gatewayCluster(settings tree, name string) tree {
	type object = map[string]any
	breaker := settings.get("circuit_breaker")
	return tree{object{
		"name":                        name,
		"health_checks":               settings.get("health_check", "active").v,
		"type":                        "EDS",
		"max_requests_per_connection": breaker.get("max_requests_per_connection").v,
		"http2_protocol_options":      object{"max_concurrent_streams": settings.get("http2", "max_concurrent_streams").v},
		"circuit_breakers": object{"thresholds": object{
			"max_connections":      breaker.get("max_connections").v,
			"max_pending_requests": breaker.get("max_pending_requests").v,
			"max_requests":         breaker.get("max_parallel_requests").v,
		}, "per_host_thresholds": breaker.get("per_endpoint").v},
	}}
}
