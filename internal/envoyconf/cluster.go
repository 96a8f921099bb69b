package envoyconf

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"

	"plimsoll/internal/policy"
)

// Envoy's defaults.
const (
	defaultBreakerLimit     = 1024
	defaultMaxStreams       = 1024 // on one HTTP/2 connection
	defaultMaxControlFrames = 1000
)

// breakerHeadroom is the multiple of the policy's slots and queues that a breaker should allow,
// since requests that are being shed or are exempt take streams too.
const breakerHeadroom = 2

// judgeCluster judges the cluster through which Envoy calls the server. It ignores the
// grpc_service's timeout, because Envoy does not apply that to a stream.
func (inst *instance) judgeCluster(p *policy.Policy, f *filterv3.ExternalProcessor) (found findings) {
	const asGenerated = "use the grpc_service and cluster that `extproc generate` prints"
	name := f.GetGrpcService().GetEnvoyGrpc().GetClusterName()
	cluster, seen := inst.clusters[name]
	switch {
	case f.GetGrpcService().GetGoogleGrpc() != nil:
		return nil // no cluster, so no breaker
	case name == "":
		found.add(unreachable, "the filter has no gRPC service", noVerdict(f), asGenerated)
	case !seen && inst.allClusters:
		found.add(unreachable, "there is no cluster "+name, noVerdict(f), asGenerated)
	case !seen:
		found.add(unseen, "cluster "+name+" is not in this file", "its breakers were not judged", checkTheDump)
	}
	if !seen {
		return found
	}

	if strings.Contains(cluster.get("cluster_type").name(), "aggregate") {
		found.add(unseen, "cluster "+name+" is made of other clusters", "they were not judged", asGenerated)
		return found
	}

	http2, common, fault := protocolOf(cluster)
	fault = cmp.Or(fault, balancingFault(cluster))
	if fault != "" {
		found.add(unreachable, "cluster "+name+" "+fault, noVerdict(f), asGenerated)
	}
	if limit := common.get("max_stream_duration").duration(0); limit > 0 {
		found.add(cutStreams, fmt.Sprintf("cluster %s ends each stream after %v", name, limit),
			"a longer request loses its reservation while the service still works", "remove the cluster's max_stream_duration")
	}
	// Envoy Gateway has no such setting.
	if most := http2.get("max_outbound_control_frames").number(defaultMaxControlFrames); most < float64(mostStreams(p)) && !strings.HasPrefix(inst.name, gatewayPrefix) {
		found.add(tight, fmt.Sprintf("cluster %s allows %.0f resets at once, and each request ends in one", name, most),
			"when more end together, Envoy closes the connection, and "+noVerdict(f), "raise max_outbound_control_frames as `extproc generate` does")
	}
	found = append(found, judgeHealth(cluster, noVerdict(f))...)
	streamsEach := http2.get("max_concurrent_streams").number(defaultMaxStreams)
	if most := firstPresent(common.get("max_requests_per_connection"), cluster.get("max_requests_per_connection")).number(0); most > 0 {
		streamsEach = min(streamsEach, most)
	}
	return append(found, judgeBreakers(p, f, cluster, streamsEach)...)
}

// protocolOf gives a cluster's options for HTTP/2 and for all HTTP, and says why it cannot carry gRPC, if it cannot.
func protocolOf(cluster tree) (http2, common tree, fault string) {
	_, options := cluster.get("typed_extension_protocol_options", "envoy.extensions.upstreams.http.v3.HttpProtocolOptions").unpack()
	auto := options.get("auto_config")
	http2 = firstPresent(options.get("explicit_http_config", "http2_protocol_options"), auto.get("http2_protocol_options"), auto)
	if !options.exists() {
		options, http2 = cluster, cluster.get("http2_protocol_options") // the older form
	}
	switch {
	case options.get("use_downstream_protocol_config").exists() || options.get("protocol_selection").isEnum("USE_DOWNSTREAM_PROTOCOL", 1):
		fault = "takes its protocol from the client, and so calls the server over HTTP/1.1"
	case auto.exists() && !firstPresent(cluster.get("transport_socket"), cluster.get("transport_socket_matches")).exists():
		fault = "has auto_config, which needs TLS to agree on HTTP/2"
	case !http2.exists():
		fault = "does not speak HTTP/2"
	}
	return http2, options.get("common_http_protocol_options"), fault
}

// balancingFault says why Envoy would find no endpoint for a call, if it would not.
func balancingFault(cluster tree) string {
	subsets := cluster.get("lb_subset_config")
	switch {
	case !cluster.get("cluster_type").exists() && cluster.get("type").isEnum("STATIC", 0) && len(endpointsOf(cluster)) == 0:
		return "has no endpoints"
	case subsets.get("subset_selectors").exists() && subsets.get("fallback_policy").isEnum("NO_FALLBACK", 0):
		return "has subsets with no fallback, and the filter's calls name no subset"
	case slices.ContainsFunc(cluster.get("load_assignment", "policy", "drop_overloads").items(),
		func(drop tree) bool { return fraction(drop.get("drop_percentage")) > 0 }):
		return "drops calls by drop_overloads"
	}
	return ""
}

const checkTheDump = "check the admin port's whole /config_dump"

func firstPresent(choices ...tree) tree {
	for _, t := range choices {
		if t.exists() {
			return t
		}
	}
	return tree{}
}

// defaultThresholds picks a breaker's thresholds for Envoy's DEFAULT routing priority, which the filter's calls use.
func defaultThresholds(list tree) tree {
	for _, t := range list.items() {
		if t.get("priority").isEnum("DEFAULT", 0) {
			return t
		}
	}
	return tree{}
}

func judgeBreakers(p *policy.Policy, f *filterv3.ExternalProcessor, cluster tree, streamsEach float64) (found findings) {
	whole := defaultThresholds(cluster.get("circuit_breakers", "thresholds"))
	perHost := defaultThresholds(cluster.get("circuit_breakers", "per_host_thresholds"))
	need := float64(mostStreams(p))
	for _, breaker := range []struct {
		name    string
		streams float64
	}{
		{"max_requests", whole.get("max_requests").number(defaultBreakerLimit)},
		{"max_pending_requests", whole.get("max_pending_requests").number(defaultBreakerLimit)},
		{"max_connections", whole.get("max_connections").number(defaultBreakerLimit) * streamsEach},
		{"the per-host max_connections", perHost.get("max_connections").number(math.Inf(1)) * streamsEach},
	} {
		limit := breaker.streams
		cause := fmt.Sprintf("%s of cluster %s allows %.0f streams, and the policy's slots and queues come to %.0f",
			breaker.name, cluster.name(), limit, need)
		const fix = "lift the breakers out of reach, as `extproc generate` does"
		switch {
		case limit < need:
			found.add(lowBreaker, cause, "past that, "+noVerdict(f), fix)
		case limit < breakerHeadroom*need:
			found.add(tight, cause, "requests that are being shed or exempted take streams too, so a burst may pass it", fix)
		}
	}
	return found
}
