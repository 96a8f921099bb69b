// Package envoyconf writes and checks Envoy, Istio and Envoy Gateway configuration.
//
// Every linked protobuf package costs the server memory from start-up, so only the
// filter's own types are used here. What surrounds the filter is written from the
// text in forms/, which the tests hold to Envoy's types, and is read as a plain tree,
// which also lets unknown extensions by.
package envoyconf

import (
	"slices"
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

// deadlineHeaders only let a hopeless wait end sooner.
var deadlineHeaders = []string{"grpc-timeout", "connect-timeout-ms", "x-envoy-expected-rq-timeout-ms"}

// hintHeaders mark a client that waits before it uploads, one that reads trailers, a call
// that has timed out, a request that Envoy has redirected itself, and a compressed body.
var hintHeaders = []string{"expect", "grpc-status", "te", "x-envoy-original-url", "content-encoding", "grpc-encoding", "connect-content-encoding"}

// neededHeaders are those without which a request is misjudged.
func neededHeaders(p *policy.Policy) []string {
	names := []string{":method", ":path", ":status", "content-length", "content-type", "upgrade"}
	if p.Reads.Host {
		names = append(names, ":authority")
	}
	return union(names, p.Reads.Headers)
}

func union(lists ...[]string) (all []string) {
	for _, name := range slices.Concat(lists...) {
		if !slices.Contains(all, name) {
			all = append(all, name)
		}
	}
	return all
}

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
