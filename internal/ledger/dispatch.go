package ledger

import "time"

// dispatch admits every waiter that may go, and breaks a deadlock among the rest.
func (b *Book) dispatch(now time.Duration) {
	for !b.queue.empty() {
		if w := b.next(); w != nil {
			b.decide(w, nil)
			b.grant(w, now)
		} else if b.deadlocked() {
			b.shed(b.queue.stuck.first(), Deadlock)
		} else {
			return
		}
	}
}

// next finds the first waiter that fits and has nobody ahead of it short of what it
// needs. Only bytes need tracking: ceilings fall with priority, so whoever stands
// behind a waiter that lacks a slot lacks one too.
func (b *Book) next() *waiter {
	short := b.queue.topUps.first() // the first that is short of bytes
	if short != nil && !b.lacksBytes(short) {
		return short
	}
	for p := range b.queue.levels {
		l := &b.queue.levels[p]
		if l.all.Len() == 0 {
			continue
		}
		best := l.head(slotOnly)
		if best != nil && b.lacksSlot(best) {
			best = nil
		}
		first, second := inOrder(l.head(slotAndBytes), l.head(firstBytes))
		for _, w := range [...]*waiter{first, second} {
			switch {
			case w == nil || short != nil:
			case b.lacksBytes(w):
				short = w
			case !b.lacksSlot(w):
				best, _ = inOrder(best, w)
			}
		}
		if best != nil {
			return best
		}
	}
	return nil
}

// deadlocked reports that nobody who holds bytes can finish without more, and that
// no higher limit is coming to help.
func (b *Book) deadlocked() bool {
	return b.holders > 0 && b.queue.stuck.Len() == b.holders &&
		b.used.Bytes+b.queue.topUps.first().need.Bytes > b.settings.Max.Bytes
}

func (b *Book) lacksSlot(w *waiter) bool {
	s := &b.settings
	return w.need.Requests > 0 && b.used.Requests >= min(s.Ceilings[w.entry.Priority].Requests, s.Limit.Requests)
}

func (b *Book) lacksBytes(w *waiter) bool {
	s := &b.settings
	return w.need.Bytes > 0 && (b.used.Bytes+w.need.Bytes > s.Limit.Bytes ||
		w.lane != topUp && b.used.Bytes >= s.Ceilings[w.entry.Priority].Bytes)
}
