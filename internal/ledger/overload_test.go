package ledger

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// traffic drives a Book a millisecond at a time, for a service with a fixed time.
type traffic struct {
	*Book
	now, hold time.Duration
	entries   []*Entry
	waits     [NumPriorities][]time.Duration // of the served
	large     int                            // served bodies of 50 bytes or more
}

func newTraffic(limit Amount, hold, wait time.Duration) *traffic {
	s := queued(limit, 256, wait)
	s.ShedEarly = true
	return &traffic{Book: NewBook(s, &Stats{}), hold: hold}
}

func (x *traffic) send(n int, req Request) {
	for range n {
		x.entries = append(x.entries, &Entry{Request: req})
		x.Admit(x.entries[len(x.entries)-1], x.now)
	}
}

func (x *traffic) run(d time.Duration, each func()) {
	x.waits, x.large, x.Sheds = [NumPriorities][]time.Duration{}, 0, nil
	for end := x.now + d; x.now < end; x.now += time.Millisecond {
		each()
		x.entries = slices.DeleteFunc(x.entries, func(e *Entry) bool {
			if e.Waiting() {
				if left, _ := x.Patience(e, x.now); left <= 0 {
					x.Expire(e, x.now)
				}
			} else if e.Err == nil && x.now-e.since >= x.hold {
				x.waits[e.Priority] = append(x.waits[e.Priority], e.since-e.arrived)
				x.large += int(min(e.Bytes/50, 1))
				x.Release(e, x.now)
				return true
			}
			return e.Err != nil
		})
	}
}

func nothing() {}

func TestBurstGetsTheWholeWaitBeforeAndAfterAnOverload(t *testing.T) {
	x := newTraffic(Amount{16, 1}, 20*time.Millisecond, time.Second)
	for range 2 {
		x.send(300, Request{})
		x.run(time.Second, nothing)
		require.Len(t, x.waits[0], 16+256)
		require.True(t, slices.IsSorted(x.waits[0]))

		x.run(time.Second, func() { x.send(3, Request{}) })
		x.run(100*time.Millisecond, nothing)
	}
}

func TestStandingQueueAdmitsOnlyTheFresh(t *testing.T) {
	for _, tick := range []time.Duration{time.Millisecond, 10 * time.Millisecond} {
		x := newTraffic(Amount{16, 1}, 20*tick, 1000*tick)
		flood := func() {
			if x.now%tick == 0 {
				x.send(3, Request{Priority: Low})
			}
			if x.now%(500*tick) == 0 {
				x.send(100, Request{Priority: High})
			}
		}
		x.run(1000*tick, flood)
		x.run(2000*tick, flood)
		assert.LessOrEqual(t, slices.Max(x.waits[Low]), x.hold)
		assert.Len(t, x.waits[High], 400, "each priority is judged apart")
		assert.InDelta(t, 1600, len(x.waits[Low])+len(x.waits[High]), 20, "no slot idles")
	}
}

func TestStandingQueueDoesNotStarveLargeBodies(t *testing.T) {
	x := newTraffic(Amount{100, 100}, 20*time.Millisecond, time.Second)
	random := rand.New(rand.NewPCG(1, 1))
	flood := func() {
		for range 3 {
			x.send(1, Request{Bytes: 5 + 95*int64(random.IntN(20)/19)})
		}
	}
	x.run(time.Second, flood)
	x.run(5*time.Second, flood)
	require.True(t, x.queue.levels[0].standing)
	assert.Greater(t, x.large, len(x.waits[0])/20*3/4, "one in twenty is large")
}

func TestOvertakenBodyGetsInOnceThoseBeforeItHaveFinished(t *testing.T) {
	overtakers, checked := 0, 0
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 5))
		s := Fixed(Amount{1000, 800}, DefaultThresholds)
		s.QueueSize, s.QueueWait, s.Overtake = 50, time.Hour, true
		b, priority := NewBook(s, &Stats{}), Priorities[seed%NumPriorities]
		var all, before []*Entry
		var head *waiter
		inFlight := func() []*Entry {
			return slices.DeleteFunc(slices.Clone(all), func(e *Entry) bool { return e.held.Requests == 0 })
		}
		for range 500 {
			if held := inFlight(); len(held) > 0 && random.IntN(2) == 0 {
				b.Release(held[random.IntN(len(held))], 0)
			} else {
				e := &Entry{Priority: priority, Tenant: Tenant{Name: string(rune('a' + random.IntN(3)))}, Bytes: 1 + random.Int64N(800)>>random.IntN(10)}
				all = append(all, e)
				b.Admit(e, 0)
				overtakers += int(min(e.overtook, 1))
			}
			require.LessOrEqual(t, b.used.Bytes, s.Limit.Bytes)
			require.LessOrEqual(t, b.overtaken, s.Limit.Bytes/8)
			if now := b.queue.levels[priority].pinnedHead; now != head {
				head, before = now, inFlight()
			} else if head != nil {
				checked++
				require.True(t, slices.ContainsFunc(before, func(e *Entry) bool { return e.held.Requests > 0 }), "seed %d: only overtakers keep it out", seed)
			}
		}
	}
	assert.Greater(t, overtakers, 5000)
	assert.Greater(t, checked, 5000)
}
