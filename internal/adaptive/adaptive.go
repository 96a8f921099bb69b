// Package adaptive moves a pool's limit on slots to the least concurrency that gets
// the service's full throughput.
//
// Latency cannot tell a queue in the service from a slower service, but whether
// throughput still rises with concurrency can. So there is no baseline to go stale:
// every decision compares two loads that were measured moments apart.
//
// The limit starts wide open, and falls only on evidence. While it holds nobody
// back, the load varies by itself, and a [surge] watches for it to rise with no gain.
// While it does, a [probe] alternates it between two levels and moves them toward
// the knee. Slow uploads and long streams get slots on top.
package adaptive

import (
	"cmp"
	"math"
	"time"

	"plimsoll/internal/ledger"
)

// Interval is how often Step should be called.
const Interval = 20 * time.Millisecond

// Limiter follows one pool. It has no clock or goroutine, and is not safe for concurrent use.
type Limiter struct {
	least, most float64
	// target is the concurrency wanted of the service, and level the way there.
	target, level float64
	fall          float64 // the share of finished requests that are not replaced on the way down
	released      uint64
	refused       uint64

	moved       time.Duration // when a request last finished
	refusedThen uint64        // the refusals up to then

	label   uint32
	opened  time.Duration // when the current label began
	watched []watched     // the surge's cohorts that have yet to finish
	brake   float64       // a ceiling on the level; 0 for none
	braked  time.Duration
	surge   surge

	pressedSince time.Duration // 0 while the limit holds nobody back
	probe        probe
}

// watched is a cohort that takes no more requests.
type watched struct {
	label          uint32
	opened, closed time.Duration
}

// New starts at most.
func New(least, most int64) *Limiter {
	l := &Limiter{target: float64(most), level: float64(most), label: 1}
	l.SetRange(least, most)
	return l
}

// SetRange changes the bounds, and keeps what has been learnt within them.
func (l *Limiter) SetRange(least, most int64) {
	if l.target >= l.most {
		l.target = float64(most) // nothing has been
		l.level = l.target
	}
	l.least, l.most = float64(least), float64(most)
	l.target, l.level = l.bound(l.target), l.bound(l.level)
}

func (l *Limiter) bound(concurrency float64) float64 { return min(max(concurrency, l.least), l.most) }

// Step reads the pool, and returns its next settings. at gives those for a limit on slots.
func (l *Limiter) Step(s *ledger.Snapshot, now time.Duration, at func(requests int64) ledger.Settings) ledger.Settings {
	l.unjam(s, now)
	l.readSurge(s, now)
	if l.probe.running {
		l.stepProbe(s, now)
	} else {
		l.watch(s, now)
	}

	// Falling by only part of what finishes keeps requests going in all the while.
	released := s.Hold.Count()
	busy := float64(s.Used.Requests - s.Parked)
	if l.level > l.target {
		l.level = min(l.level, max(busy, l.target)+1) - l.fall*float64(released-l.released)
	}
	l.level, l.released = max(l.level, l.target), released

	// A parked request counts in full against every ceiling, so it adds in full to each.
	next, widest := at(int64(math.Round(l.bound(min(l.level, cmp.Or(l.brake, l.most)))))), at(int64(l.most))
	onTop := func(a *ledger.Amount, most ledger.Amount) { a.Requests = min(a.Requests+s.Parked, most.Requests) }
	onTop(&next.Limit, widest.Limit)
	onTop(&next.TenantCap, widest.TenantCap)
	for p := range next.Ceilings {
		onTop(&next.Ceilings[p], widest.Ceilings[p])
	}
	next.Cohort = l.label
	return next
}

// unjam doubles a limit whose every slot has long been held while others are turned
// away. Nothing can be measured then, so nothing else would ever move it.
func (l *Limiter) unjam(s *ledger.Snapshot, now time.Duration) {
	released := s.Hold.Count()
	if released != l.released || released == 0 || s.Used.Requests == 0 {
		l.moved, l.refusedThen = now, s.Shed.Sum(ledger.Requests)
	} else if now-l.moved > max(2*time.Second, time.Duration(10*s.Hold.Sum/float64(released))) && s.Shed.Sum(ledger.Requests) > l.refusedThen {
		l.target, l.probe = l.bound(2*l.level), probe{}
		l.moved, l.refusedThen = now, s.Shed.Sum(ledger.Requests)
	}
}

// nextCohort closes the current one, and returns it.
func (l *Limiter) nextCohort(now time.Duration) watched {
	w := watched{l.label, l.opened, now}
	l.label, l.opened = l.label%(1<<30)+1, now
	return w
}

// cohortOf is empty for a label that the pool does not have.
func cohortOf(s *ledger.Snapshot, label uint32) *ledger.Cohort {
	if c := &s.Cohorts[label%ledger.NumCohorts]; c.Label == label {
		return c
	}
	return &ledger.Cohort{}
}

// read gives a cohort's sample once nearly all of it has finished. The slowest are
// waited for because they may be most of the work.
func (w watched) read(s *ledger.Snapshot, now time.Duration) (_ sample, ready bool) {
	c := cohortOf(s, w.label)
	if c.Started == 0 {
		return sample{}, true
	}
	late, since := c.Started-c.Finished, (now - w.closed).Seconds()
	ready = 10*late <= min(c.Started, c.Load/c.Started) || 2*late < c.Started && since > 30*c.Time/float64(c.Finished)
	return newSample(c, since+(w.closed-w.opened).Seconds()/2), ready
}

func pressed(c *ledger.Cohort) bool { return 3*c.Pressed > c.Arrived }
