package ledger

import "time"

// Attention says how closely a request's caller should follow it, where that has a price.
type Attention uint8

// The degrees.
const (
	Relaxed Attention = iota
	Sampled           // see whether it is answered, as one of the few that keep the pool informed
	Busy              // see that, and whether its body stalls, since room is short or lately was
)

// attention keeps the price low while a pool has room to spare.
type attention struct {
	busyUntil [NumPriorities]time.Duration
	sampled   time.Duration // when a request was last followed
	relaxed   int64         // admissions since then
}

const (
	// busyTime is how long a pool counts as busy after it was half full.
	busyTime = 2 * time.Second
	// A sample needs both this time, and a quarter of the limit in admissions. So few requests
	// pay for one, and few can be abandoned unseen before a sample is too.
	sampleGap = 25 * time.Millisecond
)

// attentionFor runs as e is admitted, and counts it in the use.
func (b *Book) attentionFor(e *Entry, now time.Duration) Attention {
	a, s := &b.attention, &b.settings
	unanswered := b.abandoned.total.Requests > 0 && now-b.abandoned.lastKeptUp > b.minProbeGap()
	if e.waited || unanswered || 2*b.used.Requests > b.slotCeiling(e.Priority) || 2*b.used.Bytes > s.Ceilings[e.Priority].Bytes ||
		s.TenantCap.Requests > 0 && 2*e.tenant.used.Requests > s.TenantCap.Requests {
		a.busyUntil[e.Priority] = now + busyTime
	}
	switch a.relaxed++; {
	case now < a.busyUntil[e.Priority]:
		a.sampled, a.relaxed = now, 0
		return Busy
	case 4*a.relaxed > s.Limit.Requests && now-a.sampled >= sampleGap:
		a.sampled, a.relaxed = now, 0
		return Sampled
	}
	return Relaxed
}

// bytesShort is true if e's largest growth would not fit now, and also from half full, since others may grow first.
func (b *Book) bytesShort(e *Entry) bool {
	s := &b.settings
	used := b.used.Bytes
	return !s.Shadow && e.guessed == 0 && (2*used > s.Ceilings[e.Priority].Bytes || used > 0 && used+e.MayGrowTo > s.Limit.Bytes ||
		s.TenantCap.Bytes > 0 && 2*e.tenant.used.Bytes > s.TenantCap.Bytes || b.queue.wantsBytes())
}
