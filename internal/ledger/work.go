package ledger

import (
	"cmp"
	"container/list"
	"math"
	"time"
)

// Progress is a step of an admitted request, as far as the caller can see it.
type Progress uint8

// The steps. A request of which none is reported is taken to be with the service
// from its admission to its release.
const (
	Uploading Progress = iota // its body is still coming
	Delivered                 // the service has all of it
	Answered                  // the service has begun a good answer
	Failed                    // the service has answered with an error
)

type stage uint8

const (
	working stage = iota
	uploading
	answering
)

type outcome uint8

const (
	good outcome = iota
	failed
	abandoned
)

// Cohort is the requests admitted while Settings.Cohort had one value, and what has
// become of them. It leaves out those that were parked.
type Cohort struct {
	Label    uint32
	Started  int64
	Load     int64 // the sum of the requests at work as each one started
	Arrived  int64 // requests that came meanwhile
	Pressed  int64 // those of them that found no slot
	Finished int64
	Good     int64
	Gone     int64 // abandoned by their clients
	// These sum the holds of the finished, in seconds.
	Time, Squares, Logs float64
}

// NumCohorts is how many are kept. Each is at its label modulo this.
const NumCohorts = 16

// pace is how long a pool's requests take.
type pace struct {
	mean   time.Duration // of recent holds, each cut to twice the queue's wait
	median time.Duration
}

func (p *pace) note(hold, longest time.Duration) {
	hold = max(hold, time.Microsecond)
	if p.median == 0 {
		*p = pace{min(hold, longest), hold}
	}
	p.mean += (min(hold, longest) - p.mean) / 32
	if hold > p.median {
		p.median += p.median / 32
	} else if hold < p.median {
		p.median -= p.median / 32
	}
}

// work tells the requests that load the service from those that are parked: slow
// uploads and long streams, which hold a slot and say nothing of its capacity.
type work struct {
	pace    pace
	finish  finishTimes
	cohorts [NumCohorts]Cohort
	outside list.List // of *Entry: uploading or answering, not yet parked, oldest first
	parked  int64
}

// parkAfter is in median holds.
const parkAfter = 2

// Note records a step of e.
func (b *Book) Note(e *Entry, step Progress, now time.Duration) {
	if e.held.Requests == 0 || e.stage == answering {
		return
	}
	b.unpark(e)
	switch step {
	case Uploading:
		e.stage = uploading
	case Delivered:
		e.stage, e.delivered = working, now
	case Answered, Failed:
		if step == Failed {
			e.outcome = failed
		} else if e.stage == working {
			b.finish.note(e.held.Bytes, now-e.delivered)
		}
		e.stage = answering
	}
	if e.stage != working && b.settings.Cohort != 0 {
		e.outsideSince, e.inOutside = now, b.outside.PushBack(e)
	}
}

func (b *Book) unpark(e *Entry) {
	if e.inOutside != nil {
		b.outside.Remove(e.inOutside)
	}
	if e.parked {
		b.parked--
	}
	e.inOutside, e.parked = nil, false
}

func (b *Book) park(now time.Duration) {
	for b.outside.Len() > 0 && b.pace.median > 0 {
		e := b.outside.Front().Value.(*Entry)
		if now-e.outsideSince < parkAfter*b.pace.median {
			return
		}
		b.unpark(e)
		e.parked = true
		b.parked++
		if c := b.cohort(e.cohort); c != nil {
			c.Started, c.Load, e.cohort = c.Started-1, c.Load-e.load, 0
		}
	}
}

// cohort is nil for no label, or one too old.
func (w *work) cohort(label uint32) *Cohort {
	if c := &w.cohorts[label%NumCohorts]; label != 0 && c.Label == label {
		return c
	}
	return nil
}

func (b *Book) startWork(e *Entry, now time.Duration) {
	e.since, e.delivered, e.load = now, now, b.used.Requests-b.parked
	b.observed.First, b.observed.Last = cmp.Or(b.observed.First, now), now
	if c := b.cohort(b.settings.Cohort); c != nil {
		e.cohort = c.Label
		c.Started++
		c.Load += e.load
	}
}

func (b *Book) endWork(e *Entry, now time.Duration) {
	b.unpark(e)
	hold := now - e.since
	b.observed.noteEnd(e, hold)
	if e.outcome != failed {
		b.pace.note(hold, 2*b.settings.QueueWait)
	}
	c := b.cohort(e.cohort)
	if c == nil {
		return
	}
	c.Finished++
	c.Time += hold.Seconds()
	c.Squares += hold.Seconds() * hold.Seconds()
	c.Logs += math.Log(max(hold, time.Microsecond).Seconds())
	switch e.outcome {
	case good:
		c.Good++
	case abandoned:
		c.Gone++
	}
}
