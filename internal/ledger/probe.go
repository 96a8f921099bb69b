package ledger

import "time"

// A pool that is full of abandoned work admits nobody, so it would never hear that the
// service is well. A probe lets one waiter in, in exchange for the oldest abandoned request.
// Probes thin out while they go unanswered, so that they add little to a service that is stuck.
type probes struct {
	nextProbe time.Duration
	// lastProbed had the last one. Priorities take turns, or a more important client that always leaves would get them all.
	lastProbed Priority
}

const (
	// probeGapFloor keeps a quick service from getting dozens of probes in its first bad second.
	probeGapFloor = 100 * time.Millisecond
	// harmlessWait is a wait that leaves nearly any client time for an answer.
	harmlessWait = 250 * time.Millisecond
	// probeBackoff is the time since the last evidence, over the gap to the next probe.
	probeBackoff = 4
)

// minProbeGap gives a healthy service the time to answer by itself.
func (b *Book) minProbeGap() time.Duration {
	return min(max(b.usualHold(), probeGapFloor), b.settings.Linger)
}

// probe reports whether it has admitted a waiter.
func (b *Book) probe(now time.Duration) bool {
	set := &b.abandoned
	if set.total.Requests == 0 || now < set.nextProbe {
		return false
	}
	var chosen *waiter
	keptOut := 0
	for i := range Priority(NumPriorities) {
		if w := b.probeCandidate((set.lastProbed+1+i)%NumPriorities, now); w != nil {
			if keptOut++; chosen == nil {
				chosen = w
			}
		}
	}
	if chosen == nil {
		set.nextProbe = now + b.minProbeGap()
		return false
	}
	// Each priority that is kept out has a turn in every Linger.
	set.lastProbed = chosen.entry.Priority
	set.nextProbe = now + min(max((now-set.lastKeptUp)/probeBackoff, b.minProbeGap()), b.settings.Linger/time.Duration(keptOut))

	slots, bytes := b.used.Requests, max(b.used.Bytes, b.settings.Limit.Bytes)
	for _, work := range set.all {
		if b.used.Bytes+chosen.need.Bytes > bytes && work.entry.held.Bytes > 0 && now >= work.bytesUntil {
			b.freeAbandoned(work, now)
		}
	}
	// Those may have had no slots left to give.
	for _, work := range set.all {
		if b.used.Requests < slots {
			break
		}
		b.freeAbandoned(work, now)
	}
	b.removeFreed()
	chosen.entry.probe = true
	b.decide(chosen, nil)
	b.grant(chosen, now)
	return true
}

// probeCandidate chooses among a priority's waiters that only abandoned work keeps out. The probe
// is wasted if its client leaves too. So it takes one that has most of its time left, and
// of those the oldest, which has shown that it does not leave at once.
func (b *Book) probeCandidate(p Priority, now time.Duration) (chosen *waiter) {
	retained := int64(0) // abandoned bytes that no probe may free yet
	for _, l := range b.abandoned.all {
		if now < l.bytesUntil {
			retained += l.entry.held.Bytes
		}
	}
	for _, w := range b.queue.topUps {
		if w.entry.Priority == p && b.keptOutByAbandoned(w, retained) {
			return w
		}
	}
	l := &b.queue.levels[p]
	fresh := max(b.standingWait(l)+b.usualHold(), harmlessWait)
	if l.giveUpRate > mostGiveUp {
		fresh = min(fresh, b.tolerableWait(l))
	}
	for at := l.all.Back(); at != nil && (chosen == nil || now-waiterAt(at).since <= fresh); at = at.Prev() {
		if w := waiterAt(at); b.keptOutByAbandoned(w, retained) {
			chosen = w
		}
	}
	return chosen
}

// keptOutByAbandoned reports a waiter that does not fit, and would if abandoned work were not counted.
func (b *Book) keptOutByAbandoned(w *waiter, retained int64) bool {
	s, e := &b.settings, w.entry
	live, tenantLive := b.used.Minus(b.abandoned.total), e.tenant.used.Minus(e.tenant.abandoned)
	under := func(used, most int64) bool { return most == 0 || used < most }
	return (b.lacksSlot(w) || b.lacksBytes(w)) &&
		(w.need.Requests == 0 || live.Requests < b.slotCeiling(e.Priority) && under(tenantLive.Requests, s.TenantCap.Requests)) &&
		(w.need.Bytes == 0 || live.Bytes+retained+w.need.Bytes <= s.Limit.Bytes &&
			live.Bytes-e.held.Bytes < s.Ceilings[e.Priority].Bytes && under(tenantLive.Bytes-e.held.Bytes, s.TenantCap.Bytes))
}
