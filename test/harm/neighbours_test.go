package harm

import (
	"fmt"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"plimsoll/test/rig"

	// The filters that the neighbours name.
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/compression/gzip/decompressor/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/bandwidth_limit/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/buffer/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/decompressor/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_authz/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/fault/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
)

// A neighbour is what else a user has in Envoy.
type neighbour struct {
	name  string
	route string // merged into each route's action
	first firstTry
	// filter stands before Plimsoll, or else after it.
	filter string
	after  bool
	// buffers is true if the service may get nothing until the body has ended.
	buffers bool
	// slow is true of a processor that answers nothing until the bodies have had time to end.
	slow bool
}

const (
	authzService = `"http_service": {"path_prefix": "` + authzPrefix + `", "server_uri": {"uri": "authz", "cluster": "service", "timeout": "60s"}}`
	extensions   = "type.googleapis.com/envoy.extensions."

	retries   = `{"retry_policy": {"retry_on": "5xx,reset-before-request"}}`
	redirects = `{"internal_redirect_policy": {"redirect_response_codes": [307]}}`
	mirror    = `{"request_mirror_policies": [{"cluster": "service_grpc"}]}`
)

func filter(kind, settings string) string {
	return fmt.Sprintf(`{"name": "neighbour", "typed_config": {"@type": "%sfilters.http.%s", %s}}`, extensions, kind, settings)
}

func processor(mode string) string {
	return filter("ext_proc.v3.ExternalProcessor", fmt.Sprintf(`"grpc_service": {"envoy_grpc": {"cluster_name": "second"}}, "message_timeout": "60s",
		"processing_mode": {"request_body_mode": %q, "request_trailer_mode": "SEND", "response_header_mode": "SKIP", "response_trailer_mode": "SEND"}`, mode))
}

var (
	decompressor = filter("decompressor.v3.Decompressor", `"decompressor_library": {"name": "gzip",
		"typed_config": {"@type": "`+extensions+`compression.gzip.decompressor.v3.Gzip"}}`)
	bandwidthLimit = filter("bandwidth_limit.v3.BandwidthLimit", `"stat_prefix": "limit", "enable_mode": "REQUEST", "limit_kbps": 100000, "fill_interval": "0.02s"`)
)

// neighbours gives most filters a retry policy too, as Istio would.
func neighbours() []neighbour {
	all := []neighbour{
		{name: "nothing"},
		{name: "a retry policy", route: retries},
		{name: "a retry", route: retries, first: fail},
		{name: "a redirect policy", route: redirects},
		{name: "a redirect", route: redirects, first: redirect},
		{name: "a mirror", route: mirror},
	}
	for _, n := range []neighbour{
		{name: "decompressor", route: retries, filter: decompressor},
		{name: "buffer", route: retries, buffers: true, filter: filter("buffer.v3.Buffer", `"max_request_bytes": 1000000`)},
		{name: "Lua", route: retries, buffers: true, filter: filter("lua.v3.Lua",
			`"default_source_code": {"inline_string": "function envoy_on_request(r) r:body() end"}`)},
		{name: "ext_authz", route: retries, buffers: true, filter: filter("ext_authz.v3.ExtAuthz", `"with_request_body": {"max_request_bytes": 1000000}, `+authzService)},
		// It holds the headers while the whole body comes, as a rate limiter or a slow processor can.
		{name: "delay", buffers: true, filter: filter("fault.v3.HTTPFault", `"delay": {"fixed_delay": "0.3s", "percentage": {"numerator": 100}}`)},
		// With a retry policy, these would send a body twice by themselves.
		{name: "bandwidth limit", filter: bandwidthLimit},
		{name: "streamed processor", buffers: true, filter: processor("STREAMED")},
		{name: "full-duplex processor", filter: processor("FULL_DUPLEX_STREAMED")},
		{name: "processor of headers", buffers: true, filter: strings.Replace(processor("NONE"), `"request_trailer_mode": "SEND"`, `"request_trailer_mode": "SKIP"`, 1)},
		{name: "processor of trailers", buffers: true, filter: processor("NONE")},
		{name: "buffered processor", buffers: true, filter: processor("BUFFERED")},
		{name: "ext_authz of headers", buffers: true, filter: filter("ext_authz.v3.ExtAuthz", authzService)},
		{name: "slow streamed processor", buffers: true, slow: true, filter: processor("STREAMED")},
		{name: "slow full-duplex processor", buffers: true, slow: true, filter: processor("FULL_DUPLEX_STREAMED")},
	} {
		before, after := n, n
		before.name, after.name, after.after = n.name+" before", n.name+" after", true
		all = append(all, before, after)
	}
	return all
}

func decode[M proto.Message](text string, m M) M {
	if err := protojson.Unmarshal([]byte(text), m); err != nil {
		panic(err) // the text is the test's own
	}
	return m
}

// edit takes the port of the second processor.
func (n neighbour) edit(second uint16) rig.Edit {
	return func(c *rig.Config) {
		// HTTP/1.1 drops trailers unless it is told otherwise.
		c.Manager.HttpProtocolOptions = &corev3.Http1ProtocolOptions{EnableTrailers: true}
		const options = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
		c.Cluster("service").TypedExtensionProtocolOptions = map[string]*anypb.Any{options: decode(`{"@type": "type.googleapis.com/`+options+`",
			"explicit_http_config": {"http_protocol_options": {"enable_trailers": true}}}`, &anypb.Any{})}

		cluster := proto.CloneOf(c.Cluster("service_grpc"))
		cluster.Name = "second"
		cluster.GetLoadAssignment().GetEndpoints()[0].GetLbEndpoints()[0].GetEndpoint().GetAddress().GetSocketAddress().PortSpecifier =
			&corev3.SocketAddress_PortValue{PortValue: uint32(second)}
		c.Bootstrap.StaticResources.Clusters = append(c.Bootstrap.StaticResources.Clusters, cluster)

		for _, name := range []string{"service", "service_grpc"} {
			c.Cluster(name).CircuitBreakers.Thresholds[0].MaxRetries = wrapperspb.UInt32(1000)
		}
		// A filter that waits for the whole body would never let a handshake by.
		tunnel := proto.CloneOf(c.Route("http"))
		tunnel.Name, tunnel.Match = "tunnel", decode(`{"path": "/"}`, &routev3.RouteMatch{})
		if n.buffers {
			tunnel.TypedPerFilterConfig = map[string]*anypb.Any{
				"neighbour": decode(`{"@type": "type.googleapis.com/envoy.config.route.v3.FilterConfig", "disabled": true}`, &anypb.Any{}),
			}
		}
		c.Host().Routes = slices.Insert(c.Host().Routes, 0, tunnel)
		if n.route != "" {
			for _, route := range c.Host().GetRoutes() {
				proto.Merge(route.GetRoute(), decode(n.route, &routev3.RouteAction{}))
			}
		}
		if at := 0; n.filter != "" {
			if n.after {
				at = 1
			}
			c.Manager.HttpFilters = slices.Insert(c.Manager.HttpFilters, at, decode(n.filter, &hcmv3.HttpFilter{}))
		}
	}
}
