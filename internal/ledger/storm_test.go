package ledger

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// storm runs a service of 16 workers, and clients that give up, against a Book of 18 slots.
// Like the ext_proc server, it tells an answer from an abandonment only when asked to.
type storm struct {
	*Book
	random *rand.Rand
	now    time.Duration
	tries  []*try

	work    func() time.Duration
	paused  bool
	cancels bool   // the service stops when a client leaves
	service []*try // the first 16 are at work
	peak    int

	served, lost [NumPriorities]float64 // clients, since the last run began
}

// crowd is one kind of client.
type crowd struct {
	priority Priority
	rate     float64
	timeout  time.Duration
	retries  int
}

type try struct {
	Entry
	crowd
	began, left time.Duration // left is of its work
	sent, over  bool
}

const (
	stormWorkers = 16
	stormStep    = 5 * time.Millisecond
	usualWork    = 200 * time.Millisecond
)

func newStorm(seed uint64, thresholds Thresholds) *storm {
	s := Fixed(Amount{18, 1 << 20}, thresholds)
	s.QueueSize, s.QueueWait, s.Linger = 256, time.Second, 5*time.Second
	return &storm{Book: NewBook(s, &Stats{}), random: rand.New(rand.NewPCG(seed, 3)), work: func() time.Duration { return usualWork }}
}

func (s *storm) send(c crowd) {
	t := &try{Priority: c.priority, crowd: c, began: s.now}
	s.tries = append(s.tries, t)
	s.Admit(&t.Entry, s.now)
}

func (s *storm) run(d time.Duration, crowds ...crowd) {
	s.served, s.lost = [NumPriorities]float64{}, [NumPriorities]float64{}
	for end := s.now + d; s.now < end; s.now += stormStep {
		for _, c := range crowds {
			for at := s.random.ExpFloat64(); at < c.rate*stormStep.Seconds(); at += s.random.ExpFloat64() {
				s.send(c)
			}
		}
		if due := s.Due(); due != 0 && due <= s.now {
			s.Tick(s.now)
		}
		s.serve()
		for _, t := range slices.Clone(s.tries) {
			s.follow(t)
		}
		s.tries, s.Decided, s.Sheds = slices.DeleteFunc(s.tries, func(t *try) bool { return t.over }), nil, nil
	}
}

func (s *storm) serve() {
	s.peak = max(s.peak, len(s.service))
	for _, t := range s.service[:min(len(s.service), stormWorkers)] {
		if s.paused {
			return
		}
		if t.left -= stormStep; t.left <= 0 && !t.over {
			if t.attention != Relaxed {
				s.SetProgress(&t.Entry, Answered, s.now)
			}
			s.Release(&t.Entry, s.now)
			t.over = true
			s.served[t.priority]++
		}
	}
	s.service = slices.DeleteFunc(s.service, func(t *try) bool { return t.left <= 0 || t.over && s.cancels })
}

func (s *storm) follow(t *try) {
	if t.Waiting() {
		if left, _ := s.Patience(&t.Entry, s.now); left <= 0 {
			s.Expire(&t.Entry, s.now)
		}
	}
	switch {
	case t.over:
	case t.Err != nil || s.now-t.began >= t.timeout:
		if t.over = true; t.sent && t.attention != Relaxed {
			s.Abandon(&t.Entry, s.now)
		}
		if s.Release(&t.Entry, s.now); t.retries == 0 {
			s.lost[t.priority]++
		} else {
			t.retries--
			s.send(t.crowd)
		}
	case !t.sent && !t.Waiting():
		t.sent, t.left = true, s.work()
		if s.service = append(s.service, t); t.left == 0 { // from a cache, ahead of the rest
			s.service = slices.Insert(s.service[:len(s.service)-1], 0, t)
		}
	}
}

func (s *storm) share(p Priority) float64 { return s.served[p] / (s.served[p] + s.lost[p]) }

func onSeeds(t *testing.T, thresholds Thresholds, test func(*storm)) {
	for seed := range uint64(10) {
		s := newStorm(seed, thresholds)
		test(s)
		s.run(time.Minute)
		assert.Zero(t, s.used, "an idle pool returns to zero")
	}
}

func TestServiceRecoversFromAPauseUnderRetries(t *testing.T) {
	for _, rate := range []float64{10, 30, 60} {
		onSeeds(t, noThresholds, func(s *storm) {
			clients := crowd{rate: rate, timeout: time.Second, retries: 2}
			s.run(4*time.Second, clients)
			s.paused = true
			s.run(3*time.Second, clients)
			s.paused = false
			s.run(5*time.Second, clients)
			s.run(10*time.Second, clients)
			assert.GreaterOrEqual(t, s.share(0), 0.99, rate)
			assert.LessOrEqual(t, s.peak, 36, rate)
		})
	}
}

func TestFloodOfImpatientClientsIsServedInTime(t *testing.T) {
	for name, spread := range map[string]float64{"steady": 0, "log-normal": 0.4} {
		onSeeds(t, noThresholds, func(s *storm) {
			s.work = func() time.Duration {
				return time.Duration(float64(usualWork) * math.Exp(spread*s.random.NormFloat64()-spread*spread/2))
			}
			clients := crowd{rate: 160, timeout: 500 * time.Millisecond}
			s.run(10*time.Second, clients)
			s.run(10*time.Second, clients)
			assert.GreaterOrEqual(t, s.served[0]/10, 0.9*80, name)
			assert.LessOrEqual(t, s.peak, 36, name)
		})
	}
}

func TestPoolRecoversThoughItsUsualHoldIsLongerThanClientsWait(t *testing.T) {
	onSeeds(t, noThresholds, func(s *storm) {
		s.work = func() time.Duration { return 50 * time.Millisecond }
		clients := crowd{rate: 200, timeout: 250 * time.Millisecond}
		s.run(2*time.Second, clients)
		s.paused = true
		s.run(2*time.Second, clients)
		s.meanHold = mean(time.Second) // as when some streams have just ended
		s.run(2*time.Second, clients)
		s.paused = false
		s.run(10*time.Second, clients)
		s.run(5*time.Second, clients)
		assert.GreaterOrEqual(t, s.share(0), 0.99)
	})
}

func TestSlowServiceGetsLittleMoreThanItsLimit(t *testing.T) {
	for _, cached := range []float64{0, 0.5} {
		onSeeds(t, noThresholds, func(s *storm) {
			work := usualWork
			s.work = func() time.Duration {
				if s.random.Float64() < cached {
					return 0
				}
				return work
			}
			clients := crowd{rate: 60, timeout: time.Second}
			s.run(4*time.Second, clients)
			work = 4 * time.Second
			s.run(30*time.Second, clients)
			work = usualWork
			s.run(10*time.Second, clients)
			s.run(5*time.Second, clients)
			assert.LessOrEqual(t, s.peak, 36, cached)
			assert.GreaterOrEqual(t, s.share(0), 0.99, cached)
		})
	}
}

func TestPatientClientsKeepTheWholeWaitBesideSomeThatLeave(t *testing.T) {
	onSeeds(t, noThresholds, func(s *storm) {
		s.cancels = true
		s.run(30*time.Second, crowd{rate: 40, timeout: time.Minute}, crowd{priority: High, rate: 20, timeout: 100 * time.Millisecond})
		assert.GreaterOrEqual(t, s.share(0), 0.99)
		s.run(time.Second)
		s.served = [NumPriorities]float64{}
		for range 60 {
			s.send(crowd{timeout: time.Minute})
		}
		s.run(2 * time.Second)
		assert.Zero(t, s.lost[0], "of a burst")
	})
}

func TestPoolIsNormalSoonAfterATenMinuteOutage(t *testing.T) {
	for name, leaver := range map[string]Priority{"important leaver": Critical, "equal leaver": Normal, "unimportant leaver": BestEffort} {
		onSeeds(t, DefaultThresholds, func(s *storm) {
			crowds := []crowd{{Normal, 20, time.Second, 0}, {High, 2, time.Second, 0}, {leaver, 10, 50 * time.Millisecond, 0}}
			s.run(5*time.Second, crowds...)
			s.paused = true
			s.run(10*time.Minute, crowds...)
			s.paused, s.service = false, nil // it has been restarted
			s.run(10*time.Second, crowds...)
			s.run(10*time.Second, crowds...)
			assert.GreaterOrEqual(t, s.served[Normal], 0.8*200, name)
			assert.GreaterOrEqual(t, s.share(High), 0.99, name)
		})
	}
}

func TestClientThatAlwaysLeavesNeverLocksThePool(t *testing.T) {
	for _, leaver := range Priorities {
		onSeeds(t, DefaultThresholds, func(s *storm) {
			leaving := crowd{leaver, 160, 50 * time.Millisecond, 0}
			s.run(time.Minute, leaving)
			crowds := []crowd{leaving, {Normal, 20, time.Minute, 0}}
			s.run(10*time.Second, crowds...)
			for range 4 {
				s.run(5*time.Second, crowds...)
				assert.Positive(t, s.served[Normal], leaver)
			}
			assert.LessOrEqual(t, s.peak, 36, leaver)
		})
	}
}

func TestAbandonedWorkIsUseAndNotDemand(t *testing.T) {
	var stats Stats
	s := Fixed(Amount{10, 100}, noThresholds)
	s.Linger = time.Second
	b, e := NewBook(s, &stats), &Entry{Bytes: 5}
	b.Admit(e, 0)
	b.Abandon(e, 0)
	stats.TakeDemand(b) // which has the peak from before
	assert.Equal(t, Demand{Used: Amount{1, 5}}, stats.TakeDemand(b))
}
