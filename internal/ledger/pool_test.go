package ledger

import (
	"context"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var noThresholds = Thresholds{100, 100, 100, 100, 100}

func queued(limit Amount, size int, wait time.Duration) Settings {
	s := Fixed(limit, noThresholds)
	s.QueueSize, s.QueueWait = size, wait
	return s
}

func admit(t testing.TB, p *Pool, req Request) *Reservation {
	t.Helper()
	r, err := p.Admit(context.Background(), req)
	require.NoError(t, err)
	return r
}

// pending is an Admit that runs beside a test in a synctest bubble.
type pending struct {
	reservation *Reservation
	err         error
	done        bool
}

func start(ctx context.Context, p *Pool, req Request) *pending {
	call := &pending{}
	go func() {
		call.reservation, call.err = p.Admit(ctx, req)
		call.done = true
	}()
	synctest.Wait()
	return call
}

func (c *pending) admitted() bool {
	synctest.Wait()
	return c.done && c.err == nil
}

func TestTenSlotsAdmitByPriority(t *testing.T) {
	for priority, want := range map[Priority]int64{BestEffort: 1, Low: 3, Normal: 6, High: 8, Critical: 10} {
		p := NewPool(Fixed(Amount{10, 1}, DefaultThresholds), NewClock())
		var err error
		for err == nil {
			_, err = p.Admit(t.Context(), Request{Priority: priority})
		}
		assert.Equal(t, want, p.Snapshot().Used.Requests, priority)
		assert.True(t, IsLoadShed(err))
		assert.Equal(t, ShedError{QueueFull, Requests}, err)
	}
}

func TestLargeBodyIsNotStarvedBySmallOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool(queued(Amount{10, 100}, 10, time.Second), NewClock())
		first := admit(t, p, Request{Bytes: 50})
		large := start(t.Context(), p, Request{Bytes: 100})
		small := start(t.Context(), p, Request{Bytes: 1})
		require.False(t, small.admitted())
		require.True(t, start(t.Context(), p, Request{}).admitted(), "a request without a body ignores bytes")

		first.Done()
		require.True(t, large.admitted())
		large.reservation.Done()
		require.True(t, small.admitted())
	})
}

func TestWaiterIsShedAfterItsWaitAndTheNextMovesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool(queued(Amount{10, 100}, 10, time.Second), NewClock())
		admit(t, p, Request{Bytes: 50})
		large := start(t.Context(), p, Request{Bytes: 100})
		time.Sleep(time.Second - 1)
		small := start(t.Context(), p, Request{Bytes: 1})
		require.Equal(t, 2, p.Snapshot().Queued)
		time.Sleep(time.Nanosecond)
		require.True(t, small.admitted())
		require.Equal(t, ShedError{Timeout, Bytes}, large.err)
	})
}

func TestOnShedRunsOutsideTheLock(t *testing.T) {
	p := NewPool(Fixed(Amount{4, 100}, DefaultThresholds), NewClock())
	var heard []Shed
	p.OnShed = func(s Shed) {
		assert.InDelta(t, 75, p.Utilization(), 0)
		heard = append(heard, s)
	}
	admit(t, p, Request{Bytes: 75})
	_, err := p.Admit(t.Context(), Request{Priority: Low, Bytes: 1})
	require.ErrorIs(t, err, ErrLoadShed)
	require.Len(t, heard, 1)
	assert.Equal(t, Low, heard[0].Priority)
	assert.InDelta(t, 75, heard[0].Utilization, 0)
}

func TestRequestTooBigForTheShareWaitsForABiggerOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		whole := queued(Amount{10, 100}, 10, time.Second)
		share := whole
		share.Limit = Amount{}
		p := NewPool(share, NewClock())
		call := start(t.Context(), p, Request{Bytes: 80})
		require.Equal(t, 1, p.Snapshot().Queued)
		p.Configure(whole)
		require.True(t, call.admitted())
		require.EqualValues(t, 80, p.Snapshot().Used.Bytes)
	})
}

func TestDrainAnswersTheQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool(queued(Amount{1, 1}, 10, time.Hour), NewClock())
		held := admit(t, p, Request{})
		before := start(t.Context(), p, Request{})
		p.Drain(false)
		after := start(t.Context(), p, Request{})
		require.Equal(t, ShedError{Draining, Requests}, before.err)
		require.Equal(t, ShedError{Draining, Requests}, after.err)
		held.Done()
		admit(t, p, Request{})
	})
}

func TestCancelTimeoutAndReleaseRaceToZero(t *testing.T) {
	const workers, each = 20, 5000
	p := NewPool(queued(Amount{2, 100}, 12, 30*time.Microsecond), NewClock())
	var wg sync.WaitGroup
	for seed := range uint64(workers) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(seed, 1))
			for range each {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(60))*time.Microsecond)
				if r, err := p.Admit(ctx, Request{Priority: Priorities[random.IntN(2)], Bytes: random.Int64N(70)}); err == nil {
					runtime.Gosched() // so that others come while it is held
					_ = r.entry.Waker.(*blocked).await(ctx, r.Resize(random.Int64N(100), p.clock.Now()))
					r.Done()
					r.Done()
				}
				cancel()
			}
		})
	}
	wg.Wait()

	s := p.Snapshot()
	require.Zero(t, s.Used)
	require.Zero(t, s.Queued)
	var outcomes, cancelled, timedOut uint64
	for _, priority := range Priorities {
		outcomes += s.Admitted[priority] + s.Cancelled[priority] - s.Revoked[priority]
		for _, byResource := range s.Shed[priority] {
			outcomes += byResource[Requests] + byResource[Bytes]
		}
		cancelled += s.Cancelled[priority]
		timedOut += s.Shed[priority][Timeout][Requests] + s.Shed[priority][Timeout][Bytes]
	}
	require.EqualValues(t, workers*each, outcomes)
	require.NotZero(t, cancelled)
	require.NotZero(t, timedOut)
}

func TestShadowModeJudgesAsEnforcementWould(t *testing.T) {
	s := Fixed(Amount{10, 100}, DefaultThresholds)
	s.Shadow = true
	p := NewPool(s, NewClock())
	for i := range 20 {
		assert.Equal(t, i > 0, admit(t, p, Request{Priority: BestEffort}).Shadowed() != nil)
	}
	assert.Nil(t, admit(t, p, Request{Priority: Normal}).Shadowed(), "those that would have been shed take no room")
	assert.Equal(t, &ErrTooLarge, admit(t, p, Request{Bytes: 500, Oversized: true}).Shadowed())
	assert.Equal(t, Amount{22, 500}, p.Snapshot().Used)
	assert.EqualValues(t, 19, p.Snapshot().Shadowed[BestEffort][NoRoom][Requests])
	assert.Zero(t, p.Snapshot().Shed)

	s.Shadow = false
	p.Configure(s)
	_, err := p.Admit(t.Context(), Request{Priority: Critical})
	assert.True(t, IsLoadShed(err), "once enforcing, all that is really there counts")
}

func TestTurningToShadowModeLetsWaitersIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := queued(Amount{1, 1}, 1, time.Hour)
		p := NewPool(s, NewClock())
		admit(t, p, Request{})
		call := start(t.Context(), p, Request{})
		s.Shadow = true
		p.Configure(s)
		require.True(t, call.admitted())
	})
}

func TestOnlyAsManyStalledBodiesAreEvictedAsItTakes(t *testing.T) {
	b := NewBook(queued(Amount{10, 90}, 10, time.Second), &Stats{})
	var stalled []*Entry
	for range 3 {
		e := &Entry{Bytes: 30}
		b.Admit(e, 0)
		b.SetStalled(e, true, 0)
		stalled = append(stalled, e)
	}
	b.Admit(&Entry{}, 0)
	require.Empty(t, b.Evicted, "nobody lacks bytes")

	newcomer := &Entry{Bytes: 20}
	b.Admit(newcomer, 0)
	b.Admit(&Entry{}, 0)
	require.Equal(t, stalled[:1], b.Evicted)
	b.SetStalled(stalled[0], false, 0) // it woke up just in time
	require.Equal(t, stalled[:2], b.Evicted)
	b.Release(stalled[1], 0)
	require.False(t, newcomer.Waiting())
	require.Len(t, b.Evicted, 2)
}

func TestPanicUnderTheLockFailsOnlyItsOwnRequest(t *testing.T) {
	p := NewPool(queued(Amount{1, 1}, 0, 0), NewClock())
	assert.Panics(t, func() { _, _ = p.Admit(t.Context(), Request{Priority: NumPriorities}) })
	admit(t, p, Request{}).Done()
	assert.Zero(t, p.Snapshot().Used)
}
