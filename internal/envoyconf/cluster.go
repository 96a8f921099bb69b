package envoyconf

import (
	"fmt"
	"strings"

	filterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"

	"plimsoll/internal/policy"
)

// envoyDefault is that of each breaker, and of the streams on a connection.
const envoyDefault = 1024

// judgeCluster judges the way from Envoy to the server. The grpc_service's timeout is
// not among the harms: Envoy does not apply it to a stream.
func (s *site) judgeCluster(p *policy.Policy, f *filterv3.ExternalProcessor) (found findings) {
	const asGenerated = "use the grpc_service and cluster that `extproc generate` prints"
	name := f.GetGrpcService().GetEnvoyGrpc().GetClusterName()
	cluster, seen := s.clusters[name]
	switch {
	case f.GetGrpcService().GetGoogleGrpc() != nil:
		return nil // no cluster, so no breaker
	case name == "":
		found.add(unreachable, "the filter has no gRPC service", noVerdict(f), asGenerated)
	case !seen && s.allClusters:
		found.add(unreachable, "there is no cluster "+name, noVerdict(f), asGenerated)
	case !seen:
		found.add(unseen, "cluster "+name+" is not in this file", "its breakers were not judged", checkTheDump)
	}
	if !seen {
		return found
	}

	options := cluster.get("typed_extension_protocol_options", "envoy.extensions.upstreams.http.v3.HttpProtocolOptions")
	_, options = options.unpack()
	http2 := first(options.get("explicit_http_config", "http2_protocol_options"), options.get("auto_config"),
		options.get("use_downstream_protocol_config", "http2_protocol_options"), cluster.get("http2_protocol_options"))
	if !http2.exists() {
		found.add(unreachable, "cluster "+name+" does not speak HTTP/2", noVerdict(f), asGenerated)
	}
	common := first(options.get("common_http_protocol_options"), cluster.get("common_http_protocol_options"))
	if limit := common.get("max_stream_duration").duration(0); limit > 0 {
		found.add(cutStreams, fmt.Sprintf("cluster %s ends each stream after %v", name, limit),
			"a longer request loses its reservation while the service still works", "remove the cluster's max_stream_duration")
	}
	return append(found, judgeBreakers(p, f, cluster, http2.get("max_concurrent_streams").number(envoyDefault))...)
}

const checkTheDump = "check the admin port's whole /config_dump"

func first(choices ...tree) tree {
	for _, t := range choices {
		if t.exists() {
			return t
		}
	}
	return tree{}
}

func judgeBreakers(p *policy.Policy, f *filterv3.ExternalProcessor, cluster tree, streamsEach float64) (found findings) {
	var thresholds tree
	for _, t := range cluster.get("circuit_breakers", "thresholds").items() {
		if priority := t.get("priority").text(); !strings.EqualFold(priority, "HIGH") && priority != "1" {
			thresholds = t
			break
		}
	}
	need := float64(mostStreams(p))
	for _, breaker := range []struct {
		name    string
		streams float64
	}{{"max_requests", 1}, {"max_pending_requests", 1}, {"max_connections", streamsEach}} {
		limit := thresholds.get(breaker.name).number(envoyDefault) * breaker.streams
		cause := fmt.Sprintf("%s of cluster %s allows %.0f streams, and the policy's slots and queues come to %.0f",
			breaker.name, cluster.name(), limit, need)
		const fix = "lift the breakers out of reach, as `extproc generate` does"
		switch {
		case limit < need:
			found.add(lowBreaker, cause, "past that, "+noVerdict(f), fix)
		case limit < 2*need:
			found.add(tight, cause, "requests that are being shed or exempted take streams too, so a burst may pass it", fix)
		}
	}
	return found
}
