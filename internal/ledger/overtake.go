package ledger

// overtakeDivisor allows the bodies that have overtaken an eighth of the limit on bytes, so that they delay the
// large one little.
const overtakeDivisor = 8

// overtaker finds a small body of the level that may pass short, which waits for bytes.
//
// The bodies in flight that have overtaken hold at most an eighth of the limit, and
// never so much that short would not fit beside them. So short gets in, at the
// latest, when the requests that were in flight before it have finished. Each takes
// at most half of what is left of that allowance, which keeps room for smaller ones.
func (b *Book) overtaker(l *level, short *waiter) *waiter {
	s := &b.settings
	if !s.Overtake || short.kind == topUp {
		return nil
	}
	allowance := min(s.Limit.Bytes/overtakeDivisor, s.Limit.Bytes-short.need.Bytes, s.Ceilings[short.entry.Priority].Bytes-1)
	w := l.smallest.first()
	// A waiter whose tenant is at its cap would hide the others behind it in this heap, so it is
	// taken out. It keeps its usual place in the queue.
	for ; w != nil && w.entry.tenant.cappedFor(w.kind); w = l.smallest.first() {
		l.smallest.set(w, false)
	}
	if w == nil || w.need.Bytes >= short.need.Bytes || 2*w.need.Bytes > allowance-b.overtaken || b.lacksSlot(w) || b.lacksBytes(w) {
		return nil
	}
	return w
}
