package ledger

import "time"

// A pool that is full of abandoned work admits nobody, so it would never hear that the
// service is well. A probe lets one waiter in, in exchange for the oldest abandoned request.
// Probes thin out while they go unanswered, so that they add little to a service that is stuck.
type probes struct {
	nextProbe time.Duration
	// probed had the last one. Priorities take turns, or a more important client that always leaves would get them all.
	probed Priority
}

const (
	// shortestProbeGap keeps a quick service from getting dozens of probes in its first bad second.
	shortestProbeGap = 100 * time.Millisecond
	// freshProbe is a wait that leaves nearly any client time for an answer.
	freshProbe = 250 * time.Millisecond
	// probeBackoff is the time since the last evidence, over the gap to the next probe.
	probeBackoff = 4
)

// soonestProbe gives a healthy service the time to answer by itself.
func (b *Book) soonestProbe() time.Duration {
	return min(max(b.usualHold(), shortestProbeGap), b.settings.Linger)
}

// probe reports whether it has admitted a waiter.
func (b *Book) probe(now time.Duration) bool {
	o := &b.leftovers
	if o.total.Requests == 0 || now < o.nextProbe {
		return false
	}
	var chosen *waiter
	keptOut := 0
	for i := range Priority(NumPriorities) {
		if w := b.probeFrom((o.probed+1+i)%NumPriorities, now); w != nil {
			if keptOut++; chosen == nil {
				chosen = w
			}
		}
	}
	if chosen == nil {
		o.nextProbe = now + b.soonestProbe()
		return false
	}
	// Each priority that is kept out has a turn in every Linger.
	o.probed = chosen.entry.Priority
	o.nextProbe = now + min(max((now-o.evidenced)/probeBackoff, b.soonestProbe()), b.settings.Linger/time.Duration(keptOut))

	slots, bytes := b.used.Requests, max(b.used.Bytes, b.settings.Limit.Bytes)
	for _, l := range o.all {
		if b.used.Bytes+chosen.need.Bytes > bytes && l.entry.held.Bytes > 0 && now >= l.bytesUntil {
			b.giveBack(l, now)
		}
	}
	// Those may have had no slots left to give.
	for _, l := range o.all {
		if b.used.Requests < slots {
			break
		}
		b.giveBack(l, now)
	}
	b.sweep()
	chosen.entry.probe = true
	b.decide(chosen, nil)
	b.grant(chosen, now)
	return true
}

// probeFrom chooses among a priority's waiters that only abandoned work keeps out. The probe
// is wasted if its client leaves too. So it takes one that has most of its time left, and
// of those the oldest, which has shown that it does not leave at once.
func (b *Book) probeFrom(p Priority, now time.Duration) (chosen *waiter) {
	pinned := int64(0) // abandoned bytes that no probe may free yet
	for _, l := range b.leftovers.all {
		if now < l.bytesUntil {
			pinned += l.entry.held.Bytes
		}
	}
	for _, w := range b.queue.topUps {
		if w.entry.Priority == p && b.fitsWithoutLeftovers(w, pinned) {
			return w
		}
	}
	l := &b.queue.levels[p]
	fresh := max(b.freshWait(l)+b.usualHold(), freshProbe)
	if l.gaveUp > mostGiveUp {
		fresh = min(fresh, b.survivable(l))
	}
	for at := l.all.Back(); at != nil && (chosen == nil || now-waiterAt(at).since <= fresh); at = at.Prev() {
		if w := waiterAt(at); b.fitsWithoutLeftovers(w, pinned) {
			chosen = w
		}
	}
	return chosen
}

// fitsWithoutLeftovers reports a waiter that does not fit, and would if abandoned work were not counted.
func (b *Book) fitsWithoutLeftovers(w *waiter, pinned int64) bool {
	s, e := &b.settings, w.entry
	live, tenants := b.used.Minus(b.leftovers.total), e.tenant.used.Minus(e.tenant.leftover)
	under := func(used, most int64) bool { return most == 0 || used < most }
	return (b.lacksSlot(w) || b.lacksBytes(w)) &&
		(w.need.Requests == 0 || live.Requests < b.slotCeiling(e.Priority) && under(tenants.Requests, s.TenantCap.Requests)) &&
		(w.need.Bytes == 0 || live.Bytes+pinned+w.need.Bytes <= s.Limit.Bytes &&
			live.Bytes-e.held.Bytes < s.Ceilings[e.Priority].Bytes && under(tenants.Bytes-e.held.Bytes, s.TenantCap.Bytes))
}
