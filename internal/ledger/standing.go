package ledger

import (
	"cmp"
	"time"
)

// standingDetector tells a standing queue from a burst, for one priority. A queue is standing in either of two
// cases:
//
//   - It is too long to serve in time, and a burstWindow later it is no shorter.
//   - Most of the clients that wait in it give up before they have an answer.
//
// Waiters in a standing queue are shed after standingWait, instead of the whole Settings.QueueWait.
type standingDetector struct {
	standing bool
	lastShed time.Duration // or when it was last found to be standing
	emptied  time.Duration // when it last became empty

	// These record when the queue was found too long, and its length then, to compare a burstWindow later.
	tooLong       bool
	tooLongAt     time.Duration
	tooLongLength int

	giveUpRate float64 // the share of recent waiters whose clients gave up
	patience   median  // how long those clients stayed
}

const (
	// burstHolds is how long a burst is given to start draining, in usual hold times.
	burstHolds = 5
	// noShorterTenths is how much of its length a queue must have kept, in tenths, to count as no shorter.
	noShorterTenths = 9
	// spareWaiters is about how many waiters a standing queue keeps, so that a freed slot does not idle.
	spareWaiters = 4
	// unknownHoldDivisor cuts the wait to a quarter while no hold time is known.
	unknownHoldDivisor = 4
	// leastSpareDivisor assumes that clients can spare at least a quarter of their patience. Streams and slow periods
	// inflate the usual hold, which could otherwise seem to leave them nothing.
	leastSpareDivisor = 4
)

func (b *Book) usualHold() time.Duration { return time.Duration(b.meanHold) }

// burstWindow is how long a queue may stay too long and still count as a burst.
func (b *Book) burstWindow() time.Duration {
	return min(cmp.Or(burstHolds*b.usualHold(), b.settings.QueueWait), b.settings.QueueWait)
}

// standingWait is the longest wait in a standing queue: half a usual hold, plus the time to serve the spare
// waiters. With n slots in use, one comes free every usual/n.
func (b *Book) standingWait(l *level) time.Duration {
	usual := b.usualHold()
	wait := cmp.Or(usual/2+spareWaiters*usual/time.Duration(max(b.used.Requests, 1)), b.settings.QueueWait/unknownHoldDivisor)
	return min(wait, b.tolerableWait(l))
}

// tolerableWait is a wait after which clients like those that have given up would still get their answer. It is
// half of what they can spare, which is their patience less the usual hold.
func (b *Book) tolerableWait(l *level) time.Duration {
	patience := time.Duration(l.patience)
	if patience == 0 {
		return b.settings.QueueWait
	}
	return max(patience-b.usualHold(), patience/leastSpareDivisor) / 2
}

const (
	// waitersRemembered is about how many make up giveUpRate.
	waitersRemembered = 16
	// mostGiveUp is the value of giveUpRate past which the wait is to blame.
	mostGiveUp = 0.5
)

// recordWaiterEnd takes the end of a request that had to wait, and marks the queue as standing if most such clients
// give up.
func (b *Book) recordWaiterEnd(e *Entry, gaveUp bool, now time.Duration) {
	l := &b.queue.levels[e.Priority]
	switch lasted, typical := now-e.arrived, b.times.typical(e); {
	case !gaveUp:
		l.giveUpRate -= l.giveUpRate / waitersRemembered
	case typical > 0 && lasted > typical: // no shorter wait would have saved one that left sooner
		l.patience.add(lasted)
		l.giveUpRate += (1 - l.giveUpRate) / waitersRemembered
		if l.giveUpRate > mostGiveUp {
			l.standing, l.lastShed, l.emptied = true, now, now
		}
	}
}

// beforeEnqueue runs before a waiter is added. It ends the standing state if the queue has stayed empty or has shed
// nothing for a while, and then checks whether the queue is too long.
func (b *Book) beforeEnqueue(l *level, now time.Duration) {
	if l.all.Len() == 0 {
		l.tooLong = false
		l.standing = l.standing && now-l.emptied < b.burstWindow()/2
	}
	l.standing = l.standing && now-l.lastShed < b.settings.QueueWait
	// The expected wait is the queue's length times the gap between freed slots.
	if time.Duration(l.all.Len())*b.usualHold()/time.Duration(max(b.used.Requests, 1)) > b.settings.QueueWait {
		b.checkStanding(l, now)
	}
}

// checkStanding is called on each sign that the level's queue is too long. The first sign records its length. One
// that comes a burstWindow or more later marks it as standing if it is no shorter, and otherwise records it afresh.
func (b *Book) checkStanding(l *level, now time.Duration) {
	switch length := l.all.Len(); {
	case !b.settings.ShedEarly || b.meanHold == 0:
	case l.tooLong && now-l.tooLongAt < b.burstWindow():
	case l.tooLong && 10*length >= noShorterTenths*l.tooLongLength:
		l.standing, l.lastShed = true, now
	default:
		l.tooLong, l.tooLongAt, l.tooLongLength = true, now, length
	}
}

// shedStale sheds the waiters of standing queues that have waited for longer than standingWait. It spares a pinned
// head, which would otherwise never gather its bytes.
func (b *Book) shedStale(now time.Duration) {
	for p := range b.queue.levels {
		for l := &b.queue.levels[p]; l.standing && l.all.Len() > 0; l.lastShed = now {
			oldest := waiterAt(l.all.Front())
			if oldest == l.pinnedHead {
				oldest = waiterAt(oldest.inLevel.Next())
			}
			if oldest == nil || now-oldest.since <= b.standingWait(l) {
				break
			}
			b.shed(oldest, Overloaded)
		}
	}
}
