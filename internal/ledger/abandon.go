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
	entry Entry
	left  time.Duration // when its client did
	// telling is the least that an answer must have taken to count as evidence.
	telling time.Duration
	// bytesUntil is how long a large body stays, whatever the evidence. A service that is
	// short of memory need not be slow.
	bytesUntil time.Duration
}

// leftovers is a pool's abandoned work.
type leftovers struct {
	all   []*AbandonedWork // in order of delivery
	total Amount
	// due is the soonest that time alone may free one, or 0 if there is none.
	due time.Duration
	// evidenced is the last time that the service was seen to keep up, and lacked the last that a request waited.
	evidenced, lacked time.Duration
	probes
}

// lull is how long after the last wait it is taken that nobody lacks room.
const lull = time.Second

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
	l := &AbandonedWork{left: now, telling: b.times.telling(e, now-e.arrived)}
	if heavy := e.held.Bytes > b.settings.Max.Bytes/b.settings.Max.Requests; heavy {
		l.bytesUntil = now + b.times.bodyTimeLeft(e.held.Bytes, now-e.delivered, b.settings.Linger)
	}
	b.finish(e, now)
	b.observer.Demanded(e.Priority, Amount{}.Minus(e.held))
	l.entry, e.held = *e, Amount{}
	l.entry.Waker = nil // which would keep the whole exchange
	b.keep(l, now)
	b.dispatch(now)
	return l
}

func (b *Book) keep(l *AbandonedWork, now time.Duration) {
	o, e := &b.leftovers, &l.entry
	if o.total.Requests == 0 && !e.probe {
		o.evidenced, o.nextProbe = max(o.evidenced, e.delivered), now+b.soonestProbe()
	}
	i, _ := slices.BinarySearchFunc(o.all, e.delivered, func(x *AbandonedWork, t time.Duration) int { return cmp.Compare(x.entry.delivered, t) })
	o.all = slices.Insert(o.all, i, l)
	o.total, e.tenant.leftover = o.total.Plus(e.held), e.tenant.leftover.Plus(e.held)
	o.dueBy(now + b.settings.Linger)
	b.observer.Used(b.shown(), b.used, Amount{})
}

func (o *leftovers) dueBy(at time.Duration) { o.due = min(cmp.Or(o.due, at), at) }

// takeEvidence frees the work that the answer to e shows to be over. A quick one counts
// only after Linger, and only if it is surely the service's.
func (b *Book) takeEvidence(e *Entry, fromService bool, now time.Duration) {
	o, took := &b.leftovers, now-e.delivered
	before := o.total
	keepsUp := before.Requests == 0
	for _, l := range o.all {
		if l.entry.delivered >= e.delivered {
			break
		}
		if keepsUp = keepsUp || took >= l.telling; took >= l.telling || fromService && now-l.left >= b.settings.Linger {
			b.giveBack(l, now)
		}
	}
	if keepsUp {
		o.evidenced, o.nextProbe = now, now+b.soonestProbe()
	}
	if o.total != before {
		b.sweep()
		b.dispatch(now)
	}
}

// giveBack frees the slot, and the bytes unless they must stay longer. The caller sweeps.
func (b *Book) giveBack(l *AbandonedWork, now time.Duration) {
	o, e := &b.leftovers, &l.entry
	freed := e.held
	if now < l.bytesUntil {
		freed.Bytes = 0
		o.dueBy(l.bytesUntil)
	}
	if freed == (Amount{}) {
		return
	}
	o.total, e.tenant.leftover = o.total.Minus(freed), e.tenant.leftover.Minus(freed)
	b.use(e, Amount{}.Minus(freed))
	b.forgetIfIdle(e.tenant)
}

func (b *Book) sweep() {
	o := &b.leftovers
	if o.all = slices.DeleteFunc(o.all, func(l *AbandonedWork) bool { return l.entry.held == Amount{} }); len(o.all) == 0 {
		o.due = 0
	}
}

// ReleaseAbandoned frees a AbandonedWork whose request turns out to have been answered. It is safe to call late.
func (b *Book) ReleaseAbandoned(l *AbandonedWork, now time.Duration) {
	l.bytesUntil = 0
	b.giveBack(l, now)
	b.sweep()
	b.dispatch(now)
}

// Due is when Tick must next be called, or 0 for no need.
func (b *Book) Due() time.Duration {
	o := &b.leftovers
	if o.total.Requests > 0 && !b.queue.empty() {
		return min(o.due, o.nextProbe)
	}
	return o.due
}

// Tick does what the passing of time calls for.
func (b *Book) Tick(now time.Duration) {
	b.expireLeftovers(now)
	b.dispatch(now)
}

func (b *Book) expireLeftovers(now time.Duration) {
	o, linger := &b.leftovers, b.settings.Linger
	if !b.queue.empty() {
		o.lacked = now
	}
	o.due, o.nextProbe = 0, min(o.nextProbe, now+linger) // which a reload may have lowered
	for _, l := range o.all {
		l.bytesUntil = min(l.bytesUntil, l.left+linger)
		if expires := max(l.left+linger, o.lacked+min(lull, linger)); l.entry.held.Requests == 0 || now >= expires {
			b.giveBack(l, now)
		} else {
			o.dueBy(expires)
		}
	}
	b.sweep()
}

// shown is the use as the gauges give it. Shadow mode shows true demand, so it leaves abandoned work out.
func (b *Book) shown() Amount {
	if b.settings.Shadow {
		return b.used.Minus(b.leftovers.total)
	}
	return b.used
}
