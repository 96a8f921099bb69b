package ledger

import "time"

// SetStalled says whether e's body has stopped coming. A stalled entry is left alone
// until another request lacks bytes, and is then put in Evicted for its caller to end.
func (b *Book) SetStalled(e *Entry, stalled bool, now time.Duration) {
	if !stalled {
		b.unstall(e)
	} else if e.inStalled == nil && e.evicting == 0 && e.held.Bytes > 0 {
		e.inStalled = b.stalled.PushBack(e)
	}
	b.dispatch(now)
}

func (b *Book) unstall(e *Entry) {
	if e.inStalled != nil {
		b.stalled.Remove(e.inStalled)
	}
	b.evicting -= e.evicting
	e.inStalled, e.evicting = nil, 0
}

// evictFor picks no more stalled entries than it takes for w to fit, the longest stalled first.
func (b *Book) evictFor(w *waiter) {
	for b.stalled.Len() > 0 && !b.bytesFit(w, b.used.Bytes-b.evicting) {
		e := b.stalled.Front().Value.(*Entry)
		b.unstall(e)
		e.evicting = e.held.Bytes
		b.evicting += e.evicting
		b.Evicted = append(b.Evicted, e)
	}
}
