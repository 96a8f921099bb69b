package ledger

import "time"

// probes is the schedule of probes. A pool that is full of abandoned work admits nobody, so it would never learn
// that the service is well. A probe lets one waiter in, in exchange for the oldest abandoned request. Probes become
// rarer while they go unanswered, so that they add little to a service that is stuck.
type probes struct {
	nextProbe time.Duration
	// lastProbed is the priority of the last probe. Priorities take turns, or
	// a more important client that always leaves would get them all.
	lastProbed Priority
}

const (
	// probeGapFloor keeps a quick service from getting dozens of probes in its first bad second.
	probeGapFloor = 100 * time.Millisecond
	// harmlessWait is a wait that leaves nearly any client time for an answer.
	harmlessWait = 250 * time.Millisecond
	// probeBackoff makes the gap to the next probe a quarter of the time since the service last kept up.
	probeBackoff = 4
)

// minProbeGap is the least time before a probe. It gives a healthy service the time to answer by itself.
func (b *Book) minProbeGap() time.Duration {
	return min(max(b.usualHold(), probeGapFloor), b.settings.Linger)
}

// probe admits a waiter in place of abandoned work, if a probe is due. It reports whether it did.
func (b *Book) probe(now time.Duration) bool {
	set := &b.abandoned
	if set.total.Requests == 0 || now < set.nextProbe {
		return false
	}
	var chosen *waiter
	keptOut := 0
	for i := range Priority(NumPriorities) {
		if w := b.probeCandidate((set.lastProbed+1+i)%NumPriorities, now); w != nil {
			keptOut++
			if chosen == nil {
				chosen = w
			}
		}
	}
	if chosen == nil {
		set.nextProbe = now + b.minProbeGap()
		return false
	}
	// The gap is capped so that each priority that is kept out has a turn in every Linger.
	set.lastProbed = chosen.entry.Priority
	set.nextProbe = now + min(max((now-set.lastKeptUp)/probeBackoff, b.minProbeGap()), b.settings.Linger/time.Duration(keptOut))

	// Free the oldest bodies until the bytes of the probe fit.
	slots, bytes := b.used.Requests, max(b.used.Bytes, b.settings.Limit.Bytes)
	for _, work := range set.all {
		if b.used.Bytes+chosen.need.Bytes > bytes && work.entry.held.Bytes > 0 && now >= work.bytesUntil {
			b.freeAbandoned(work, now)
		}
	}
	// Free one slot too, unless that has just happened. A large body may have held only bytes.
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

// probeCandidate chooses among a priority's waiters that only abandoned work keeps out. A top-up goes first.
// Otherwise, the probe is wasted if its client leaves too, so it takes a waiter that has most of its time left. Of
// those it takes the oldest, which has shown that it does not leave at once. If all have waited long, it takes the
// newest.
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

// keptOutByAbandoned reports a waiter that does not fit, and would if abandoned work were not counted. Retained is
// the abandoned bytes that must be counted all the same.
func (b *Book) keptOutByAbandoned(w *waiter, retained int64) bool {
	s, e := &b.settings, w.entry
	live, tenantLive := b.used.Minus(b.abandoned.total), e.tenant.used.Minus(e.tenant.abandoned)
	under := func(used, most int64) bool { return most == 0 || used < most }
	return (b.lacksSlot(w) || b.lacksBytes(w)) &&
		(w.need.Requests == 0 || live.Requests < b.slotCeiling(e.Priority) && under(tenantLive.Requests, s.TenantCap.Requests)) &&
		(w.need.Bytes == 0 || live.Bytes+retained+w.need.Bytes <= s.Limit.Bytes &&
			live.Bytes-e.held.Bytes < s.Ceilings[e.Priority].Bytes && under(tenantLive.Bytes-e.held.Bytes, s.TenantCap.Bytes))
}
