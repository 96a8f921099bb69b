package ledger

import (
	"cmp"
	"slices"
	"time"

	"plimsoll/internal/ledger/capacity"
)

// Most services finish a request whose client has left. So an abandoned request keeps its
// room until there is reason to think that the service is done with it:
//
//   - a good answer to a request that was delivered later, unless it was too quick to prove anything;
//   - a probe, when abandoned work keeps a waiter out and no such answer comes (see probe.go);
//   - Settings.Linger passing, while nobody lacks room.

// AbandonedWork is what an abandoned request holds.
type AbandonedWork struct {
	entry       Entry
	abandonedAt time.Duration // when its client did
	// minAnswerTime is the least that an answer must have taken to count as evidence.
	minAnswerTime time.Duration
	// bytesUntil is how long a large body stays, whatever the evidence. A service that is
	// short of memory need not be slow.
	bytesUntil time.Duration
}

// abandonedSet is a pool's abandoned work.
type abandonedSet struct {
	all   []*AbandonedWork // in order of delivery
	total Amount
	// due is the soonest that time alone may free one, or 0 if there is none.
	due time.Duration
	// lastKeptUp is the last time that the service was seen to keep up, and lacked the last that a request waited.
	lastKeptUp, lastWait time.Duration
	probes
}

// quietPeriod is how long after the last wait it is taken that nobody lacks room.
const quietPeriod = time.Second

// Abandon ends a request that has had no answer. If the service may still be working on
// it, what it held passes to the AbandonedWork that is returned.
func (b *Book) Abandon(e *Entry, now time.Duration) *AbandonedWork {
	if b.Cancel(e, now); e.held.Requests == 0 {
		return nil
	}
	e.outcome = capacity.Abandoned
	// What only shadow mode let in would not have been there to keep.
	if e.stage != working || b.settings.Linger == 0 || e.Shadowed != nil && b.settings.Shadow {
		b.Release(e, now)
		return nil
	}
	work := &AbandonedWork{abandonedAt: now, minAnswerTime: b.times.minAnswerTime(e, now-e.arrived)}
	if large := e.held.Bytes > b.settings.Max.Bytes/b.settings.Max.Requests; large {
		work.bytesUntil = now + b.times.bodyTimeLeft(e.held.Bytes, now-e.delivered, b.settings.Linger)
	}
	b.finish(e, now)
	b.observer.Demanded(e.Priority, Amount{}.Minus(e.held))
	work.entry, e.held = *e, Amount{}
	work.entry.Waker = nil // which would keep the whole exchange
	b.addAbandoned(work, now)
	b.dispatch(now)
	return work
}

func (b *Book) addAbandoned(work *AbandonedWork, now time.Duration) {
	set, e := &b.abandoned, &work.entry
	if set.total.Requests == 0 && !e.probe {
		set.lastKeptUp, set.nextProbe = max(set.lastKeptUp, e.delivered), now+b.minProbeGap()
	}
	i, _ := slices.BinarySearchFunc(set.all, e.delivered, func(x *AbandonedWork, t time.Duration) int { return cmp.Compare(x.entry.delivered, t) })
	set.all = slices.Insert(set.all, i, work)
	set.total, e.tenant.abandoned = set.total.Plus(e.held), e.tenant.abandoned.Plus(e.held)
	set.dueBy(now + b.settings.Linger)
	b.observer.Used(b.reportedUse(), b.used, Amount{})
}

func (set *abandonedSet) dueBy(at time.Duration) { set.due = min(cmp.Or(set.due, at), at) }

// freeOnAnswer frees the work that the answer to e shows to be over. A quick one counts
// only after Linger, and only if it is surely the service's.
func (b *Book) freeOnAnswer(e *Entry, fromService bool, now time.Duration) {
	set, took := &b.abandoned, now-e.delivered
	before := set.total
	keepsUp := before.Requests == 0
	for _, work := range set.all {
		if work.entry.delivered >= e.delivered {
			break
		}
		if keepsUp = keepsUp || took >= work.minAnswerTime; took >= work.minAnswerTime || fromService && now-work.abandonedAt >= b.settings.Linger {
			b.freeAbandoned(work, now)
		}
	}
	if keepsUp {
		set.lastKeptUp, set.nextProbe = now, now+b.minProbeGap()
	}
	if set.total != before {
		b.removeFreed()
		b.dispatch(now)
	}
}

// freeAbandoned frees the slot, and the bytes unless they must stay longer. The caller sweeps.
func (b *Book) freeAbandoned(work *AbandonedWork, now time.Duration) {
	set, e := &b.abandoned, &work.entry
	freed := e.held
	if now < work.bytesUntil {
		freed.Bytes = 0
		set.dueBy(work.bytesUntil)
	}
	if freed == (Amount{}) {
		return
	}
	set.total, e.tenant.abandoned = set.total.Minus(freed), e.tenant.abandoned.Minus(freed)
	b.changeUse(e, Amount{}.Minus(freed))
	b.forgetIfIdle(e.tenant)
}

func (b *Book) removeFreed() {
	set := &b.abandoned
	if set.all = slices.DeleteFunc(set.all, func(work *AbandonedWork) bool { return work.entry.held == Amount{} }); len(set.all) == 0 {
		set.due = 0
	}
}

// ReleaseAbandoned frees a AbandonedWork whose request turns out to have been answered. It is safe to call late.
func (b *Book) ReleaseAbandoned(work *AbandonedWork, now time.Duration) {
	work.bytesUntil = 0
	b.freeAbandoned(work, now)
	b.removeFreed()
	b.dispatch(now)
}

// Due is when Tick must next be called, or 0 for no need.
func (b *Book) Due() time.Duration {
	set := &b.abandoned
	if set.total.Requests > 0 && !b.queue.empty() {
		return min(set.due, set.nextProbe)
	}
	return set.due
}

// Tick does what the passing of time calls for.
func (b *Book) Tick(now time.Duration) {
	b.expireAbandoned(now)
	b.dispatch(now)
}

func (b *Book) expireAbandoned(now time.Duration) {
	set, linger := &b.abandoned, b.settings.Linger
	if !b.queue.empty() {
		set.lastWait = now
	}
	set.due, set.nextProbe = 0, min(set.nextProbe, now+linger) // which a reload may have lowered
	for _, work := range set.all {
		work.bytesUntil = min(work.bytesUntil, work.abandonedAt+linger)
		if expires := max(work.abandonedAt+linger, set.lastWait+min(quietPeriod, linger)); work.entry.held.Requests == 0 || now >= expires {
			b.freeAbandoned(work, now)
		} else {
			set.dueBy(expires)
		}
	}
	b.removeFreed()
}

// reportedUse is the use as the gauges give it. Shadow mode shows true demand, so it leaves abandoned work out.
func (b *Book) reportedUse() Amount {
	if b.settings.Shadow {
		return b.used.Minus(b.abandoned.total)
	}
	return b.used
}
