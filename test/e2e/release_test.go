package e2e

import (
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"plimsoll/test/rig"
)

// requireOneFreeSlot shows that a reservation came back, and came back only once.
func (s *stack) requireOneFreeSlot() {
	s.t.Helper()
	require.Equal(s.t, 1, s.capacity(request{}))
	s.awaitEmpty()
}

func TestAbortMidUploadReleases(t *testing.T) {
	onEveryEnvoy(t, oneSlot, func(t *testing.T, s *stack) {
		for _, r := range framings {
			r.body, r.stall = payload(64*kib), true
			upload := s.start(r)
			await(t, "the service has some of the body", true, func() bool { return s.Service.Held().Bytes > 0 })
			s.requireFull()
			upload.leave()
			await(t, "the service's load", rig.Usage{}, s.Service.Held)
			s.requireOneFreeSlot()
		}
	})
}

func TestAbortMidResponseReleases(t *testing.T) {
	onEveryEnvoy(t, oneSlot, func(_ *testing.T, s *stack) {
		for _, r := range framings {
			r.body = payload(kib)
			h := s.holdMidBody(r)
			s.requireFull()
			h.calls[0].leave()
			s.requireOneFreeSlot()
		}
	})
}

func TestResetByTheServiceReleases(t *testing.T) {
	onEveryEnvoy(t, oneSlot, func(t *testing.T, s *stack) {
		r := request{action: rig.Reset, body: payload(kib)}
		assert.Equal(t, http.StatusServiceUnavailable, s.do(r).status)
		assert.Equal(t, 1, s.Service.Seen())
		s.requireOneFreeSlot()

		h := s.holdMidBody(r)
		h.gate.Open()
		require.Error(t, h.calls[0].wait().err)
		s.requireOneFreeSlot()
	})
}

func TestRouteTimeoutReleases(t *testing.T) {
	onEveryEnvoy(t, oneSlot, func(t *testing.T, s *stack) {
		r := request{path: "/brief", body: payload(kib), gate: s.Service.NewGate(rig.BeforeHeaders)}
		assert.Equal(t, http.StatusGatewayTimeout, s.do(r).status)
		assert.Equal(t, 1, s.metric(admitted))
		s.requireOneFreeSlot()
	}, func(c *rig.Config) {
		addRoute(c, onPath("/brief")).GetRoute().Timeout = durationpb.New(200 * time.Millisecond)
	})
}

func TestLostEnvoyReleases(t *testing.T) {
	t.Parallel()
	// A frozen Envoy keeps its connection open, so only unanswered pings give it away.
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			onEveryEnvoy(t, oneSlotAndQueue, func(t *testing.T, s *stack) {
				s.hold(1, request{body: payload(kib)})
				s.start(request{})
				s.awaitMetric(queued, 1)
				assert.Zero(t, s.uncounted())

				require.NoError(t, s.Envoy.Signal(signal))
				defer s.Envoy.Stop()
				s.awaitEmpty()
				next := s.viaNewEnvoy(s.Server.Addr)
				s.requireServed(next.do(request{}))
				assert.Zero(t, next.uncounted())
			})
		})
	}
}

func TestSilentRequestStaysCountedThroughKeepalivePings(t *testing.T) {
	onEveryEnvoy(t, pool("requests: 2, queue: {size: 0}"), func(t *testing.T, s *stack) {
		silent := s.hold(1, request{body: payload(kib)})
		// By default grpc-go hangs up at the fourth ping in a row, and Envoy sends one every 10 to 11.5 s.
		s.requireServed(s.do(request{headers: headers{rig.HoldHeader: "47s"}}))

		s.awaitMetric(inFlight, 1)
		assert.Equal(t, kib, s.metric(bytesHeld))
		other := s.hold(1, request{})
		s.requireFull()
		assert.Equal(t, 1, s.stat("cluster.plimsoll.upstream_cx_total"), "connections to the server")
		s.finish(silent)
		s.finish(other)
	})
}
