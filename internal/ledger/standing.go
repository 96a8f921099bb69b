package ledger

import (
	"cmp"
	"time"
)

// pressure tells a standing queue from a burst, for one priority. A queue stands
// when it is too long to serve in time, and some while later is no shorter. It
// also stands when most of those that wait in it give up before they have an answer.
type pressure struct {
	standing bool
	lastShed time.Duration
	emptied  time.Duration

	strained       bool
	strainedAt     time.Duration
	strainedLength int

	gaveUp   float64 // the share of recent waiters that did
	patience median  // how long after their arrival
}

// trialHolds is that while, in typical holds.
const trialHolds = 5

func (b *Book) usualHold() time.Duration { return time.Duration(b.hold) }

func (b *Book) trial() time.Duration {
	return min(cmp.Or(trialHolds*b.usualHold(), b.settings.QueueWait), b.settings.QueueWait)
}

// freshWait is the wait in a standing queue. It leaves a few waiters in hand, so
// that a freed slot does not idle.
func (b *Book) freshWait(l *level) time.Duration {
	usual := b.usualHold()
	wait := cmp.Or(usual/2+4*usual/time.Duration(max(b.used.Requests, 1)), b.settings.QueueWait/4)
	return min(wait, b.survivable(l))
}

// survivable is a wait that leaves time for an answer to clients like those that have given up: half of what
// they can spare. Streams and slow spells inflate the usual hold, so they are taken to spare a quarter of their time at least.
func (b *Book) survivable(l *level) time.Duration {
	patience := time.Duration(l.patience)
	if patience == 0 {
		return b.settings.QueueWait
	}
	return max(patience-b.usualHold(), patience/4) / 2
}

const (
	// waitersRemembered is about how many make up gaveUp.
	waitersRemembered = 16
	// mostGiveUp is the value of gaveUp past which the wait is to blame.
	mostGiveUp = 0.5
)

// noteWaiter takes the end of a request that had to wait.
func (b *Book) noteWaiter(e *Entry, gaveUp bool, now time.Duration) {
	l := &b.queue.levels[e.Priority]
	switch lasted, typical := now-e.arrived, b.times.typical(e); {
	case !gaveUp:
		l.gaveUp -= l.gaveUp / waitersRemembered
	case typical > 0 && lasted > typical: // no shorter wait would have saved one that left sooner
		l.patience.add(lasted)
		if l.gaveUp += (1 - l.gaveUp) / waitersRemembered; l.gaveUp > mostGiveUp {
			l.standing, l.lastShed, l.emptied = true, now, now
		}
	}
}

// onJoin runs before a waiter is added.
func (b *Book) onJoin(l *level, now time.Duration) {
	if l.all.Len() == 0 {
		l.strained = false
		l.standing = l.standing && now-l.emptied < b.trial()/2
	}
	l.standing = l.standing && now-l.lastShed < b.settings.QueueWait
	if time.Duration(l.all.Len())*b.usualHold()/time.Duration(max(b.used.Requests, 1)) > b.settings.QueueWait {
		b.strain(l, now)
	}
}

// strain notes a sign that the level's queue is too long.
func (b *Book) strain(l *level, now time.Duration) {
	switch length := l.all.Len(); {
	case !b.settings.ShedEarly || b.hold == 0:
	case l.strained && now-l.strainedAt < b.trial():
	case l.strained && 10*length >= 9*l.strainedLength:
		l.standing, l.lastShed = true, now
	default:
		l.strained, l.strainedAt, l.strainedLength = true, now, length
	}
}

// shedStale clears standing queues of all but fresh waiters, and of a head that is
// gathering bytes, which would otherwise never get them.
func (b *Book) shedStale(now time.Duration) {
	for p := range b.queue.levels {
		for l := &b.queue.levels[p]; l.standing && l.all.Len() > 0; l.lastShed = now {
			oldest := waiterAt(l.all.Front())
			if oldest == l.starved {
				oldest = waiterAt(oldest.inLevel.Next())
			}
			if oldest == nil || now-oldest.since <= b.freshWait(l) {
				break
			}
			b.shed(oldest, Overloaded)
		}
	}
}
