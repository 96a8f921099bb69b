package ledger

import (
	"slices"
	"time"
)

// dispatch admits every waiter that fits. For those that do not, it breaks a deadlock, sends a probe or evicts
// stalled uploads.
func (b *Book) dispatch(now time.Duration) {
	if b.queue.empty() {
		return
	}
	b.now = now
	b.shedStale(now)
	for !b.queue.empty() {
		switch w, short := b.next(); {
		case w != nil:
			b.decide(w, nil)
			b.grant(w, now)
		case b.deadlocked(short):
			b.shed(b.queue.topUps[len(b.queue.topUps)-1], Deadlock)
		case !b.probe(now):
			b.evictFor(short)
			b.evictFor(b.firstForSlot(short))
			return
		}
	}
}

// next finds the waiter to admit, and the first that is short of bytes. Either may be nil. The one to admit is the
// first that fits and has nobody ahead of it short of what it needs.
//
// Only bytes need such tracking. Ceilings fall with priority, so whoever is behind a waiter that lacks a slot lacks
// one too.
func (b *Book) next() (best, short *waiter) {
	if i := slices.IndexFunc(b.queue.topUps, b.mayGrow); i >= 0 {
		short = b.queue.topUps[i]
		if !b.lacksBytes(short) {
			return short, nil
		}
	}
	for p := 0; p < NumPriorities && best == nil; p++ {
		l := &b.queue.levels[p]
		if l.all.Len() == 0 {
			continue
		}
		if w := l.head(slotOnly); w != nil && !b.lacksSlot(w) {
			best = w
		}
		first, second := l.inOrder(l.head(slotAndBytes), l.head(firstBytes))
		for _, w := range [...]*waiter{first, second} {
			switch {
			case w == nil || short != nil:
			case b.lacksBytes(w):
				short = w
				if w == first {
					l.pinnedHead = w
				}
			case !b.lacksSlot(w):
				best, _ = l.inOrder(best, w)
			}
		}
		if short != nil {
			if w := b.overtaker(l, short); w != nil {
				best, _ = l.inOrder(best, w)
				w.overtaking = best == w
			}
		}
	}
	return best, short
}

// deadlocked reports that every holder of bytes is waiting for more, and that the first of them would not fit even
// if the limit rose to its maximum.
func (b *Book) deadlocked(short *waiter) bool {
	return short != nil && short.kind == topUp && len(b.queue.topUps) == b.holders && b.used.Bytes+short.need.Bytes > b.settings.Max.Bytes
}

func (b *Book) slotCeiling(p Priority) int64 {
	return min(b.settings.Ceilings[p].Requests, b.settings.Limit.Requests)
}

func (b *Book) lacksSlot(w *waiter) bool {
	return w.need.Requests > 0 && (w.entry.tenant.slotsCapped || b.counted(b.settings.Shadow).Requests >= b.slotCeiling(w.entry.Priority))
}

func (b *Book) lacksBytes(w *waiter) bool {
	capped := w.entry.tenant.bytesCapped
	if w.kind == topUp {
		capped = !b.mayGrow(w)
	}
	return w.need.Bytes > 0 && (capped || !b.bytesFit(w, b.counted(b.settings.Shadow).Bytes))
}

// pastThreshold judges a top-up as its whole body would be judged: by what the others hold.
func (b *Book) pastThreshold(w *waiter) bool {
	s, e := &b.settings, w.entry
	return b.counted(s.Shadow).Bytes-e.held.Bytes >= s.Ceilings[e.Priority].Bytes ||
		s.TenantCap.Bytes > 0 && e.tenant.counted(s.Shadow).Bytes-e.held.Bytes >= s.TenantCap.Bytes
}

// mayGrow lets one body of each priority past its threshold and its tenant's cap. Otherwise
// half-sent bodies could keep each other waiting until all were shed.
func (b *Book) mayGrow(w *waiter) bool {
	first := b.finishing[w.entry.Priority]
	return first == nil || first == w.entry || !b.pastThreshold(w)
}

func (b *Book) bytesFit(w *waiter, used int64) bool {
	s := &b.settings
	return used+w.need.Bytes <= s.Limit.Bytes && (w.kind == topUp || used < s.Ceilings[w.entry.Priority].Bytes)
}

// shortfall gives the priority of the first waiter, and the least limit that would let it in.
func (b *Book) shortfall() (first Priority, need Amount) {
	for p := NumPriorities - 1; p >= 0; p-- {
		if b.queue.levels[p].all.Len() > 0 {
			first, need.Requests = Priority(p), 1
		}
	}
	if _, short := b.next(); short != nil {
		first, need.Bytes = short.entry.Priority, short.need.Bytes
		if short.kind == topUp {
			need.Bytes += b.used.Bytes
		}
	}
	return first, need
}
