package e2e

import (
	"testing"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"

	"plimsoll/test/rig"
)

func TestImportantWaiterGoesFirst(t *testing.T) {
	onEveryEnvoy(t, byPriority("requests: 1, queue: {wait: 10m}"), func(t *testing.T, s *stack) {
		first := s.hold(1, request{})
		low := s.start(withPriority("low"))
		s.awaitMetric(queued, 1)
		r := withPriority("critical")
		r.gate = s.Service.NewGate(rig.BeforeHeaders)
		critical := s.start(r)
		s.awaitMetric(queued, 2)

		s.finish(first)
		s.awaitArrivals(r.gate, 1)
		assert.Equal(t, 2, s.Service.Seen(), "the low one must still be waiting")
		s.finish(holding{r.gate, []*call{critical, low}})
	})
}

func TestWaitPastEnvoysMessageTimeoutEndsInOurReply(t *testing.T) {
	onEveryEnvoy(t, pool("requests: 1, queue: {wait: 6s}"), func(t *testing.T, s *stack) {
		h := s.hold(1, request{})
		began := time.Now()
		r := s.do(request{})
		s.requireShed(r, "timeout")
		assert.GreaterOrEqual(t, time.Since(began), 6*time.Second)
		assert.Equal(t, "6", r.header.Get("Retry-After"))
		s.finish(h)
		assert.Equal(t, 1, s.Service.Seen())
	}, func(c *rig.Config) { c.Filter.MessageTimeout = durationpb.New(4 * time.Second) })
}

func waiterLeavesWithItsClient(t *testing.T, s *stack) {
	h := s.hold(1, request{})
	for _, p := range []protocol{http1, http2} {
		waiter := s.start(request{protocol: p})
		s.awaitMetric(queued, 1)
		waiter.leave()
		s.awaitMetric(queued, 0)
	}
	s.awaitMetric(cancelled, 2)
	s.finish(h)
	s.awaitEmpty()
	assert.Equal(t, 1, s.Service.Seen())
	assert.Equal(t, 1, s.metric(admitted))
	assert.Zero(t, s.metric(shed))
}

func TestWaiterLeavesWithItsClient(t *testing.T) {
	onEveryEnvoy(t, oneSlotAndQueue, waiterLeavesWithItsClient)
}

func TestWaiterLeavesWhenEnvoyOnlyHalfCloses(t *testing.T) {
	flags, err := structpb.NewStruct(map[string]any{
		"envoy.reloadable_features.ext_proc_graceful_grpc_close": true,
		// By default a reset follows in a second, and would hide a missed half-close.
		"envoy.filters.http.ext_proc.remote_close_timeout_milliseconds": 600_000,
	})
	require.NoError(t, err)
	onEveryEnvoy(t, oneSlotAndQueue, waiterLeavesWithItsClient, func(c *rig.Config) {
		c.Bootstrap.LayeredRuntime = &bootstrapv3.LayeredRuntime{Layers: []*bootstrapv3.RuntimeLayer{
			{Name: "test", LayerSpecifier: &bootstrapv3.RuntimeLayer_StaticLayer{StaticLayer: flags}},
		}}
	})
}
