// Package envoyconf writes and checks Envoy, Istio and Envoy Gateway configuration.
//
// Every linked protobuf package costs the server memory from start-up, so only the
// filter's own types are used here. What surrounds the filter is written from the
// text in forms/, which the tests hold to Envoy's types, and is read as a plain tree,
// which also lets unknown extensions by.
package envoyconf

import (
	"time"

	"plimsoll/internal/policy"
)

// Envoy's names.
const (
	filterType    = "envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor"
	jwtType       = ".jwt_authn.v3.JwtAuthentication"
	managerFilter = "envoy.filters.network.http_connection_manager"
	routerFilter  = "envoy.filters.http.router"
)

// longestTimeout is the most that Envoy accepts.
const longestTimeout = time.Hour

// MessageTimeout is the generated timeout. It does not count on being extended:
// Envoy Gateway cannot allow that, and each chunk of a body undoes it.
func MessageTimeout(p *policy.Policy) time.Duration {
	return min(max(policy.WholeSeconds(2*p.LongestWait()), 10*time.Second), longestTimeout)
}

// mostStreams is how many streams the policy can keep open.
func mostStreams(p *policy.Policy) (n int64) {
	for _, pool := range p.Pools {
		n += pool.Limit.Requests + int64(pool.QueueSize)
	}
	return n
}
