package adaptive

import (
	"cmp"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"plimsoll/internal/ledger"
)

const ms = time.Millisecond

func eachSeed(t *testing.T, test func(t *testing.T, seed uint64)) {
	t.Parallel()
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { test(t, seed) })
	}
}

func TestFollowsASlowdownAndTheRecovery(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		s := newSim(seed, 16, steady(20*ms))
		s.deadline = time.Second
		s.traffic(new(1540.0))
		s.run(2 * time.Second)
		assert.Greater(t, s.run(3*time.Second).goodput(), 0.9*800, "from a cold start")

		s.duration = steady(80 * ms)
		s.run(3 * time.Second)
		slow := s.run(10 * time.Second)
		assert.Greater(t, slow.goodput(), 0.9*200)
		assert.Greater(t, slow.criticalServed(), 0.99)
		assert.Less(t, slow.criticalMedian(), 160*ms)

		s.duration = steady(20 * ms)
		s.run(3 * time.Second)
		assert.Greater(t, s.run(2*time.Second).goodput(), 0.9*800)
	})
}

func TestFollowsWorkersEitherWay(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		s := newSim(seed, 16, steady(20*ms))
		s.traffic(new(5000.0))
		for _, workers := range []int{16, 64, 8} {
			s.workers = workers
			s.run(6 * time.Second)
			after := s.run(3 * time.Second)
			assert.Greater(t, after.goodput(), 0.9*50*float64(workers), workers)
			assert.Less(t, after.limit, 1.4*float64(workers), workers)
		}
	})
}

func TestFindsTheKneeOfManyServices(t *testing.T) {
	for name, service := range map[string]struct {
		workers, knee int
		mean          time.Duration
		shape         func(time.Duration) func(*sim) time.Duration
	}{
		"2 ms":         {16, 16, 2 * ms, steady},
		"2 s":          {16, 16, 2000 * ms, steady},
		"4 workers":    {4, 4, 20 * ms, steady},
		"400 workers":  {400, 400, 200 * ms, steady},
		"exponential":  {16, 16, 20 * ms, exponential},
		"heavy-tailed": {16, 16, 20 * ms, heavyTailed},
		"two-humped":   {16, 16, 20 * ms, twoHumped},
		"thrashing":    {1000, 16, 20 * ms, func(d time.Duration) func(*sim) time.Duration { return thrashing(d, 16) }},
	} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				s, capacity := newSim(seed, service.workers, service.shape(service.mean)), float64(service.knee)/service.mean.Seconds()
				s.traffic(new(2.5 * capacity))
				span := seconds(max(15_000/capacity, 40*service.mean.Seconds()))
				s.run(span)
				settled := s.run(span)
				assert.Greater(t, settled.goodput(), 0.88*capacity)
				// Times this uneven take many requests to judge, so an overshoot is slow to come down.
				assert.Less(t, settled.limit/float64(service.knee), cmp.Or(map[string]float64{"two-humped": 3.5}[name], 1.6))
				assert.Greater(t, settled.criticalServed(), 0.97, "a measurement must not starve anyone")
			})
		})
	}
}

func TestIsNotFooled(t *testing.T) {
	beside := func(rate float64, like job) func(*sim) {
		return func(s *sim) { s.offer(like, func() float64 { return rate }) }
	}
	high, normal := at(ledger.High).entry, at(ledger.Normal).entry
	for name, trouble := range map[string]func(*sim){
		"slow uploads":   beside(30, job{entry: high, upload: 3 * time.Second}),
		"long streams":   beside(20, job{entry: high, stream: 10 * time.Second}),
		"fast failures":  beside(1500, job{entry: normal, fails: true}),
		"abandoned work": func(s *sim) { s.deadline = 100 * ms },
	} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func(t *testing.T, seed uint64) {
				s := newSim(seed, 16, steady(20*ms))
				trouble(s)
				s.traffic(new(2000.0))
				s.run(8 * time.Second)
				settled := s.run(20 * time.Second)
				assert.Greater(t, settled.goodput(), 0.85*800)
				assert.Less(t, settled.criticalMedian(), 35*ms)
			})
		})
	}
}

func TestRoomyServiceThatSlowsIsNotLimited(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		s := newSim(seed, 1000, exponential(20*ms))
		s.traffic(new(1000.0))
		s.run(5 * time.Second)
		s.duration = exponential(100 * ms)
		assert.Zero(t, s.run(10*time.Second).shed)
	})
}

func TestBurstsBelowCapacityAreNeverShedInAnHour(t *testing.T) {
	t.Parallel()
	s := newSim(1, 16, steady(20*ms))
	// Each cycle averages 70% of capacity: a spell at half as much again, a lull, and a clump.
	s.offer(at(ledger.Normal), func() float64 {
		if s.now%(2*time.Second) < 400*ms {
			return 1200
		}
		return 300
	})
	var clump func()
	clump = func() {
		for range 160 {
			s.arrive(at(ledger.Normal))
		}
		s.after(2*time.Second, clump)
	}
	s.after(1300*ms, clump)
	hour := s.run(time.Hour)
	assert.Zero(t, hour.shed)
	assert.InEpsilon(t, 0.7*800, hour.goodput(), 0.02)
}

func TestAnHourOfMildOverloadDoesNotMoveTheLimit(t *testing.T) {
	t.Parallel()
	s := newSim(1, 50, exponential(100*ms))
	s.traffic(new(550.0))
	s.run(2 * time.Minute)
	for range 6 {
		period := s.run(10 * time.Minute)
		assert.InDelta(t, 60, period.limit, 8)
		assert.Greater(t, period.goodput(), 0.93*500)
	}
}

func TestRangeCanChange(t *testing.T) {
	s := newSim(1, 16, steady(20*ms))
	s.limiter.SetRange(30, 2000)
	assert.EqualValues(t, 2000, s.run(time.Second).lowest, "with nothing learnt, it is wide open")
	s.traffic(new(2000.0))
	assert.EqualValues(t, 30, s.run(10*time.Second).lowest)
	s.limiter.SetRange(2, 8)
	assert.EqualValues(t, 8, s.run(10*time.Second).highest)
}

func TestRequestsThatNeverEndLockNobodyOut(t *testing.T) {
	normal := at(ledger.Normal).entry
	for name, hog := range map[string]job{"streams": {entry: normal, stream: time.Hour}, "long polls": {entry: normal, poll: true}} {
		s, rate := newSim(1, 16, steady(20*ms)), 2000.0
		s.thresholds = ledger.DefaultThresholds
		s.traffic(&rate)
		s.run(10 * time.Second)
		rate = 0
		s.run(2 * time.Second)
		for range 60 {
			s.arrive(hog)
		}
		s.offer(at(ledger.Normal), func() float64 { return 300 })
		s.run(15 * time.Second)
		assert.Greater(t, s.run(10*time.Second).goodput(), 280.0, name)
	}
}

func TestColdStartOnAServiceThatThrashes(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64) {
		s := newSim(seed, 16, func(s *sim) time.Duration {
			return seconds(0.02 * min(max(float64(s.busy+len(s.backlog))/32, 1), 8))
		})
		s.deadline = time.Second
		s.traffic(new(1600.0))
		s.run(4 * time.Second)
		assert.Greater(t, s.run(4*time.Second).goodput(), 0.9*800)
	})
}
