// Package e2e tests Plimsoll's promises through real Envoys. What the service
// saw is the evidence; Plimsoll's gauges mostly tell a test when to go on.
package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"plimsoll/test/rig"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	inFlight    = "plimsoll_requests_in_flight"
	abandoned   = "plimsoll_abandoned_requests"
	bytesHeld   = "plimsoll_bytes_in_flight"
	queued      = "plimsoll_queued_requests"
	openStreams = "plimsoll_open_streams"
	admitted    = "plimsoll_admitted_total"
	shed        = "plimsoll_shed_total"
	cancelled   = "plimsoll_cancelled_total"
	slotLimit   = "plimsoll_requests_limit"
	tenants     = "plimsoll_tenants"
	shadowShed  = "plimsoll_shadow_shed_total"
	reloads     = "plimsoll_policy_reloads_total"
)

// policy returns the options of a server whose policy has these lines.
func policy(lines ...string) rig.ServerOptions {
	return rig.ServerOptions{Policy: strings.Join(lines, "\n") + "\n"}
}

// pool returns the options of a server whose default pool has these YAML keys.
func pool(keys string, otherLines ...string) rig.ServerOptions {
	return policy(append([]string{"pools: {default: {" + keys + "}}"}, otherLines...)...)
}

// byPriority is pool, with x-priority believed.
func byPriority(keys string) rig.ServerOptions {
	return pool(keys, "priority: {header: x-priority}")
}

var (
	oneSlot = pool("requests: 1, queue: {size: 0}")
	// The wait is longer than any test, so a waiter leaves only for the reason under test.
	oneSlotAndQueue = pool("requests: 1, queue: {size: 8, wait: 10m}")
)

// A stack is a rig.Stack and its clients, bound to one test.
type stack struct {
	*rig.Stack
	rig.Front
	t       *testing.T
	sound   bool // Envoy has the shipped configuration, and the policy asks no more of it
	clients map[protocol]*http.Transport
}

// onEveryEnvoy runs test on a fresh stack for each of rig.Fronts, in parallel.
func onEveryEnvoy(t *testing.T, server rig.ServerOptions, test func(*testing.T, *stack), edits ...rig.Edit) {
	onStacks(t, rig.Fronts(), server, test, edits)
}

// onLatestEnvoy is for a test that is heavy, or to which Envoy's version makes no difference.
func onLatestEnvoy(t *testing.T, server rig.ServerOptions, test func(*testing.T, *stack), edits ...rig.Edit) {
	onStacks(t, rig.LatestFronts(), server, test, edits)
}

func onStacks(t *testing.T, fronts []rig.Front, server rig.ServerOptions, test func(*testing.T, *stack), edits []rig.Edit) {
	onFronts(t, fronts, func(t *testing.T, front rig.Front) {
		s := startStack(t, front, rig.ServiceOptions{}, server, edits...)
		// Not t.Cleanup, which runs after the test's context has cancelled its requests.
		defer s.stop()
		test(t, s)
	})
}

func startStack(t *testing.T, front rig.Front, service rig.ServiceOptions, server rig.ServerOptions, edits ...rig.Edit) *stack {
	t.Helper()
	server.Module = front.Module
	started, err := rig.StartStack(rig.StackOptions{Service: service, Server: &server, Envoy: rig.EnvoyOptions{
		Version: front.Version, Workers: front.Workers, Edits: edits, Policy: generatedFor(server),
	}})
	rig.Check(t, err)
	return &stack{Stack: started, t: t, Front: front, sound: len(edits) == 0 && !strings.Contains(server.Policy, "trust"), clients: newClients()}
}

// generatedFor gives a policy that chooses watch_bodies a configuration of its own. The others get the shipped one.
func generatedFor(server rig.ServerOptions) string {
	if strings.Contains(server.Policy, "watch_bodies") {
		return server.Policy
	}
	return ""
}

func (s *stack) stop() {
	if s.Module && s.Server.Library == usualLibrary() {
		assert.NotRegexp(s.t, `panic|Caught .*suspect`, s.Envoy.Log())
	}
	if !s.Server.Exited() && !s.Envoy.Exited() {
		assert.Zero(s.t, s.uncounted(), "requests that Envoy let through without a verdict")
		if s.sound {
			assert.Zero(s.t, s.metric(misconfigured), "problems seen in a sound set-up")
		}
	}
	if err := s.Stop(); err != nil {
		s.t.Error(err)
	}
	if s.t.Failed() {
		s.t.Logf("extproc:\n%s\nEnvoy:\n%s", tail(s.Server.Log()), tail(s.Envoy.Log()))
	}
}

func usualLibrary() string {
	path, _ := rig.Library() // the stack has started with it
	return path
}

func tail(log string) string { return log[max(0, len(log)-2*kib):] }

// viaNewEnvoy returns a view of s through another Envoy, which has no filter if processor is empty.
func (s *stack) viaNewEnvoy(processor string) *stack {
	envoy, err := rig.StartEnvoy(rig.EnvoyOptions{Version: s.Version, Processor: processor, Service: s.Service.Addr})
	require.NoError(s.t, err)
	s.t.Cleanup(envoy.Stop)
	view := *s
	view.Stack = &rig.Stack{Service: s.Service, Server: s.Server, Envoy: envoy}
	return &view
}

// holdsHeaders reports an Envoy that sends a watched request's headers only with its first chunk.
func (s *stack) holdsHeaders() bool { return !s.Module && strings.HasPrefix(s.Version, "1.39.") }

func (s *stack) uncounted() int {
	n, err := s.Envoy.Uncounted()
	assert.NoError(s.t, err)
	return n
}

func (s *stack) stat(name string) int {
	s.t.Helper()
	n, err := s.Envoy.Stat(name)
	require.NoError(s.t, err)
	return n
}

func (s *stack) metric(name string, labels ...string) int {
	s.t.Helper()
	value, err := s.Server.Metric(name, labels...)
	require.NoError(s.t, err)
	return int(value)
}

// await waits until get returns want.
func await[T comparable](t *testing.T, what string, want T, get func() T) {
	t.Helper()
	require.NoError(t, rig.Poll(func() error {
		if got := get(); got != want {
			return fmt.Errorf("%s: still %v, want %v", what, got, want)
		}
		return nil
	}))
}

func (s *stack) awaitMetric(name string, want int, labels ...string) {
	s.t.Helper()
	await(s.t, name, want, func() int { return s.metric(name, labels...) })
}

func (s *stack) metrics() string {
	s.t.Helper()
	page, err := s.Server.Metrics()
	require.NoError(s.t, err)
	return page
}

func (s *stack) reload(server rig.ServerOptions) {
	s.t.Helper()
	require.NoError(s.t, s.Server.Reload(server.Policy))
}

// awaitReceived waits until the requests in the service have this many bytes between them.
func (s *stack) awaitReceived(want int) {
	s.t.Helper()
	await(s.t, "bytes in the service", want, func() int { return s.Service.Held().Bytes })
}

func (s *stack) awaitArrivals(gate *rig.Gate, want int) {
	s.t.Helper()
	await(s.t, "requests at the gate", want, gate.Arrived)
}

// awaitEmpty waits until nothing is held. A release can trail the client's last byte.
func (s *stack) awaitEmpty() {
	s.t.Helper()
	for _, name := range []string{openStreams, inFlight, bytesHeld, queued} {
		s.awaitMetric(name, 0)
	}
}

// addRoute puts a copy of the HTTP route first, for the caller to change.
func addRoute(c *rig.Config, match *routev3.RouteMatch) *routev3.Route {
	route := proto.CloneOf(c.Route("http"))
	route.Name, route.Match = "added", match
	c.Host().Routes = append([]*routev3.Route{route}, c.Host().Routes...)
	return route
}

func setPort(cluster *clusterv3.Cluster, port uint32) {
	address := cluster.GetLoadAssignment().GetEndpoints()[0].GetLbEndpoints()[0].GetEndpoint().GetAddress()
	address.GetSocketAddress().PortSpecifier = &corev3.SocketAddress_PortValue{PortValue: port}
}

// realService gives an address for a program to listen on, and an Edit that puts it in place of the rig's service.
func realService(t *testing.T) (string, rig.Edit) {
	addr, err := rig.FreeAddr()
	require.NoError(t, err)
	return addr, func(c *rig.Config) {
		for _, name := range []string{"service", "service_grpc"} {
			setPort(c.Cluster(name), uint32(netip.MustParseAddrPort(addr).Port()))
		}
	}
}

func withoutOverrides(c *rig.Config) { c.Filter.AllowModeOverride = false }

func onPath(path string) *routev3.RouteMatch {
	return &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Path{Path: path}}
}
