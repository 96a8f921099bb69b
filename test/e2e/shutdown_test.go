package e2e

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSIGTERMAnswersTheQueuedAndLetsTheRestFinish(t *testing.T) {
	onEveryEnvoy(t, oneSlotAndQueue, func(t *testing.T, s *stack) {
		h := s.hold(1, request{})
		waiters := s.startMany(3, request{})
		s.awaitMetric(queued, 3)

		require.NoError(t, s.Server.Signal(syscall.SIGTERM))
		for _, waiter := range waiters {
			s.requireShed(waiter.wait(), "draining")
		}
		assert.False(t, s.Server.Exited(), "a request is still in flight")
		s.finish(h)
		require.NoError(t, s.Server.Wait())
		assert.Equal(t, 1, s.Service.Seen())
		assert.Zero(t, s.uncounted())
	})
}

// This also shows that the counter which every other test holds at zero can move.
func TestDeadServerFailsNoRequest(t *testing.T) {
	onEveryEnvoy(t, oneSlot, func(t *testing.T, s *stack) {
		h := s.hold(1, request{})
		require.NoError(t, s.Server.Stop())
		s.requireServed(s.do(request{}))
		s.finish(h)
		assert.Positive(t, s.uncounted())
	})
}
