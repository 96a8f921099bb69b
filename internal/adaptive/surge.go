package adaptive

import (
	"time"

	"plimsoll/internal/ledger"
)

// surge finds the knee in the load's own rise. One rise with no gain is also how a
// service looks as it turns slower, so it takes two in a row.
type surge struct {
	last sample
	// flat is the gainless rises so far, and before is the sample at their start.
	flat   int
	before sample
}

const (
	rise       = 1.5
	minSamples = 10
	// brakeTime is how long a doubt stops the load from rising further. Whatever gets
	// into a service that thrashes is slow to leave, so this does not wait for proof.
	brakeTime = 500 * time.Millisecond
)

// doubts reports a rise that has brought no gain.
func (u *surge) doubts(s sample) bool {
	if u.last.count == 0 || s.count < minSamples || s.concurrency() < rise*u.last.concurrency() {
		return false
	}
	g, stderr := gain(u.last, s, 0)
	return g+2*stderr < 0.5
}

// add returns the concurrency at the knee, or 0 if none is in sight.
func (u *surge) add(s sample) (knee float64) {
	switch ratio := s.concurrency() / u.last.concurrency(); {
	case u.last.count == 0 || ratio < 1/rise:
		*u = surge{last: s}
	case ratio < 1.1 && u.flat == 0:
		u.last = u.last.plus(0.75, s)
	case ratio >= rise:
		switch g, stderr := gain(u.last, s, 0); {
		case u.doubts(s):
			if u.flat++; u.flat == 1 {
				u.before = u.last
			} else {
				knee = max(u.last.goodput(), s.goodput()) * u.before.hold()
			}
			u.last = s
		case g-stderr > 0.5:
			*u = surge{last: s}
		}
	}
	return knee
}

// watch cuts the traffic into cohorts, and starts a probe when the limit matters.
func (l *Limiter) watch(s *ledger.Snapshot, now time.Duration) {
	c := cohortOf(s, l.label)
	if c.Arrived < minSamples {
		return
	}
	// A cohort ends when it has turned over, or the load has moved on.
	moved := float64((s.Used.Requests-s.Parked)*c.Started) > 1.2*float64(c.Load)
	if c.Started >= minSamples && (moved || 2*c.Finished >= c.Started) && len(l.watched) < ledger.NumCohorts/2 {
		l.watched = append(l.watched, l.nextCohort(now))
	} else if !pressed(c) {
		return
	}

	// A burst that the queue absorbs is left alone.
	refused := s.Shed.Sum(ledger.Requests)
	switch {
	case !pressed(c) || l.brake > 0:
		l.pressedSince = 0
	case l.pressedSince == 0:
		l.pressedSince = now
	case l.level <= l.target && (refused > l.refused || now-l.pressedSince > s.Settings.QueueWait/2):
		l.startProbe(now)
	}
	l.refused = refused
}

func (l *Limiter) readSurge(s *ledger.Snapshot, now time.Duration) {
	if now-l.braked > brakeTime {
		l.brake = 0
	}
	for len(l.watched) > 0 {
		sample, ready := l.watched[0].read(s, now)
		// The unfinished can only turn out slower, so a cohort can raise a doubt early.
		if l.brake == 0 && l.surge.doubts(sample) {
			l.brake, l.braked = max(2*rise*sample.concurrency(), float64(s.Used.Requests-s.Parked)), now
		}
		if !ready {
			return
		}
		if l.watched = l.watched[1:]; sample.count < minSamples {
			continue
		}
		// The estimate is rough, so the probe finishes the job.
		if knee := l.surge.add(sample); knee > 0 && l.bound(2*knee) < l.target/rise {
			l.brake = 0
			l.target, l.fall, l.probe = l.bound(2*knee), 0.9, probe{ratio: widest, heading: -1}
		}
	}
}
