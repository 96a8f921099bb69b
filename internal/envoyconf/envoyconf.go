// Package envoyconf writes and checks Envoy, Istio and Envoy Gateway configuration.
//
// [Envoy], [Istio] and [Gateway] write it, by filling in the files in templates/.
//
// [Check] reads a file into an untyped tree, and picks out its listeners, clusters and Kubernetes
// resources (contents.go). It finds each instance of Plimsoll's filter among them, and translates a
// control plane's resource into what Envoy would get. The functions named judge… then compare
// one aspect each with the policy, and return findings.
//
// Every linked protobuf package costs the server memory from start-up, so only the
// filter's own types are used here. The tests validate the templates against the rest of
// Envoy's types. An untyped tree also lets Check read a file that has unknown extensions.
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

// shortestTimeout leaves room for a busy machine, however short the policy's waits are.
const shortestTimeout = 10 * time.Second

// MessageTimeout is the message_timeout to generate: twice the longest wait. It does not rely on the server's
// extending the timer, because Envoy Gateway cannot allow that, and each chunk of a body undoes an extension.
func MessageTimeout(p *policy.Policy) time.Duration {
	return min(max(policy.WholeSeconds(2*p.LongestWait()), shortestTimeout), longestTimeout)
}

// mostStreams is how many streams the policy can keep open.
func mostStreams(p *policy.Policy) (n int64) {
	for _, pool := range p.Pools {
		n += pool.Limit.Requests + int64(pool.QueueSize)
	}
	return n
}
