package main

import (
	"fmt"
	"slices"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"plimsoll/test/rig"

	// Named in a filter's configuration.
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/adaptive_concurrency/v3"
)

func startEnvoy(service string, server *rig.Server, edits ...rig.Edit) (*rig.Envoy, error) {
	quiet := func(c *rig.Config) { c.Manager.AccessLog = nil }
	opts := rig.EnvoyOptions{Service: service, Edits: append([]rig.Edit{quiet}, edits...)}
	if server != nil {
		server.Attach(&opts)
	}
	return rig.StartEnvoy(opts)
}

// envoy is the shipped configuration without Plimsoll, and with an edit.
func envoy(name string, edit rig.Edit) contender {
	return contender{name: name, start: func(service string) (front, error) {
		e, err := startEnvoy(service, nil, edit)
		if err != nil {
			return front{}, err
		}
		return peerFront(e.Addr, e.Process), nil
	}}
}

var noLimit = envoy("no-limit", func(*rig.Config) {})

// breakerLimits is one circuit breaker. On HTTP/1.1 a connection carries one request.
type breakerLimits struct{ active, pending uint32 }

// setBreakers takes the limits for Envoy's default routing priority, and then those for its high one.
func setBreakers(c *rig.Config, limits ...breakerLimits) {
	breakers := &clusterv3.CircuitBreakers{}
	for priority, r := range limits {
		breakers.Thresholds = append(breakers.Thresholds, &clusterv3.CircuitBreakers_Thresholds{
			Priority:           corev3.RoutingPriority(priority),
			MaxConnections:     wrapperspb.UInt32(r.active),
			MaxPendingRequests: wrapperspb.UInt32(r.pending),
		})
	}
	c.Cluster("service").CircuitBreakers = breakers
}

func breaker(r breakerLimits) contender {
	return envoy("breaker", func(c *rig.Config) { setBreakers(c, r) })
}

// twoBreakers gives the requests that meet a header matcher a breaker of their own.
func twoBreakers(matcher string, matching, rest breakerLimits) contender {
	return envoy("two-breakers", func(c *rig.Config) {
		setBreakers(c, rest, matching)
		high := proto.CloneOf(c.Route("http"))
		high.Match.Headers = []*routev3.HeaderMatcher{parse(&routev3.HeaderMatcher{}, matcher)}
		high.GetRoute().Priority = corev3.RoutingPriority_HIGH
		c.Host().Routes = slices.Insert(c.Host().Routes, 0, high)
	})
}

// adaptiveConcurrency is Envoy's filter of that name. It drops its limit to least while it measures
// its baseline latency. If least is enough to fill the service, measuring does not starve it.
func adaptiveConcurrency(least, most int) contender {
	return envoy("adaptive-concurrency", func(c *rig.Config) {
		c.Manager.HttpFilters = slices.Insert(c.Manager.HttpFilters, 0, parse(&hcmv3.HttpFilter{}, fmt.Sprintf(`{
			"name": "adaptive_concurrency",
			"typed_config": {
				"@type": "type.googleapis.com/envoy.extensions.filters.http.adaptive_concurrency.v3.AdaptiveConcurrency",
				"gradient_controller_config": {
					"concurrency_limit_params": {"concurrency_update_interval": "0.1s", "max_concurrency_limit": %d},
					"min_rtt_calc_params": {"interval": "30s", "request_count": 50, "min_concurrency": %d}
				}
			}}`, most, least)))
	})
}

// parse is for text in this program, so an error is a bug.
func parse[M proto.Message](m M, json string) M {
	if err := protojson.Unmarshal([]byte(json), m); err != nil {
		panic(err)
	}
	return m
}
