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
//   - a good answer to a request that was delivered later, unless it was quick enough to have come from a cache;
//   - a probe, when abandoned work keeps a waiter out and no such answer comes (see probe.go);
//   - Settings.Linger passing, while nobody lacks room.

// AbandonedWork is what an abandoned request holds.
type AbandonedWork struct {
	entry       Entry
	abandonedAt time.Duration
	// minAnswerTime is how long a later request must have taken, for its answer to show that this one is over.
	minAnswerTime time.Duration
	// bytesUntil is the time until which a large body keeps its bytes, even once its slot is freed. A service can be
	// short of memory and still answer quickly, so answers prove nothing about bytes.
	bytesUntil time.Duration
}

// abandonedSet is a pool's abandoned work.
type abandonedSet struct {
	all   []*AbandonedWork // in order of delivery
	total Amount
	// due is the soonest that time alone may free one, or 0 if there is none.
	due time.Duration
	// lastKeptUp is the last time that an answer showed the service to be keeping up, and lastWait is the last time
	// that a request was waiting.
	lastKeptUp, lastWait time.Duration
	probes
}

// quietPeriod is how long the queue must have been empty, for time alone to free abandoned work.
const quietPeriod = time.Second

// Abandon ends a request that has had no answer. If the service may still be working on
// it, what it held passes to the AbandonedWork that is returned.
func (b *Book) Abandon(e *Entry, now time.Duration) *AbandonedWork {
	b.Cancel(e, now)
	if e.held.Requests == 0 {
		return nil
	}
	e.outcome = capacity.Abandoned
	// Only a request that the service has whole and has not answered leaves work behind. One that
	// only shadow mode let in leaves none, since enforcement would have refused it.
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
	work.entry.Waker = nil // or the whole exchange would stay in memory
	b.addAbandoned(work, now)
	b.dispatch(now)
	return work
}

func (b *Book) addAbandoned(work *AbandonedWork, now time.Duration) {
	set, e := &b.abandoned, &work.entry
	// The first abandoned request starts the schedule of probes. An abandoned probe does not restart it, so the gaps
	// go on growing.
	if set.total.Requests == 0 && !e.probe {
		set.lastKeptUp, set.nextProbe = max(set.lastKeptUp, e.delivered), now+b.minProbeGap()
	}
	i, _ := slices.BinarySearchFunc(set.all, e.delivered, func(x *AbandonedWork, t time.Duration) int { return cmp.Compare(x.entry.delivered, t) })
	set.all = slices.Insert(set.all, i, work)
	set.total, e.tenant.abandoned = set.total.Plus(e.held), e.tenant.abandoned.Plus(e.held)
	set.dueBy(now + b.settings.Linger)
	b.observer.Used(b.reportedUse(), b.used, Amount{})
}

// dueBy brings the next Tick forward to that time, unless it is due sooner.
func (set *abandonedSet) dueBy(at time.Duration) { set.due = min(cmp.Or(set.due, at), at) }

// freeOnAnswer frees the abandoned work that was delivered before e, which has just been answered. An unusually
// quick answer counts only after Linger, and only if it is surely from the service and not the proxy.
func (b *Book) freeOnAnswer(e *Entry, fromService bool, now time.Duration) {
	set, took := &b.abandoned, now-e.delivered
	before := set.total
	keepsUp := before.Requests == 0
	for _, work := range set.all {
		if work.entry.delivered >= e.delivered {
			break
		}
		slowEnough := took >= work.minAnswerTime
		keepsUp = keepsUp || slowEnough
		if slowEnough || fromService && now-work.abandonedAt >= b.settings.Linger {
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

// freeAbandoned frees the slot, and the bytes unless they must stay longer. The caller must then call removeFreed.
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
	set.all = slices.DeleteFunc(set.all, func(work *AbandonedWork) bool { return work.entry.held == Amount{} })
	if len(set.all) == 0 {
		set.due = 0
	}
}

// ReleaseAbandoned frees abandoned work whose request turns out to have been answered. It is safe to call late.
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

// Tick frees the abandoned work that has expired, and sends a probe if one is due.
func (b *Book) Tick(now time.Duration) {
	b.expireAbandoned(now)
	b.dispatch(now)
}

func (b *Book) expireAbandoned(now time.Duration) {
	set, linger := &b.abandoned, b.settings.Linger
	if !b.queue.empty() {
		set.lastWait = now
	}
	set.due, set.nextProbe = 0, min(set.nextProbe, now+linger) // a reload may have lowered Linger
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
