package ledger

import "time"

// Attention says how closely a request's caller should follow it. Seeing a response or a body costs the server a
// round trip, so it asks only when that matters.
type Attention uint8

// The degrees of attention.
const (
	Relaxed Attention = iota // assume that it is answered
	Sampled                  // see whether it is answered, as a sample of the rest
	Busy                     // see that, and whether its body stalls, since room is short or lately was
)

// attention is the state that decides which requests are followed.
type attention struct {
	busyUntil [NumPriorities]time.Duration
	sampled   time.Duration // when a request was last followed
	relaxed   int64         // admissions since then
}

const (
	// busyTime is how long a pool counts as busy after it was half full.
	busyTime = 2 * time.Second
	// sampleGap is the least time between samples, so that few requests pay for one.
	sampleGap = 25 * time.Millisecond
	// samplesPerLimit spaces samples by admissions too: one is due after a quarter of the limit. So few requests can
	// be abandoned unseen before a sample is abandoned as well.
	samplesPerLimit = 4
)

// attentionFor decides how closely to follow e, which has just been admitted and is already counted in the use. The
// pool is busy if e waited, if no answer has followed abandoned work, or if use is past half of e's ceiling or of
// its tenant's cap on slots.
func (b *Book) attentionFor(e *Entry, now time.Duration) Attention {
	a, s := &b.attention, &b.settings
	unanswered := b.abandoned.total.Requests > 0 && now-b.abandoned.lastKeptUp > b.minProbeGap()
	if e.waited || unanswered || 2*b.used.Requests > b.slotCeiling(e.Priority) || 2*b.used.Bytes > s.Ceilings[e.Priority].Bytes ||
		s.TenantCap.Requests > 0 && 2*e.tenant.used.Requests > s.TenantCap.Requests {
		a.busyUntil[e.Priority] = now + busyTime
	}
	a.relaxed++
	switch {
	case now < a.busyUntil[e.Priority]:
		a.sampled, a.relaxed = now, 0
		return Busy
	case samplesPerLimit*a.relaxed > s.Limit.Requests && now-a.sampled >= sampleGap:
		a.sampled, a.relaxed = now, 0
		return Sampled
	}
	return Relaxed
}

// bytesShort reports that e's first growth may well have to wait. That is so if the largest growth would not fit
// now, or if anyone waits for bytes. It is also so from half full, since others may grow first.
func (b *Book) bytesShort(e *Entry) bool {
	s := &b.settings
	used := b.used.Bytes
	return !s.Shadow && e.guessed == 0 && (2*used > s.Ceilings[e.Priority].Bytes || used > 0 && used+e.MayGrowTo > s.Limit.Bytes ||
		s.TenantCap.Bytes > 0 && 2*e.tenant.used.Bytes > s.TenantCap.Bytes || b.queue.wantsBytes())
}
