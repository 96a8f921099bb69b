package e2e

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"plimsoll/test/rig"
)

// halfEach gives a tenant one slot of two, so that a refusal shows which requests share a tenant.
const halfEach = "requests: 2, tenant_max: 50, queue: {size: 0}"

var forwardTenant = rig.Forward("x-tenant")

func byTenant(keys string) rig.ServerOptions {
	return pool(keys, "tenant: {header: x-tenant, weights: {double: 2}}")
}

func from(tenant string) request { return request{headers: headers{"X-Tenant": tenant}} }

func uploadFrom(tenant string, size int) request {
	r := from(tenant)
	r.body = payload(size)
	return r
}

func TestQuietTenantGoesAheadOfANoisyOne(t *testing.T) {
	onLatestEnvoy(t, byTenant("requests: 4, queue: {wait: 10m}"), func(t *testing.T, s *stack) {
		// Alone, it may have everything.
		first, rest := s.hold(1, from("noisy")), s.hold(3, from("noisy"))
		backlog := s.enqueue(20, from("noisy"))
		quiet := s.enqueue(1, from("quiet"))
		assert.Equal(t, 2, s.metric(tenants))

		s.finish(first)
		s.awaitArrivals(quiet.gate, 1)
		assert.Zero(t, backlog.gate.Arrived())
		s.finish(rest, backlog, quiet)
		s.awaitMetric(tenants, 0)
	}, forwardTenant)
}

func TestTenantsShareByWeight(t *testing.T) {
	onLatestEnvoy(t, byTenant("requests: 6, queue: {wait: 10m}"), func(_ *testing.T, s *stack) {
		first := s.hold(6, request{})
		single, double := s.enqueue(6, from("single")), s.enqueue(6, from("double"))
		s.finish(first)
		s.awaitArrivals(double.gate, 4)
		s.awaitArrivals(single.gate, 2)
		s.finish(single, double)
	}, forwardTenant)
}

func TestTenantsShareIsTheLargerOfSlotsAndBytes(t *testing.T) {
	onLatestEnvoy(t, byTenant("requests: 4, bytes: 100KiB, queue: {wait: 10m}"), func(t *testing.T, s *stack) {
		first, heavy, light := s.hold(1, request{}), s.hold(1, uploadFrom("heavy", 90*kib)), s.hold(2, from("light"))
		heavyNext, lightNext := s.enqueue(1, from("heavy")), s.enqueue(1, from("light"))
		s.finish(first)
		s.awaitArrivals(lightNext.gate, 1)
		assert.Zero(t, heavyNext.gate.Arrived())
		s.finish(heavy, light, heavyNext, lightNext)
	}, forwardTenant)
}

func TestPriorityComesBeforeFairness(t *testing.T) {
	server := pool("requests: 2, thresholds: {high: 100, normal: 100}, queue: {wait: 10m}",
		"priority: {header: x-priority}", "tenant: {header: x-tenant}")
	onLatestEnvoy(t, server, func(t *testing.T, s *stack) {
		first, second := s.hold(1, from("noisy")), s.hold(1, from("noisy"))
		quiet := s.enqueue(1, from("quiet"))
		urgent := s.enqueue(1, request{headers: headers{"X-Tenant": "noisy", "X-Priority": "high"}})
		s.finish(first)
		s.awaitArrivals(urgent.gate, 1)
		assert.Zero(t, quiet.gate.Arrived())
		s.finish(second, quiet, urgent)
	}, forwardTenant)
}

func TestHeadThatLacksBytesIsNotStarvedByOtherTenants(t *testing.T) {
	onLatestEnvoy(t, byTenant("bytes: 100KiB, queue: {wait: 10m}"), func(t *testing.T, s *stack) {
		first := s.hold(1, uploadFrom("first", 60*kib))
		large := s.enqueue(1, uploadFrom("large", 90*kib))
		small := s.enqueue(3, uploadFrom("small", 20*kib)) // two would fit
		s.finish(first)
		s.awaitArrivals(large.gate, 1)
		assert.Zero(t, small.gate.Arrived())
		s.finish(large, small)
	}, forwardTenant)
}

func TestFullQueueDisplacesFromTheTenantWithMostWaiters(t *testing.T) {
	onLatestEnvoy(t, byTenant("requests: 1, queue: {size: 4, wait: 10m}"), func(_ *testing.T, s *stack) {
		first := s.hold(1, request{})
		older, newest, other := s.enqueue(2, from("noisy")), s.enqueue(1, from("noisy")), s.enqueue(1, from("other"))
		s.requireShed(s.do(from("noisy")), "queue_full")
		quiet := s.start(from("quiet"))
		s.requireShed(newest.calls[0].wait(), "queue_full")
		s.finish(first, older, other)
		s.requireServed(quiet.wait())
	}, forwardTenant)
}

func TestTenantAtItsCapBlocksNobodyElse(t *testing.T) {
	onLatestEnvoy(t, byTenant("requests: 4, bytes: 100KiB, tenant_max: 50, queue: {wait: 10m}"), func(t *testing.T, s *stack) {
		for name, c := range map[string]struct {
			toCap int
			r     request
		}{
			"slots": {2, from("noisy")},
			"bytes": {1, uploadFrom("noisy", 60*kib)}, // past the cap, which judges the use before it
		} {
			noisy := s.hold(c.toCap, c.r)
			capped := s.enqueue(1, c.r)
			quiet := s.hold(2, uploadFrom("quiet", kib))
			s.finish(quiet)
			assert.Zero(t, capped.gate.Arrived(), name)
			s.finish(noisy, capped)
			s.awaitEmpty()
		}
	}, forwardTenant)
}

func TestRequestsWithNoTenantShareOne(t *testing.T) {
	onLatestEnvoy(t, byTenant(halfEach), func(_ *testing.T, s *stack) {
		h := s.hold(1, request{})
		s.requireFull()
		s.requireServed(s.do(from("named")))
		s.finish(h)
	}, forwardTenant)
}

func TestAddressNamesTheTenantWhateverThePort(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs a second loopback address")
	}
	onLatestEnvoy(t, pool(halfEach, "tenant: {from: address}"), func(_ *testing.T, s *stack) {
		h := s.hold(1, request{})
		s.requireShed(s.do(request{headers: headers{"X-Forwarded-For": "192.0.2.1"}}), "queue_full")
		neighbour := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
		s.requireServed(s.dialingWith(neighbour.DialContext).do(request{}))
		s.finish(h)
	}, rig.Attributes(sourceAddress))
}

func TestAHundredThousandTenantsLeaveNothingBehind(t *testing.T) {
	const connections, rounds, perRound = 50, 10, 200
	onLatestEnvoy(t, byTenant("queue: {wait: 10m}"), func(t *testing.T, s *stack) {
		var series, heap []int
		for round := range rounds {
			var callers errgroup.Group
			for caller := range connections {
				callers.Go(func() error { return visitAsTenants(s.Envoy.Addr, fmt.Sprint(round, "-", caller), perRound) })
			}
			require.NoError(t, callers.Wait())
			s.awaitMetric(tenants, 0)
			series = append(series, strings.Count(s.metrics(), "\nplimsoll_"))
			heap = append(heap, s.metric("go_memstats_next_gc_bytes"))
		}
		assert.Equal(t, connections*rounds*perRound, s.metric(admitted))
		assert.Len(t, slices.Compact(series), 1, "series after each round")
		// The collector's goal follows the live heap. This margin is under 100 bytes a tenant.
		assert.Less(t, slices.Min(heap[rounds-3:]), slices.Max(heap[:2])+6*mib, "heap goal after each round: %v", heap)
	}, forwardTenant, func(c *rig.Config) {
		c.Manager.AccessLog = nil
		c.Route("http").Action = &routev3.Route_DirectResponse{DirectResponse: &routev3.DirectResponseAction{Status: http.StatusOK}}
	})
}

// visitAsTenants sends n requests, each from a new tenant, at a fraction of what net/http's client would cost.
func visitAsTenants(addr, prefix string, n int) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(rig.Patience)); err != nil {
		return err
	}
	reader := bufio.NewReader(conn)
	for i := range n {
		fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: service.test\r\nX-Tenant: %s-%d\r\n\r\n", prefix, i)
		if r := readReply(http.ReadResponse(reader, nil)); r.status != http.StatusOK {
			return fmt.Errorf("not served: %+v", r)
		}
	}
	return nil
}
