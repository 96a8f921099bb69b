package ledger

import (
	"cmp"
	"time"
)

// standingDetector tells a standing queue from a burst, for one priority. A queue stands
// when it is too long to serve in time, and some while later is no shorter. It
// also stands when most of those that wait in it give up before they have an answer.
type standingDetector struct {
	standing bool
	lastShed time.Duration
	emptied  time.Duration

	tooLong       bool
	tooLongAt     time.Duration
	tooLongLength int

	giveUpRate float64 // the share of recent waiters that did
	patience   median  // how long after their arrival
}

// burstHolds is that while, in typical holds.
const burstHolds = 5

func (b *Book) usualHold() time.Duration { return time.Duration(b.meanHold) }

func (b *Book) burstWindow() time.Duration {
	return min(cmp.Or(burstHolds*b.usualHold(), b.settings.QueueWait), b.settings.QueueWait)
}

// standingWait is the wait in a standing queue. It leaves a few waiters in hand, so
// that a freed slot does not idle.
func (b *Book) standingWait(l *level) time.Duration {
	usual := b.usualHold()
	wait := cmp.Or(usual/2+4*usual/time.Duration(max(b.used.Requests, 1)), b.settings.QueueWait/4)
	return min(wait, b.tolerableWait(l))
}

// tolerableWait is a wait that leaves time for an answer to clients like those that have given up: half of what
// they can spare. Streams and slow spells inflate the usual hold, so they are taken to spare a quarter of their time at least.
func (b *Book) tolerableWait(l *level) time.Duration {
	patience := time.Duration(l.patience)
	if patience == 0 {
		return b.settings.QueueWait
	}
	return max(patience-b.usualHold(), patience/4) / 2
}

const (
	// waitersRemembered is about how many make up giveUpRate.
	waitersRemembered = 16
	// mostGiveUp is the value of giveUpRate past which the wait is to blame.
	mostGiveUp = 0.5
)

// recordWaiterEnd takes the end of a request that had to wait.
func (b *Book) recordWaiterEnd(e *Entry, gaveUp bool, now time.Duration) {
	l := &b.queue.levels[e.Priority]
	switch lasted, typical := now-e.arrived, b.times.typical(e); {
	case !gaveUp:
		l.giveUpRate -= l.giveUpRate / waitersRemembered
	case typical > 0 && lasted > typical: // no shorter wait would have saved one that left sooner
		l.patience.add(lasted)
		if l.giveUpRate += (1 - l.giveUpRate) / waitersRemembered; l.giveUpRate > mostGiveUp {
			l.standing, l.lastShed, l.emptied = true, now, now
		}
	}
}

// beforeEnqueue runs before a waiter is added.
func (b *Book) beforeEnqueue(l *level, now time.Duration) {
	if l.all.Len() == 0 {
		l.tooLong = false
		l.standing = l.standing && now-l.emptied < b.burstWindow()/2
	}
	l.standing = l.standing && now-l.lastShed < b.settings.QueueWait
	if time.Duration(l.all.Len())*b.usualHold()/time.Duration(max(b.used.Requests, 1)) > b.settings.QueueWait {
		b.checkStanding(l, now)
	}
}

// checkStanding notes a sign that the level's queue is too long.
func (b *Book) checkStanding(l *level, now time.Duration) {
	switch length := l.all.Len(); {
	case !b.settings.ShedEarly || b.meanHold == 0:
	case l.tooLong && now-l.tooLongAt < b.burstWindow():
	case l.tooLong && 10*length >= 9*l.tooLongLength:
		l.standing, l.lastShed = true, now
	default:
		l.tooLong, l.tooLongAt, l.tooLongLength = true, now, length
	}
}

// shedStale clears standing queues of all but fresh waiters, and of a head that is
// gathering bytes, which would otherwise never get them.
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
