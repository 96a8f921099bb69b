package ledger

import (
	"slices"
	"time"
)

// SetStalled says whether e's body has stopped coming. A stalled entry is left alone
// until another request lacks room, and is then put in Evicted for its caller to end.
func (b *Book) SetStalled(e *Entry, stalled bool, now time.Duration) {
	if !stalled {
		b.unstall(e)
	} else if e.inStalled == nil && e.evicting == (Amount{}) && e.held.Requests > 0 && !e.Waiting() {
		e.inStalled = b.stalled.PushBack(e)
	}
	b.dispatch(now)
}

func (b *Book) unstall(e *Entry) {
	if e.inStalled != nil {
		b.stalled.Remove(e.inStalled)
	}
	b.evicting = b.evicting.Minus(e.evicting)
	e.inStalled, e.evicting = nil, Amount{}
}

// evictFor picks no more stalled entries than it takes for w to fit, the longest stalled
// first, and none if they would not be enough. A more important one gives way only if
// the pool itself is full, and not merely past w's threshold.
func (b *Book) evictFor(w *waiter) {
	if w == nil || b.stalled.Len() == 0 {
		return
	}
	used, p := b.used.Minus(b.evicting), w.entry.Priority
	lacks := func() (slot, bytes bool) {
		return w.need.Requests > 0 && used.Requests >= b.slotCeiling(p), w.need.Bytes > 0 && !b.bytesFit(w, used.Bytes)
	}
	with := b.used.Plus(w.need)
	full := w.need.Requests > 0 && with.Requests > b.settings.Limit.Requests || w.need.Bytes > 0 && with.Bytes > b.settings.Limit.Bytes
	var chosen []*Entry
	for at := b.stalled.Front(); at != nil; at = at.Next() {
		e := at.Value.(*Entry)
		if slot, bytes := lacks(); (slot || bytes && e.held.Bytes > 0) && (full || e.Priority >= p) {
			chosen, used = append(chosen, e), used.Minus(e.held)
		}
	}
	if slot, bytes := lacks(); slot || bytes {
		return
	}
	for _, e := range slices.Backward(chosen) {
		// A later one may have made enough room without this one.
		used = used.Plus(e.held)
		if slot, bytes := lacks(); !slot && !bytes {
			continue
		}
		used = used.Minus(e.held)
		b.unstall(e)
		e.evicting, e.evictedFor = e.held, b.obstacleNow(w).resource
		b.evicting = b.evicting.Plus(e.evicting)
		b.Evicted = append(b.Evicted, e)
	}
}

// firstForSlot is the first waiter that a slot could let in. That leaves out short, which
// lacks bytes, and the bodies behind it.
func (b *Book) firstForSlot(short *waiter) *waiter {
	for p := range b.queue.levels {
		l := &b.queue.levels[p]
		body := l.head(slotAndBytes)
		if body != nil && short != nil && !l.ahead(body, short) {
			body = nil
		}
		if w, _ := l.inOrder(l.head(slotOnly), body); w != nil {
			return w
		}
	}
	return nil
}
