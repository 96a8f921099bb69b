package ledger

import (
	"math/bits"
	"time"
)

// finishTimes is, for each size of body within a factor of four, how long the
// service has lately taken to answer, at the most.
type finishTimes [33]time.Duration

func (f *finishTimes) of(bytes int64) *time.Duration { return &f[bits.Len64(uint64(bytes))/2] }

// note follows a rise at once and a fall slowly.
func (f *finishTimes) note(bytes int64, took time.Duration) {
	usual := f.of(bytes)
	*usual = max(took, *usual-(*usual-took)/100)
}

// Abandon frees the slot of a request whose client left before the service answered.
// The service may still hold the body, so the bytes stay for the time returned, which
// is at most longest. Release ends that, and is needed even after no time.
func (b *Book) Abandon(e *Entry, longest, now time.Duration) (linger time.Duration) {
	b.Cancel(e, now)
	if e.held.Requests == 0 {
		return 0
	}
	usual, took := *b.finish.of(e.held.Bytes), now-e.delivered
	switch linger = usual + usual/4 - took; {
	case e.stage != working || e.held.Bytes == 0:
		linger = 0
	case usual == 0:
		linger = longest
	case linger <= 0:
		linger = took // overdue, so the service is slower than it was
	}
	e.outcome = abandoned
	b.freeSlot(e, now)
	b.dispatch(now)
	return min(linger, longest)
}
